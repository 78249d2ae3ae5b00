package zmtp

import (
	"context"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
)

// modestBacklog is what a healthy subscriber may have pending for a moment.
const modestBacklog = 1 << 20

// budget bounds the memory that all of a server's connections hold together.
type budget struct {
	limits  Limits
	pending atomic.Int64 // in all outboxes
	// incoming is for messages larger than a chunk. Waits for it end with serving.
	incoming *semaphore.Weighted
	serving  context.Context
}

// allows reports whether an outbox that holds pending bytes may take more. The last quarter of the
// total is kept for those that hold little, so that stalled peers cannot crowd out healthy ones.
func (b *budget) allows(pending int64) bool {
	if pending == 0 {
		return true
	}
	if b == nil { // a dialled connection belongs to no server
		return pending < DefaultLimits().PendingPerPeer
	}
	if pending >= b.limits.PendingPerPeer {
		return false
	}
	total := b.pending.Load()
	return total < b.limits.PendingTotal/4*3 || total < b.limits.PendingTotal && pending < modestBacklog
}
