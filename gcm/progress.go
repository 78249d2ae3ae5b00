package gcm

import (
	"context"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/planner"
	"github.com/roq-go/roq/gcm/internal/state"
)

// plan returns the change to make, or says which host is lacking for it.
type plan func(planner.View) (state.Change, error)

// launch commits a change that starts something, and waits until it runs. It undoes the change if a host cannot start its part.
func (g *GCM) launch(ctx context.Context, kind state.Launch, queue string, plan plan) error {
	stored, err := g.commitPlan(ctx, plan)
	if err != nil {
		return err
	}
	deadline := time.Now().Add(effectTimeout)
	for {
		var progress planner.Progress
		g.await(ctx, time.Until(deadline), func() bool {
			progress = g.view().LaunchProgress(kind, stored.after.Queues[queue])
			return len(progress.WaitingFor) == 0 || progress.Failed != nil
		})
		if progress.Superseded {
			failure := bsonproto.Failf(bsonproto.ReasonConflict, "another request stopped or removed the queue %s meanwhile", queue)
			if progress.Stopped {
				failure.Code = bsonproto.CodeQueueStopped
			}
			return failure
		}
		if progress.Failed == nil {
			return pendingError(progress.WaitingFor)
		}
		host, cause := g.current().HostName(progress.Failed.Host), progress.Failed.Start.Error
		undone, err := g.commit(ctx, state.Change{RollBack: &state.RollBack{Launch: kind, Failed: *progress.Failed}})
		if err != nil {
			return bsonproto.Failf(bsonproto.ReasonPending, "the host %s cannot start its part (%s) and keeps trying, because undoing the change failed: %v", host, cause, err)
		}
		if undone.after != undone.before {
			return unavailable("the host %s cannot start its part of %s, so the change was undone: %s", host, queue, cause)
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
	return g.awaitHosts(ctx, stored.before.Queues[queue].Hosts(), stored.after.Revision)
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
