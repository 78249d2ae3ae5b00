package gcmconn

import (
	"bufio"
	"fmt"
	"net"

	"github.com/roq-go/roq/internal/message/framing"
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
	// allowed is how many bytes may pass before the next header.
	allowed int
	// frames and size count the message so far.
	frames, size int
}

func newGuard(socket net.Conn) *guard {
	return &guard{Conn: socket, in: bufio.NewReader(socket), allowed: greetingSize}
}

func (g *guard) Read(p []byte) (int, error) {
	if g.allowed == 0 {
		if err := g.checkHeader(); err != nil {
			return 0, err
		}
	}
	n, err := g.in.Read(p[:min(len(p), g.allowed)])
	g.allowed -= n
	return n, err
}

func (g *guard) checkHeader() error {
	header, ok := framing.Header{}, false
	for n := framing.ShortHeader; !ok; n = framing.LongHeader {
		b, err := g.in.Peek(n)
		if err != nil {
			return err
		}
		header, ok = framing.ParseHeader(b)
	}
	size := header.Size
	if size > uint64(maxMessage-g.size) {
		return fmt.Errorf("%w: a frame declares %d bytes, and a message may have %d", framing.ErrTooLarge, size, maxMessage)
	}
	if g.frames == framing.MaxFrames {
		return framing.ErrTooManyFrames
	}
	g.allowed = header.Length + int(size)
	g.frames, g.size = g.frames+1, g.size+int(size)
	if header.Flags&framing.FlagMore == 0 {
		g.frames, g.size = 0, 0
	}
	return nil
}
