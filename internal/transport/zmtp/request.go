package zmtp

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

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
