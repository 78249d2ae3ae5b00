package replica

import (
	"context"
	"time"

	"github.com/roq-go/roq/internal/clock"
)

// A host that cannot keep up slows raft's clock for all its members. Otherwise late answers would start elections, whose
// work makes more answers late.
const (
	tickEvery = 100 * time.Millisecond
	// For each busyPerSkip members that have yet to take their last tick, the host skips one.
	busyPerSkip = 32
	// maxSkips keeps a leader's heartbeats within the election timeout of a host that is not slowed.
	maxSkips = (electionTicks-1)/heartbeatTicks - 1
)

func (t *Transport) runTicker(ctx context.Context) {
	if !t.registered.Wait(ctx) || clock.Sleep(ctx, tickEvery) != nil { // A host that never has a replica needs no ticker.
		return
	}
	skips := 0
	clock.Every(ctx, tickEvery, func() {
		busy := t.tickAll(skips > 0)
		skips = max(skips-1, min(busy/busyPerSkip, maxSkips))
	})
}

// tickAll returns how many members had yet to take their last tick. A skipped tick only sends the resting leaders' heartbeats.
func (t *Transport) tickAll(skip bool) (busy int) {
	due := heartbeats{}
	for _, member := range t.replicas.Range {
		r := member.(*Replica)
		rest := r.rest.Load()
		if rest != nil {
			rest.beat(due)
		}
		switch {
		case skip:
		case rest == nil && r.tick():
			busy++
		case rest != nil && rest.tick():
			r.wake.Notify()
		}
	}
	t.sendAll(due)
	return busy
}
