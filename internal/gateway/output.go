package gateway

import (
	"context"

	"github.com/roq-go/roq/internal/zmtp"
)

const (
	batchSize = 64 << 10
	// maxPending is how much may wait for a socket before those who write to it wait too.
	maxPending = 256 << 10
)

// batch collects messages for one write. It belongs to one goroutine.
type batch struct {
	conn  *zmtp.Conn
	bytes []byte
}

func (b *batch) add(frames ...[]byte) { b.bytes = zmtp.AppendMessage(b.bytes, frames...) }

// addFrame adds a frame that others follow.
func (b *batch) addFrame(frame []byte) { b.bytes = zmtp.AppendFrame(b.bytes, frame, true) }

// addMessage adds the frames "queue/key" and payload. More says that another frame follows.
func (b *batch) addMessage(queue string, key, payload []byte, more bool) entry {
	out := zmtp.AppendHeader(b.bytes, len(queue)+1+len(key), true)
	out = append(append(append(out, queue...), '/'), key...)
	start, keyEnd := len(b.bytes), len(out)
	b.bytes = zmtp.AppendFrame(out, payload, more)
	return entry{whole: span{start, len(b.bytes)}, key: span{keyEnd - len(key), keyEnd}}
}

// isOversize reports whether a large message has grown the memory past what reset keeps.
func (b *batch) isOversize() bool { return cap(b.bytes) > 2*batchSize }

func (b *batch) reset() {
	if b.bytes = b.bytes[:0]; b.isOversize() {
		b.bytes = nil
	}
}

// flushUnless writes the batch, unless more is coming and there is room for it.
func (b *batch) flushUnless(ctx context.Context, moreComing bool) error {
	if len(b.bytes) == 0 || moreComing && len(b.bytes) < batchSize {
		return nil
	}
	if err := b.conn.AwaitPending(ctx, maxPending); err != nil {
		return err
	}
	defer b.reset()
	return b.conn.Write(b.bytes)
}

// send writes one message, once the socket has room.
func send(ctx context.Context, c *zmtp.Conn, frames ...[]byte) error {
	b := batch{conn: c}
	b.add(frames...)
	return b.flushUnless(ctx, false)
}
