package zmtp

import (
	"context"
	"sync/atomic"

	"github.com/roq-go/roq/internal/memory"
)

// outboxMemory is an outbox's share of the process's memory. The outbox's lock guards it.
type outboxMemory struct {
	// blocked counts the writers that wait in AwaitRoom.
	blocked atomic.Int32

	pins []pin // the oldest first
	// pinned is the sum of the pins' sizes, and copied is what the pool counts beside them.
	pinned, copied int64
	sent           int64
}

// pin keeps a shared buffer counted until the outbox has sent so many bytes in all.
type pin struct {
	size, until int64
	large       bool
	unpin       func()
}

// AwaitRoom is AwaitPending for a writer that holds messages meanwhile. If the peer reads nothing
// while others wait for that memory, the connection is closed.
func (c *Conn) AwaitRoom(ctx context.Context, limit int64) error {
	c.out.blocked.Add(1)
	defer c.out.blocked.Add(-1)
	return c.AwaitPending(ctx, limit)
}

// pin counts a shared part, whose last unsent bytes are about to be queued.
func (o *outbox) pin(part []byte, unsent int) {
	size := int64(unsent)
	o.pins = append(o.pins, pin{size, o.sent + o.pending.Load() + size, cap(part) > memory.Large, o.conn.profile.Out.Pin(part)})
	o.pinned += size
}

// recount brings the pool up to date, after the outbox has come to hold pending bytes.
func (o *outbox) recount(pending int64) {
	for len(o.pins) > 0 && (pending == 0 || o.pins[0].until <= o.sent) {
		o.pins[0].unpin()
		o.pinned -= o.pins[0].size
		o.pins[0], o.pins = pin{}, o.pins[1:]
	}
	if pool := o.conn.profile.Out; pool != nil {
		copied := max(pending-o.pinned, 0)
		pool.Count(copied - o.copied)
		o.copied = copied
	}
}
