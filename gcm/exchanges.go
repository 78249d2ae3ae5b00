package gcm

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/planner"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/keyspace"
)

// This file has the commands that add and remove an Exchange. On a keyed queue, they also wait for its keys to move.

// moveTimeout is how long after its start such a command waits for keys, so that its answer is in time for the client.
const moveTimeout = 8 * time.Second

var byOperator = cluster.Purpose{Reason: "an operator asked"}

func (g *GCM) addExchange(ctx context.Context, r bsonproto.AddExchangeRequest) (any, error) {
	deadline := time.Now().Add(moveTimeout)
	for range maxGuardedTries {
		q, id, err := g.addOrUnseal(ctx, r)
		switch {
		case err != nil:
			return nil, err
		case id == 0: // Another change has come between the decision and its commit.
			continue
		case q.Keyed == nil:
			return bsonproto.Success(), nil
		}
		// A sealed Exchange may have ended just before it was unsealed, and then another must take its place.
		if hasEnded, err := g.awaitKeys(ctx, deadline, q, id, false); !hasEnded {
			return bsonproto.Success(), err
		}
	}
	return nil, unavailable("the queue %s keeps changing, so nothing was done: ask again", r.Queue)
}

// addOrUnseal returns the ID of the Exchange once it runs, and the queue as the change left it. The ID is 0 if nothing was done.
func (g *GCM) addOrUnseal(ctx context.Context, r bsonproto.AddExchangeRequest) (*cluster.Queue, int, error) {
	if _, err := state.RunningQueue(g.current(), r.Queue); err != nil {
		return nil, 0, err
	}
	var change state.Change
	stored, err := g.commitPlan(ctx, func(v planner.View) (state.Change, error) {
		q, err := state.RunningQueue(v.State, r.Queue)
		if err == nil {
			change, err = v.Grow(q, r.Host, byOperator)
		}
		return change, err
	})
	if err != nil || stored.after == stored.before {
		return nil, 0, err
	}
	q := stored.after.Queues.Get(r.Queue)
	if change.Unseal != nil {
		return q, change.Unseal.ID, g.awaitHosts(ctx, q.Hosts(), q.Revision)
	}
	return q, q.LastExchange, g.awaitLaunch(ctx, state.LaunchExchange, q)
}

func (g *GCM) removeExchange(ctx context.Context, r bsonproto.RemoveExchangeRequest) (any, error) {
	deadline, v := time.Now().Add(moveTimeout), g.view()
	q, err := state.Queue(v.State, r.Queue)
	if err != nil {
		return nil, err
	}
	change := v.ScaleIn(q, r.Exchange, byOperator)
	if r.Discard {
		change.Retire.Discard = true
		change.Event.Text = fmt.Sprintf("discarded Exchange %d%s: %s", r.Exchange, describeKeys(q, r.Exchange), byOperator.Reason)
	}
	err = g.commitAndWait(ctx, r.Queue, change)
	if err == nil && q.Keyed != nil && !r.Discard {
		_, err = g.awaitKeys(ctx, deadline, q, r.Exchange, true)
	}
	return bsonproto.Success(), err
}

func describeKeys(q *cluster.Queue, id int) string {
	if q.Keyed == nil || keyspace.RangeOf(*q.Keys, id).IsEmpty() {
		return ""
	}
	return fmt.Sprintf(", and what it remembered for %s of the keys", keyspace.Percent(keyspace.Share(keyspace.RangeOf(*q.Keys, id))))
}

// awaitKeys waits until an Exchange that was added has keys, or one that was removed has none, and its hosts know that.
func (g *GCM) awaitKeys(ctx context.Context, deadline time.Time, queue *cluster.Queue, id int, isRemoved bool) (hasEnded bool, err error) {
	epoch := epochOf(queue, id)
	var pending string
	g.await(ctx, time.Until(deadline), func() bool {
		v := g.view()
		pending = ""
		q := v.State.QueueWithID(queue.ID)
		if q == nil {
			err = conflict("another request removed the queue %s meanwhile", queue.Name)
			return true
		}
		switch i := slices.IndexFunc(q.Exchanges, func(x cluster.Placement) bool { return x.ID == id }); {
		case i < 0 && slices.ContainsFunc(q.Ends, func(end bsonproto.End) bool { return end.Epoch == epoch }):
			hasEnded = true
		case i < 0:
			err = conflict("another request discarded Exchange %d meanwhile", id)
		case q.Exchanges[i].Retiring && !isRemoved:
			err = conflict("another request removed Exchange %d meanwhile", id)
		case !q.Exchanges[i].Retiring && isRemoved:
			err = conflict("another request added Exchange %d again meanwhile", id)
		default:
			pending = v.KeysPending(q, q.Exchanges[i])
			return !q.Running || pending == "" && len(v.HostsBehind(q.Hosts(), q.Revision)) == 0
		}
		return true
	})
	if pending != "" {
		err = bsonproto.Failf(bsonproto.ReasonPending,
			"the change is stored, but the keys have not moved yet: %s; do not repeat it, and see 'roqctl queue show %s'", pending, queue.Name)
	}
	return hasEnded, err
}

func epochOf(q *cluster.Queue, id int) int64 {
	if i := slices.IndexFunc(q.Exchanges, func(x cluster.Placement) bool { return x.ID == id }); i >= 0 {
		return q.Exchanges[i].Epoch
	}
	return 0
}
