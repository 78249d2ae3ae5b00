package gateway

import (
	"context"

	"github.com/roq-go/roq/internal/front/relay"
	"github.com/roq-go/roq/internal/message/framing"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// replier answers a DEALER in the style of its request: with a leading empty frame if delimited is set.
type replier struct {
	conn      *zmtp.Conn
	delimited bool
}

// begin adds a reply's frames up to the verb. More says that others follow.
func (r replier) begin(b *relay.Batch, verb string, more bool) {
	if r.delimited {
		b.Bytes = framing.AppendFrame(b.Bytes, nil, true)
	}
	b.Bytes = append(framing.AppendHeader(b.Bytes, len(verb), more), verb...)
}

func (r replier) add(b *relay.Batch, verb string, frames ...[]byte) {
	r.begin(b, verb, len(frames) > 0)
	b.Add(frames...)
}

func (r replier) send(ctx context.Context, verb string, frames ...[]byte) error {
	var b relay.Batch
	r.add(&b, verb, frames...)
	return flush(ctx, r.conn, &b)
}

// send writes one message, once the socket has room.
func send(ctx context.Context, c *zmtp.Conn, frames ...[]byte) error {
	var b relay.Batch
	b.Add(frames...)
	return flush(ctx, c, &b)
}

// flush writes a batch of replies, once the socket has room.
func flush(ctx context.Context, c *zmtp.Conn, b *relay.Batch) error {
	if len(b.Bytes) == 0 {
		return nil
	}
	if err := c.AwaitPending(ctx, zmtp.BehindBytes); err != nil {
		return err
	}
	return write(c, b)
}

// write writes a batch at once, and empties it. A call through [relay.Sink] would allocate for each write.
func write(c *zmtp.Conn, b *relay.Batch) error {
	defer b.Reset()
	if b.IsOversize() {
		return c.WriteShared(b.Bytes)
	}
	return c.Write(b.Bytes)
}
