package zmtp

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/roq-go/roq/internal/message/framing"
)

// Receive returns the frames of the next message, which may take limit bytes on the wire. They are
// valid until the next read. Commands are dealt with on the way, and a subscription command is
// returned in its older form, as a message.
func (c *Conn) Receive(limit int) ([][]byte, error) {
	var layout Layout
	for {
		b, err := c.next(&layout, limit)
		if err != nil {
			return nil, err
		}
		if !layout.Command {
			// ZMQ_PROBE_ROUTER opens a connection with an empty frame. An answer to that would be taken
			// for the answer to the next request.
			probe := !c.gotMessage && layout.Frames == 1 && layout.FrameSize(0) == 0 && slices.Contains(Requesters, c.peer)
			c.gotMessage = true
			if probe {
				continue
			}
			return layout.Bodies(b), nil
		}
		subscription, err := c.HandleCommand(layout.Frame(b, 0))
		if err != nil {
			return nil, err
		}
		if subscription != nil {
			return [][]byte{subscription}, nil
		}
	}
}

// HandleCommand answers a PING, turns SUBSCRIBE and CANCEL into their form as messages, and ignores
// other commands, as the protocol asks.
func (c *Conn) HandleCommand(frame []byte) (subscription []byte, err error) {
	const ttlSize, maxContext = 2, 16
	name, body, err := splitCommand(frame)
	switch {
	case err != nil:
		return nil, err
	case name == "SUBSCRIBE":
		return append([]byte{subscribe}, body...), nil
	case name == "CANCEL":
		return append([]byte{unsubscribe}, body...), nil
	case name == "PING" && len(body) >= ttlSize:
		if c.heartbeats != nil {
			c.heartbeats.pinged.Store(true)
		}
		c.pong(body[ttlSize:min(len(body), ttlSize+maxContext)])
	}
	return nil, nil
}

// next consumes one message or command, and returns the buffer that layout refers to.
func (c *Conn) next(layout *Layout, limit int) ([]byte, error) {
	for {
		complete, err := c.Scan(layout, limit)
		if err != nil {
			return nil, err
		}
		if complete {
			b := c.Buffered()
			c.Consume(layout.Size)
			return b, nil
		}
		if err := c.Fill(layout.Size); err != nil {
			return nil, err
		}
	}
}

func (c *Conn) peek(n int) ([]byte, error) {
	for len(c.Buffered()) < n {
		if err := c.Fill(n); err != nil {
			return nil, err
		}
	}
	return c.Buffered(), nil
}

// SkipMessage reads past the next message, whatever its size, so that a connection can outlive one
// that is over a limit. It returns enough for an answer: the first [framing.MaxFrames] frames, each cut
// to 256 bytes.
func (c *Conn) SkipMessage() (head [][]byte, err error) {
	const kept = 256
	for more := true; more; {
		h, err := c.readHeader()
		if err != nil {
			return nil, err
		}
		inner := h.Flags&framing.FlagCommand != 0 && len(head) > 0 // libzmq puts heartbeats between frames.
		more = inner || h.Flags&framing.FlagMore != 0
		if !inner && len(head) < framing.MaxFrames {
			n := int(min(h.Size, kept))
			b, err := c.peek(n)
			if err != nil {
				return nil, err
			}
			head = append(head, bytes.Clone(b[:n]))
		}
		if err := c.skip(h.Size); err != nil {
			return nil, err
		}
	}
	return head, nil
}

func (c *Conn) skip(size uint64) error {
	for size > 0 {
		b, err := c.peek(1)
		if err != nil {
			return err
		}
		n := min(size, uint64(len(b)))
		c.Consume(int(n))
		size -= n
	}
	return nil
}

func (c *Conn) readHeader() (framing.Header, error) {
	for {
		if h, ok := framing.ParseHeader(c.Buffered()); ok {
			c.Consume(h.Length)
			return h, nil
		}
		if err := c.Fill(framing.LongHeader); err != nil {
			return framing.Header{}, err
		}
	}
}

// replyTimeout is how long a peer may leave a reply unread.
const replyTimeout = 30 * time.Second

// Request is a message from a REQ or DEALER socket. It is valid until its connection is read again.
type Request struct {
	// Body has at least one frame.
	Body     [][]byte
	envelope [][]byte
	conn     *Conn
}

// Single returns the request's one frame, or an error if it has more.
func (r Request) Single() ([]byte, error) {
	if len(r.Body) != 1 {
		return nil, fmt.Errorf("a request is one frame, and this one has %d", len(r.Body))
	}
	return r.Body[0], nil
}

// Reply answers the request, and waits until the socket has taken the answer.
func (r Request) Reply(frames ...[]byte) error {
	if err := r.conn.Send(slices.Concat(r.envelope, frames)...); err != nil || r.conn.Pending() == 0 {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(context.Background(), replyTimeout, ErrBacklog)
	defer cancel()
	return r.conn.AwaitPending(ctx, 0)
}

// ReceiveRequest returns the next request. One that is too large ends the connection, but first
// gets the reply that refusal returns, if that is not nil: a REQ socket hangs without one.
func (c *Conn) ReceiveRequest(limit int, refusal func(error) []byte) (Request, error) {
	frames, err := c.Receive(limit)
	if err == nil {
		return c.splitEnvelope(frames), nil
	}
	if refusal != nil && (errors.Is(err, ErrTooLarge) || errors.Is(err, ErrTooManyFrames)) {
		var partial Layout
		_, _ = partial.Scan(c.Buffered(), limit) // It fails again, but finds the envelope first.
		if c.splitEnvelope(append(partial.Bodies(c.Buffered()), nil)).Reply(refusal(err)) == nil {
			c.Linger()
		}
	}
	return Request{}, err
}

// splitEnvelope takes off the frames up to the first empty one, which the reply must repeat.
// A DEALER may send none.
func (c *Conn) splitEnvelope(frames [][]byte) Request {
	end := 1 + slices.IndexFunc(frames[:len(frames)-1], func(f []byte) bool { return len(f) == 0 })
	return Request{envelope: frames[:end], Body: frames[end:], conn: c}
}
