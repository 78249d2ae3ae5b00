package zmtp

import (
	"context"
	"errors"
	"math"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// unreadRequest is the ioctl that asks for a socket's unread bytes.
	unreadRequest = unix.SIOCINQ
	corkOption    = unix.TCP_CORK

	// checksPerTimeout is how often a connection's window is looked at within the user timeout.
	checksPerTimeout = 6
	// lostProbes is how many window probes a peer must leave unanswered to be taken for silent.
	lostProbes = 2
)

// setUserTimeout also serves for a listener, whose connections inherit the option.
func setUserTimeout(_, _ string, raw syscall.RawConn) error {
	var setErr error
	err := raw.Control(func(fd uintptr) { setErr = setTimeoutOption(fd, userTimeout) })
	return errors.Join(err, setErr)
}

func setTimeoutOption(fd uintptr, timeout time.Duration) error {
	return unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(timeout.Milliseconds()))
}

// tolerateZeroWindow lifts the user timeout while the peer's machine answers and only its program
// does not read. Linux would end that connection too, and a ZeroMQ socket cannot resume.
func (c *Conn) tolerateZeroWindow() {
	if c.out.direct == nil {
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(math.MaxInt64, func() { // It must not fire before it is assigned.
		if c.out.direct.raw.Control(adjustUserTimeout) == nil {
			timer.Reset(userTimeout / checksPerTimeout)
		}
	})
	timer.Reset(userTimeout / checksPerTimeout)
	context.AfterFunc(c.life, func() { timer.Stop() })
}

// adjustUserTimeout leaves any error to the next check, which tries again.
func adjustUserTimeout(fd uintptr) {
	info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil {
		return
	}
	timeout := userTimeout
	windowShut := info.Notsent_bytes > 0 && (info.Unacked == 0 || info.Snd_wnd == 0)
	if windowShut && info.Probes < lostProbes {
		timeout = 0
	}
	_ = setTimeoutOption(fd, timeout)
}
