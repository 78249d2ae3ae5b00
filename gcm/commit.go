package gcm

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/planner"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/storage/replica"
)

// barrierRepeat is how soon a barrier is proposed again. One that went to a dead leader is lost.
const barrierRepeat = 100 * time.Millisecond

// outcome is the State on either side of a change. They are the same if it had no effect.
type outcome struct{ before, after *cluster.State }

// result is what applying a proposal came to.
type result struct {
	outcome
	err error
}

// newID returns a random positive number, for a proposal or a member.
func newID() int64 { return rand.Int64N(math.MaxInt64) + 1 }

// commit is the only way to change the state. Nobody sees a change before a majority has it on disk.
func (g *GCM) commit(ctx context.Context, change state.Change) (outcome, error) {
	return g.commitUnder(ctx, 0, change)
}

// commitUnder drops the change if the lease is over. Without a lease, it goes to whoever leads.
func (g *GCM) commitUnder(ctx context.Context, lease replica.Lease, change state.Change) (outcome, error) {
	if change.IsUnknown() { // in the log, it would stop every member
		return outcome{}, errors.New("an empty change cannot be committed")
	}
	if err := g.requireLevel(ctx, level.Needed(change)); err != nil {
		return outcome{}, err
	}
	if err := planner.CheckSize(g.current(), change); err != nil {
		return outcome{}, err
	}
	p := proposal{ID: newID(), Change: &change}
	applied, forget := g.expect(p.ID)
	defer forget()
	var refusal error
	g.awaitCondition(ctx, time.Now().Add(g.timing.election), func() bool {
		refusal = g.propose(lease, p)
		return refusal == nil || lease != 0
	})
	if refusal != nil {
		return outcome{}, g.cannotCommit()
	}
	select {
	case r := <-applied:
		return r.outcome, r.err
	case <-time.After(g.timing.commit):
	case <-ctx.Done():
	}
	return outcome{}, bsonproto.Failf(bsonproto.ReasonPending,
		"the change was proposed, but no majority of the GCMs has confirmed it yet: see whether it was made before you repeat it")
}

// barrier returns once the state holds every change that was committed before the call.
func (g *GCM) barrier(ctx context.Context) error {
	p := proposal{ID: newID()}
	applied, forget := g.expect(p.ID)
	defer forget()
	passed := func() bool { return len(applied) > 0 || g.standing().leadsAlone() }
	for deadline := time.Now().Add(g.timing.election + max(time.Until(g.started), 0)); !passed(); {
		if ctx.Err() != nil || g.isStopping() || time.Now().After(deadline) {
			return g.cannotCommit()
		}
		proposed := false
		g.awaitCondition(ctx, time.Now().Add(barrierRepeat), func() bool {
			proposed = proposed || g.propose(0, p) == nil
			return passed()
		})
	}
	return nil
}

func (g *GCM) propose(lease replica.Lease, p proposal) error {
	group := g.standing().group
	if group == nil {
		return errors.New("the log is not open")
	}
	return group.Propose(lease, replica.Proposal{Count: 1, Data: bsonproto.Marshal(p)})
}

func (g *GCM) cannotCommit() error {
	switch s := g.standing(); {
	case g.isStopping():
		return unavailable("this GCM is shutting down, so nothing was changed")
	case s.fault != nil:
		return unavailable("the GCM cannot store its state, so nothing was changed: %v", s.fault)
	}
	return unavailable("no majority of the GCMs can be reached, so nothing was changed: start those that are down (see 'roqctl gcm list')")
}

// expect returns where the result of a proposal will arrive.
func (g *GCM) expect(id int64) (applied <-chan result, forget func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.proposals[id] = make(chan result, 1)
	return g.proposals[id], func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.proposals, id)
	}
}

func (g *GCM) deliver(id int64, r result) {
	g.update(func() {
		if applied := g.proposals[id]; applied != nil {
			delete(g.proposals, id)
			applied <- r
			g.caughtUp = true // all that came before our own proposal has been applied
		}
	})
}
