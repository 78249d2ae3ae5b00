package gateway

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const (
	batchSize = 64 << 10
	// maxPending is how much may wait for a socket before those who write to it wait too.
	maxPending = 256 << 10
	// A reader of a durable queue waits stallWait for its socket before it lets go of what it has read
	// ahead, and only one stallStep if others need the memory.
	stallWait, stallStep = time.Second, 50 * time.Millisecond
)

// errStalled ends a subscriber whose socket is behind. It goes on from its position when the socket
// has caught up, and until then its messages wait in the log.
var errStalled = errors.New("the socket is behind")

// pendingLimit is maxPending, or 0 while memory is short.
func (g *Gateway) pendingLimit() int64 {
	if g.config.Server.Memory().Tight() {
		return 0
	}
	return maxPending
}

// keepUp returns nil once the socket has room for more, or else errStalled.
func (g *Gateway) keepUp(ctx context.Context, c *zmtp.Conn) error {
	pool := g.config.Server.Memory().Pool(memory.GatewaySubscribe)
	for waited := stallStep; c.Pending() > g.pendingLimit(); waited += stallStep {
		step, cancel := context.WithTimeout(ctx, stallStep)
		err := c.AwaitPending(step, g.pendingLimit())
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
		if small, large := pool.Waiting(); waited >= stallWait || small+large > 0 || pool.Tight() {
			return errStalled
		}
	}
	return nil
}

// batch collects messages for one write. It belongs to one goroutine.
type batch struct {
	conn  *zmtp.Conn
	bytes []byte
	// room covers a large message, until the outboxes count it.
	room *memory.Lease
}

// makeRoom waits until a large payload may be added, and calls step now and then meanwhile. The
// batch must then be written, or reset.
func (g *Gateway) makeRoom(ctx context.Context, b *batch, payload []byte, step func()) error {
	if len(payload) <= memory.Large {
		return nil
	}
	b.room = new(g.config.Server.Memory().Pool(memory.GatewayOut).Lease())
	err := b.room.WaitInSteps(ctx, len(payload), wire.ProgressInterval, func() error { step(); return nil })
	if err != nil {
		b.releaseRoom()
		return err
	}
	b.bytes = slices.Grow(b.bytes, len(payload)+wire.Overhead)
	return nil
}

func (b *batch) releaseRoom() {
	if b.room != nil {
		b.room.Release()
		b.room = nil
	}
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
	b.releaseRoom()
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
	return b.write()
}

// write writes the batch at once.
func (b *batch) write() error {
	defer b.reset()
	if b.isOversize() { // It is not used again.
		return b.conn.WriteShared(b.bytes)
	}
	return b.conn.Write(b.bytes)
}

// send writes one message, once the socket has room.
func send(ctx context.Context, c *zmtp.Conn, frames ...[]byte) error {
	b := batch{conn: c}
	b.add(frames...)
	return b.flushUnless(ctx, false)
}
