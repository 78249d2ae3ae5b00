//go:build !linux && !darwin

package zmtp

import (
	"errors"
	"net"
)

// directIO does not exist on this system, so all I/O goes through the net package.
type directIO struct {
	space func() []byte
	idle  func()
}

func newDirectIO(net.Conn) *directIO { return nil }

func (*directIO) read() (int, error) { return 0, errors.ErrUnsupported }

func (*directIO) tryWrite([][]byte) (int, error) { return 0, errors.ErrUnsupported }
