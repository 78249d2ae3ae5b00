package gcm

import (
	"cmp"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/planner"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/backoff"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/storage/replica"
)

// barrierRepeat is how soon a barrier is proposed again, since a proposal that went to a dead leader is lost.
const barrierRepeat = 100 * time.Millisecond

// transition is the State before and after a change. Both are the same if the change had no effect.
type transition struct{ before, after *cluster.State }

// result is the outcome of applying a proposal.
type result struct {
	transition
	err error
}

// commitLock is a mutex that may be held during a commit. It is a channel of capacity 1, because simulated
// time stands still while a goroutine waits for a sync.Mutex, and a commit may wait for a timer.
type commitLock chan struct{}

func (l commitLock) Lock()   { l <- struct{}{} }
func (l commitLock) Unlock() { <-l }

// newID returns a random positive number, for a proposal or a member.
func newID() int64 { return rand.Int64N(math.MaxInt64) + 1 }

// commit is the only way to change the state. Nobody sees a change before a majority has it on disk.
func (g *GCM) commit(ctx context.Context, change state.Change) (transition, error) {
	return g.commitAsLeader(ctx, 0, change)
}

// commitAsLeader drops the change if this member's given period of leadership has ended. With 0, any leader takes it.
func (g *GCM) commitAsLeader(ctx context.Context, leadership replica.Leadership, change state.Change) (transition, error) {
	if change.IsUnknown() { // In the log, such a change would stop every member.
		return transition{}, errors.New("an empty change cannot be committed")
	}
	if err := g.requireLevel(ctx, level.Needed(change)); err != nil {
		return transition{}, err
	}
	if err := state.CheckSize(g.current(), change); err != nil {
		return transition{}, err
	}
	p, applied := proposal{ID: newID(), Change: &change}, make(chan result, 1)
	g.proposals.Store(p.ID, applied)
	defer g.proposals.Delete(p.ID)
	proposed := false
	g.await(ctx, electionTimeout, func() bool {
		proposed = g.propose(leadership, p)
		return proposed || leadership != 0
	})
	if !proposed {
		return transition{}, g.cannotCommit()
	}
	select {
	case r := <-applied:
		return r.transition, r.err
	case <-time.After(commitTimeout):
	case <-ctx.Done():
	}
	return transition{}, bsonproto.Failf(bsonproto.ReasonPending,
		"the change was proposed, but no majority of the GCMs has confirmed it yet: see whether it was made before you repeat it")
}

// barrier returns once the state holds every change that was committed before the call.
func (g *GCM) barrier(ctx context.Context) error {
	p, applied := proposal{ID: newID()}, make(chan result, 1)
	g.proposals.Store(p.ID, applied)
	defer g.proposals.Delete(p.ID)
	passed := func() bool { return len(applied) > 0 || g.status().leadsAlone() }
	for deadline := time.Now().Add(electionTimeout + max(time.Until(g.started), 0)); !passed(); {
		if ctx.Err() != nil || g.status().stopping || time.Now().After(deadline) {
			return g.cannotCommit()
		}
		proposed := false
		g.await(ctx, barrierRepeat, func() bool {
			proposed = proposed || g.propose(0, p)
			return passed()
		})
	}
	return nil
}

// awaitMajority repeats a barrier until one passes, or ctx ends.
func (g *GCM) awaitMajority(ctx context.Context) error {
	for retry := backoff.Reconnect(); g.barrier(ctx) != nil; {
		if !retry.Wait(ctx) {
			return context.Cause(ctx)
		}
	}
	return nil
}

// propose reports whether Raft has taken p.
func (g *GCM) propose(leadership replica.Leadership, p proposal) bool {
	raft := g.status().raft
	return raft != nil && raft.Propose(leadership, replica.Proposal{Count: 1, Data: bsonproto.Marshal(p)}) == nil
}

func (g *GCM) cannotCommit() error {
	switch s := g.status(); {
	case s.stopping:
		return unavailable("this GCM is shutting down, so nothing was changed")
	case s.fault != nil:
		return unavailable("the GCM cannot store its state, so nothing was changed: %v", s.fault)
	}
	return unavailable("no majority of the GCMs can be reached, so nothing was changed: start those that are down (see 'roqctl gcm list')")
}

func (g *GCM) finishProposal(id int64, r result) {
	g.update(func() {
		if applied, awaited := g.proposals.LoadAndDelete(id); awaited {
			applied.(chan result) <- r
			g.member.caughtUp = true // Every entry before this member's own proposal has been applied.
		}
	})
}

// requireLevel refuses what needs a level that the cluster lacks, since an older host would drop or misread it.
func (g *GCM) requireLevel(ctx context.Context, needed int) error {
	if needed <= level.Of(g.current().Level) {
		return nil
	}
	names := g.view().HoldingBack(g.memberLevels(ctx))
	if len(names) > 0 {
		return conflict("this needs level %d, and these hosts hold the cluster at level %d: %s; upgrade and start them, or remove them",
			needed, level.Of(g.current().Level), strings.Join(names, ", "))
	}
	if !g.await(ctx, electionTimeout, func() bool { return g.current().Level >= needed }) {
		return unavailable("this needs level %d, which the cluster is about to reach: ask again", needed)
	}
	return nil
}

