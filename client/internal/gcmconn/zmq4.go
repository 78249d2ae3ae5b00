package gcmconn

import (
	"bufio"
	"fmt"
	"io"
	"net"

	"github.com/go-zeromq/zmq4"
	"github.com/roq-go/roq/internal/message/framing"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// This file has what zmq4 needs around it to be safe with any peer: a guard and a mechanism.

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

// mechanism is the client's side of PLAIN, or of NULL if it has no hello. zmq4's own mechanisms
// drop the reason that an ERROR gives.
type mechanism struct{ hello []byte }

func (m mechanism) Type() zmq4.SecurityType {
	if m.hello == nil {
		return zmq4.NullSecurity
	}
	return zmq4.PlainSecurity
}

func (m mechanism) Handshake(c *zmq4.Conn, _ bool) error {
	metadata, err := c.Meta.MarshalZMTP()
	if err != nil {
		return err
	}
	introduction := zmq4.CmdReady
	if m.hello != nil {
		if _, err := sendCommand(c, zmq4.CmdHello, m.hello, zmq4.CmdWelcome); err != nil {
			return err
		}
		introduction = zmq4.CmdInitiate
	}
	theirs, err := sendCommand(c, introduction, metadata, zmq4.CmdReady)
	if err != nil {
		return err
	}
	return c.Peer.Meta.UnmarshalZMTP(theirs)
}

// sendCommand sends a command, and returns the body of the one that must answer it.
func sendCommand(c *zmq4.Conn, name string, body []byte, want string) ([]byte, error) {
	if err := c.SendCmd(name, body); err != nil {
		return nil, err
	}
	answer, err := c.RecvCmd()
	switch {
	case err != nil:
		return nil, err
	case answer.Name == zmq4.CmdError:
		return nil, zmtp.ParseRefusal(answer.Body)
	case answer.Name != want:
		return nil, fmt.Errorf("%w: command %q in place of %s", zmtp.ErrMalformed, answer.Name, want)
	}
	return answer.Body, nil
}

func (mechanism) Encrypt(w io.Writer, data []byte) (int, error) { return w.Write(data) }

func (mechanism) Decrypt(w io.Writer, data []byte) (int, error) { return w.Write(data) }
