//go:build linux || darwin

package zmtp

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// maxVector is the most parts that are handed to the kernel one by one. More are cheaper to join.
const maxVector = 8

// directIO reads and writes a TCP socket without blocking in the system call. A read can then
// take a buffer only when there are bytes, and a write can be made on the caller's goroutine.
// The callbacks and their results are fields so that neither allocates.
type directIO struct {
	raw syscall.RawConn

	space    func() []byte // returns where to read into
	idle     func()        // is called before each wait for bytes
	empty    func()        // is called after idle, if it is set
	readOnce func(fd uintptr) bool
	readN    int
	readErr  error

	parts     [][]byte
	vector    [maxVector][]byte
	writeOnce func(fd uintptr) bool
	writeN    int
	writeErr  error
}

// newDirectIO returns nil if socket is not a bare TCP connection.
func newDirectIO(socket net.Conn) *directIO {
	tcp, ok := socket.(*net.TCPConn)
	if !ok {
		return nil
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return nil
	}
	d := &directIO{raw: raw}
	d.readOnce = func(fd uintptr) bool {
		for d.readErr = unix.EINTR; errors.Is(d.readErr, unix.EINTR); {
			d.readN, d.readErr = readNow(fd, d.space())
		}
		if errors.Is(d.readErr, unix.EAGAIN) {
			d.idle()
			if d.empty != nil {
				d.empty()
			}
			return false
		}
		return true
	}
	d.writeOnce = func(fd uintptr) bool {
		d.writeN, d.writeErr = writeNow(fd, d.parts)
		return true
	}
	return d
}

func (d *directIO) read() (int, error) {
	switch err := d.raw.Read(d.readOnce); {
	case err != nil:
		return 0, err
	case d.readErr != nil:
		return 0, os.NewSyscallError("read", d.readErr)
	case d.readN == 0:
		return 0, io.EOF
	}
	return d.readN, nil
}

// unread returns how many bytes have arrived and are not read. A closed socket has none.
func (d *directIO) unread() (n int) {
	_ = d.raw.Control(func(fd uintptr) { n, _ = unix.IoctlGetInt(int(fd), unreadRequest) })
	return n
}

// awaitBytes reports whether a read would get some at once, after waiting at most for limit.
func (d *directIO) awaitBytes(limit time.Duration) bool {
	_ = d.raw.Control(func(fd uintptr) { // After any error, unread still has the answer.
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, int(limit.Milliseconds()))
	})
	return d.unread() > 0
}

// cork has the kernel send only full packets, until the stream is ended.
func (d *directIO) cork() {
	_ = d.raw.Control(func(fd uintptr) { // Without it, the packets only come further apart.
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, corkOption, 1)
	})
}

// tryWrite writes as much of parts as the socket takes at once, which may be nothing.
func (d *directIO) tryWrite(parts [][]byte) (int, error) {
	if len(parts) <= maxVector {
		d.parts = append(d.vector[:0], parts...)
	} else {
		chunk := chunks.Get().(*[ChunkSize]byte)
		defer chunks.Put(chunk)
		n := 0
		for _, part := range parts {
			n += copy(chunk[n:], part)
		}
		d.parts = append(d.vector[:0], chunk[:n])
	}
	err := d.raw.Write(d.writeOnce)
	clear(d.parts)
	switch {
	case err != nil:
		return 0, err
	case errors.Is(d.writeErr, unix.EAGAIN) || errors.Is(d.writeErr, unix.EINTR):
		return 0, nil
	case d.writeErr != nil:
		return 0, os.NewSyscallError("write", d.writeErr)
	}
	return d.writeN, nil
}
