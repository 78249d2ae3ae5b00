//go:build !linux

package zmtp

import (
	"net"
	"syscall"
)

// setUserTimeout does nothing: only Linux has the option.
func setUserTimeout(_, _ string, _ syscall.RawConn) error { return nil }

// tolerateZeroWindow has nothing to do without that option.
func tolerateZeroWindow(net.Conn) (stop func()) { return func() {} }
