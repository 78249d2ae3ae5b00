package zmtp

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"
)

// setUserTimeout also serves for a listener, whose connections inherit the option.
func setUserTimeout(_, _ string, raw syscall.RawConn) error {
	var setErr error
	err := raw.Control(func(fd uintptr) {
		setErr = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(userTimeout.Milliseconds()))
	})
	return errors.Join(err, setErr)
}
