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
func (b *batch) addMessage(queue string, key, payload []byte, more bool) {
	b.bytes = zmtp.AppendHeader(b.bytes, len(queue)+1+len(key), true)
	b.bytes = append(append(append(b.bytes, queue...), '/'), key...)
	b.bytes = zmtp.AppendFrame(b.bytes, payload, more)
}

// flushUnless writes the batch, unless more is coming and there is room for it.
func (b *batch) flushUnless(ctx context.Context, moreComing bool) error {
	if len(b.bytes) == 0 || moreComing && len(b.bytes) < batchSize {
		return nil
	}
	if err := b.conn.AwaitPending(ctx, maxPending); err != nil {
		return err
	}
	err := b.conn.Write(b.bytes)
	if b.bytes = b.bytes[:0]; cap(b.bytes) > 2*batchSize {
		b.bytes = nil
	}
	return err
}

// send writes one message, once the socket has room.
func send(ctx context.Context, c *zmtp.Conn, frames ...[]byte) error {
	b := batch{conn: c}
	b.add(frames...)
	return b.flushUnless(ctx, false)
}
