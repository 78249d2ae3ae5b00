//go:build !linux

package zmtp

import "syscall"

// setUserTimeout does nothing: only Linux has the option.
func setUserTimeout(_, _ string, _ syscall.RawConn) error { return nil }

// tolerateZeroWindow has nothing to do without that option.
func (*Conn) tolerateZeroWindow() {}
