//go:build !linux

package zmtp

import (
	"net"
	"syscall"
)

// setUserTimeout does nothing: only Linux has the option.
func setUserTimeout(_, _ string, _ syscall.RawConn) error { return nil }

// tolerateShutWindow has nothing to do without that option.
func tolerateShutWindow(net.Conn) (stop func()) { return func() {} }
