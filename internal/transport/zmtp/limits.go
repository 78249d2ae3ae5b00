package zmtp

import (
	"context"
	"sync/atomic"

	"github.com/roq-go/roq/internal/memory"
)

const (
	// DefaultPerPeer is the usual [BufferLimits.PerPeer], and that of every dialled connection.
	DefaultPerPeer = 64 << 20
	// modestBacklog is what a healthy subscriber may have pending for a moment.
	modestBacklog = 1 << 20
)

// BufferLimits bounds the memory that the accepted connections of a process hold together.
type BufferLimits struct {
	// PerPeer and Total bound the bytes that wait in one outbox, and in all of them.
	PerPeer, Total int64
	// Memory is the memory budget of the whole process.
	Memory *memory.Budget
	// Handshakes is the pool that a connection reads into until it has a [Profile].
	Handshakes *memory.Pool
	// Serving ends when the server stops, and every wait for memory then fails.
	Serving context.Context

	pending atomic.Int64
}

// Pending returns the bytes that wait in all outboxes.
func (b *BufferLimits) Pending() int64 { return b.pending.Load() }

// allows reports whether an outbox that holds pending bytes may take more, if promised bytes are
// about to be added to other outboxes. So that stalled peers cannot crowd out healthy ones, the last
// quarter of the total is for those that hold little, and the last eighth for those that hold nothing.
// The last quarter of the process's memory is kept in the same way.
func (b *BufferLimits) allows(pending, promised int64) bool {
	switch {
	case pending == 0:
		return true
	case b == nil: // The connection was dialled.
		return pending < DefaultPerPeer
	case pending >= b.PerPeer:
		return false
	}
	total, eighth := b.Pending()+promised, b.Total/8
	free := b.Memory.Free() - promised
	return total < 6*eighth && free > b.Memory.Shared()/4 || total < 7*eighth && free > 0 && pending < modestBacklog
}

// Profile says how a connection is treated once its handshake is over. Any of its pools may be nil.
type Profile struct {
	// In counts what is read, Out what waits in the outbox, and Source what its writers are about to write.
	In, Out, Source *memory.Pool
	// IsHost marks traffic between the parts of the cluster, which is what frees most other memory. It
	// never waits for memory, and is never disconnected to free some.
	IsHost bool
	// GoClient is set if the peer is RoQ's own client, which reports its progress, and resumes by itself.
	GoClient bool
}

// SetProfile is called once, by the reading goroutine, before any other uses the connection.
func (c *Conn) SetProfile(p Profile) {
	c.in.moveToPool(p.In)
	if s := c.in.secured; s != nil {
		s.in.moveToPool(p.In)
		s.frame.moveToPool(p.In)
	}
	c.out.mu.Lock() // The outbox may still be writing the handshake.
	defer c.out.mu.Unlock()
	c.profile = p
}

// Outgoing returns the pool that counts the outbox. Whoever writes more than [memory.Large] at once
// should hold a lease of it until the write returns.
func (c *Conn) Outgoing() *memory.Pool { return c.profile.Out }
