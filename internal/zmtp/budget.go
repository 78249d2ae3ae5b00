package zmtp

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// modestBacklog is what a healthy subscriber may have pending for a moment.
	modestBacklog = 1 << 20
	// overdraftGrace is how long a peer may read nothing while the outboxes are over their total.
	overdraftGrace = 2 * time.Second
)

var errOverdrawn = errors.New("the peer reads nothing, and the buffers of all subscribers are over --max-pending-total")

// budget bounds the memory that all of a server's connections hold together.
type budget struct {
	limits  Limits
	pending atomic.Int64 // in all outboxes
	// incoming is for messages larger than a chunk. Waits for it end with serving.
	incoming *semaphore.Weighted
	serving  context.Context
}

// allows reports whether an outbox that holds pending bytes may take more, once all have grown by
// promised. So that stalled peers cannot crowd out healthy ones, the last quarter of the total is
// for those that hold little, and the last eighth for those that hold nothing.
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
	return total < 6*eighth || total < 7*eighth && pending < modestBacklog
}

// evicts reports whether a peer that has read nothing for so long must go. Only a write shows that a
// peer has stalled, so first writes to very many can pass the total, and this brings it back.
func (b *budget) evicts(stalled time.Duration) bool {
	return b != nil && stalled > overdraftGrace && b.pending.Load() > b.limits.PendingTotal
}
