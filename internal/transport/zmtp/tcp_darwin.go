package zmtp

import "golang.org/x/sys/unix"

const (
	// unreadRequest is the ioctl that asks for a socket's unread bytes: FIONREAD, which package unix lacks.
	unreadRequest = 0x4004667f
	corkOption    = unix.TCP_NOPUSH
)
