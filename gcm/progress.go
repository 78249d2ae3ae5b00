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
		progress := g.awaitProgress(ctx, time.Until(deadline), func(v planner.View) planner.Progress {
			return v.LaunchProgress(kind, stored.after.Queues[queue])
		})
		if progress.Superseded {
			failure := bsonproto.Failf(bsonproto.ReasonConflict, "another request stopped or removed the queue %s meanwhile", queue)
			if progress.Stopped {
				failure.Code = bsonproto.CodeQueueStopped
			}
			return failure
		}
		if progress.Failed == nil {
			return pendingError(progress)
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
			return pendingError(progress)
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
	return pendingError(g.awaitProgress(ctx, effectTimeout, func(v planner.View) planner.Progress {
		return v.QueueProgress(stored.before.Queues[queue], stored.after.Revision)
	}))
}

// awaitProgress returns the progress of a change once it is final, or as it stands at the timeout.
func (g *GCM) awaitProgress(ctx context.Context, timeout time.Duration, measure func(planner.View) planner.Progress) (progress planner.Progress) {
	g.await(ctx, timeout, func() bool {
		progress = measure(g.view())
		return progress.IsFinal()
	})
	return progress
}

// pendingError names the hosts that have yet to carry out a change, or returns nil if there are none.
func pendingError(progress planner.Progress) error {
	if progress.WaitingFor == "" {
		return nil
	}
	return bsonproto.Failf(bsonproto.ReasonPending,
		"the change is stored, and takes effect when %s has carried it out: see the log of roqd there", progress.WaitingFor)
}
