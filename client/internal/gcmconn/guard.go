package gcmconn

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"net"

	"github.com/roq-go/roq/internal/message/framing"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const (
	// maxMessage bounds a reply or a broadcast. The largest one lists every queue of a cluster.
	maxMessage = 64 << 20

	greetingSize = 64
)

// guard checks each frame header before zmq4 reads it. Left alone, zmq4 allocates whatever length a
// peer declares, and running out of memory is no panic that could be recovered.
type guard struct {
	net.Conn
	in *bufio.Reader
	// cleared is how many bytes may pass before the next header.
	cleared int
	// frames and size count the message so far.
	frames, size int
}

func newGuard(socket net.Conn) *guard {
	return &guard{Conn: socket, in: bufio.NewReader(socket), cleared: greetingSize}
}

func (g *guard) Read(p []byte) (int, error) {
	if g.cleared == 0 {
		if err := g.clearFrame(); err != nil {
			return 0, err
		}
	}
	n, err := g.in.Read(p[:min(len(p), g.cleared)])
	g.cleared -= n
	return n, err
}

func (g *guard) clearFrame() error {
	header, err := g.in.Peek(framing.ShortHeader)
	if err != nil {
		return err
	}
	size := uint64(header[1])
	if header[0]&framing.FlagLong != 0 {
		if header, err = g.in.Peek(framing.LongHeader); err != nil {
			return err
		}
		size = binary.BigEndian.Uint64(header[1:])
	}
	if size > uint64(maxMessage-g.size) {
		return fmt.Errorf("%w: a frame declares %d bytes, and a message may have %d", zmtp.ErrTooLarge, size, maxMessage)
	}
	if g.frames == zmtp.MaxFrames {
		return zmtp.ErrTooManyFrames
	}
	g.cleared = len(header) + int(size)
	g.frames, g.size = g.frames+1, g.size+int(size)
	if header[0]&framing.FlagMore == 0 {
		g.frames, g.size = 0, 0
	}
	return nil
}
