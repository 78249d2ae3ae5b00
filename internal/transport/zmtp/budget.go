package zmtp

import (
	"context"
	"sync/atomic"

	"github.com/roq-go/roq/internal/memory"
)

const (
	// modestBacklog is what a healthy subscriber may have pending for a moment.
	modestBacklog = 1 << 20
)

// budget bounds the memory that all of a server's connections hold together.
type budget struct {
	limits  Limits
	pending atomic.Int64 // in all outboxes
	memory  *memory.Budget
	// serving ends the waits for memory.
	serving context.Context
}

// pool returns nil for a dialled connection.
func (b *budget) pool(use memory.Use) *memory.Pool {
	if b == nil {
		return nil
	}
	return b.memory.Pool(use)
}

// allows reports whether an outbox that holds pending bytes may take more, once all have grown by
// promised. So that stalled peers cannot crowd out healthy ones, the last quarter of the total is
// for those that hold little, and the last eighth for those that hold nothing. The last quarter of
// the process's memory is kept in the same way.
func (b *budget) allows(pending, promised int64) bool {
	if pending == 0 {
		return true
	}
	if b == nil { // a dialled connection belongs to no server
		return pending < DefaultLimits().PendingPerPeer
	}
	if pending >= b.limits.PendingPerPeer {
		return false
	}
	total, eighth := b.pending.Load()+promised, b.limits.PendingTotal/8
	free := b.memory.Free() - promised
	return total < 6*eighth && free > b.memory.Shared()/4 || total < 7*eighth && free > 0 && pending < modestBacklog
}

// drawOn moves a connection whose handshake is over to the pools that it will use. Source holds what
// its writers are about to write, and may be nil.
func (c *Conn) drawOn(in, out, source *memory.Pool) {
	c.inPool = in
	c.in.drawOn(in)
	if k := c.in.carrier; k != nil {
		k.in.drawOn(in)
		k.unopened.drawOn(in)
	}
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	c.out.pool, c.out.source = out, source
}

// closeLeases is for a dialled connection, whose reader does not say when it has finished.
func (c *Conn) closeLeases() {
	c.in.memory.Close()
	if k := c.in.carrier; k != nil {
		k.in.memory.Close()
	}
}