// checkLevel lets a client find out, before it sends an Exchange something new, which hosts hold the cluster back.
func (g *GCM) checkLevel(ctx context.Context, _ bsonproto.Header) (any, error) {
	return bsonproto.Success(), g.requireLevel(ctx, level.OfCommand(bsonproto.CmdCheckLevel))
}

// plan returns the change to make, or says which host is lacking for it.
type plan func(planner.View) (state.Change, error)

// launch commits a change that starts something, and waits until it runs. It undoes the change if a host cannot start its part.
func (g *GCM) launch(ctx context.Context, kind state.Launch, queue string, plan plan) error {
	stored, err := g.commitPlan(ctx, plan)
	if err != nil {
		return err
	}
	return g.awaitLaunch(ctx, kind, stored.after.Queues.Get(queue))
}

// awaitLaunch is the second half of launch, given the queue as the change left it.
func (g *GCM) awaitLaunch(ctx context.Context, kind state.Launch, launched *cluster.Queue) error {
	deadline := time.Now().Add(effectTimeout)
	for {
		var progress planner.Progress
		var err error
		g.await(ctx, time.Until(deadline), func() bool {
			progress, err = g.view().LaunchProgress(kind, launched)
			return len(progress.WaitingFor) == 0 || progress.Failed != nil
		})
		if progress.Failed == nil {
			return cmp.Or(err, pendingError(progress.WaitingFor))
		}
		host, cause := g.current().HostName(progress.Failed.Host), progress.Failed.Start.Error
		undone, err := g.commit(ctx, state.Change{RollBack: &state.RollBack{Launch: kind, Failed: *progress.Failed}})
		if err != nil {
			return bsonproto.Failf(bsonproto.ReasonPending, "the host %s cannot start its part (%s) and keeps trying, because undoing the change failed: %v", host, cause, err)
		}
		if undone.after != undone.before {
			return unavailable("the host %s cannot start its part of %s, so the change was undone: %s", host, launched.Name, cause)
		}
		if time.Now().After(deadline) {
			return pendingError(progress.WaitingFor)
		}
	}
}

// commitPlan commits what plan decides. A GCM that has just started first waits for the hosts that plan needs.
func (g *GCM) commitPlan(ctx context.Context, plan plan) (transition, error) {
	if time.Since(g.started) < hostGrace {
		g.await(ctx, hostGrace, func() bool {
			_, err := plan(g.view())
			return err == nil
		})
	}
	g.placing.Lock()
	defer g.placing.Unlock()
	change, err := plan(g.view())
	if err != nil {
		return transition{}, err
	}
	return g.commit(ctx, change)
}

// commitAndWait commits a change to a queue that starts nothing, and waits until the queue's hosts have applied it.
func (g *GCM) commitAndWait(ctx context.Context, queue string, change state.Change) error {
	stored, err := g.commit(ctx, change)
	if err != nil {
		return err
	}
	return g.awaitHosts(ctx, stored.before.Queues.Get(queue).Hosts(), stored.after.Revision)
}

// maxGuardedTries bounds how often a conditional change is proposed while other changes to its queue overtake it.
const maxGuardedTries = 8

// commitIf is commitAndWait for a change that is made only to a queue which passes check. The change's Guard
// keeps any other change from coming between the two.
func (g *GCM) commitIf(ctx context.Context, queue string, check func(*cluster.Queue) error, change state.Change) error {
	for range maxGuardedTries {
		q, err := state.Queue(g.current(), queue)
		if err != nil {
			return err
		}
		if err := check(q); err != nil {
			return err
		}
		change.Guard = &state.Guard{Queue: q.Name, Revision: q.Revision}
		stored, err := g.commit(ctx, change)
		if err != nil {
			return err
		}
		if change.Guard.Holds(stored.before) {
			return g.awaitHosts(ctx, q.Hosts(), stored.after.Revision)
		}
	}
	return unavailable("the queue %s keeps changing, so nothing was done: ask again", queue)
}

// awaitHosts waits until the hosts with these IDs have applied revision.
func (g *GCM) awaitHosts(ctx context.Context, hosts []string, revision int64) error {
	var behind []string
	g.await(ctx, effectTimeout, func() bool {
		behind = g.view().HostsBehind(hosts, revision)
		return len(behind) == 0
	})
	return pendingError(behind)
}

// pendingError names the hosts that have yet to carry out a change, or returns nil if there are none.
func pendingError(hosts []string) error {
	if len(hosts) == 0 {
		return nil
	}
	return bsonproto.Failf(bsonproto.ReasonPending,
		"the change is stored, and takes effect when %s has carried it out: see the log of roqd there", planner.JoinNames(hosts))
}
