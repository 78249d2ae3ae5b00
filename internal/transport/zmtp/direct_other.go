//go:build !linux && !darwin

package zmtp

import (
	"errors"
	"net"
	"time"
)

// directIO does not exist on this system, so all I/O goes through the net package.
type directIO struct {
	space func() []byte
	idle  func()
	empty func()
}

func newDirectIO(net.Conn) *directIO { return nil }

func (*directIO) read() (int, error) { return 0, errors.ErrUnsupported }

func (*directIO) tryWrite([][]byte) (int, error) { return 0, errors.ErrUnsupported }

func (*directIO) unread() int { return 0 }

func (*directIO) awaitBytes(time.Duration) bool { return false }

func (*directIO) cork() {}
