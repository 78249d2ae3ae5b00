package zmtp

import (
	"errors"
	"net"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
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
// does not read. Linux would end that connection too, and a stock socket cannot resume.
func tolerateZeroWindow(socket net.Conn) (stop func()) {
	tcp, ok := socket.(*net.TCPConn)
	if !ok {
		return func() {}
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return func() {} // It is closed already, which its first read reports.
	}
	var mu sync.Mutex
	var timer *time.Timer
	lifted, stopped := false, false
	check := func(fd uintptr) {
		info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
		if err != nil || isPaused(info) == lifted {
			return // After an error, the next check tries again.
		}
		timeout := time.Duration(0)
		if lifted {
			timeout = userTimeout
		}
		if setTimeoutOption(fd, timeout) == nil {
			lifted = !lifted
		}
	}
	mu.Lock()
	defer mu.Unlock()
	timer = time.AfterFunc(userTimeout/checksPerTimeout, func() {
		mu.Lock()
		defer mu.Unlock()
		if !stopped && raw.Control(check) == nil {
			timer.Reset(userTimeout / checksPerTimeout)
		}
	})
	return func() {
		mu.Lock()
		defer mu.Unlock()
		stopped = true
		timer.Stop()
	}
}

// isPaused reports whether bytes wait for the peer's window, and the peer answers the probes of it.
func isPaused(info *unix.TCPInfo) bool {
	shut := info.Notsent_bytes > 0 && (info.Unacked == 0 || info.Snd_wnd == 0)
	return shut && info.Probes < lostProbes
}
