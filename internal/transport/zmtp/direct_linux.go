package zmtp

import "golang.org/x/sys/unix"

const (
	// unreadRequest is the ioctl that asks for a socket's unread bytes.
	unreadRequest = unix.SIOCINQ
	corkOption    = unix.TCP_CORK
)
