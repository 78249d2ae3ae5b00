package gcm

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/planner"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/ident"
)

// The commands that hosts must carry out. Each replies only when they have.

func (g *GCM) createQueue(ctx context.Context, r bsonproto.CreateQueueRequest) (any, error) {
	if err := state.CheckNewName(g.current(), r.Queue); err != nil {
		return nil, err
	}
	create := state.CreateQueue{Queue: r.Queue, QueueID: ident.New(), NoPlainPorts: r.NoPlainPorts}
	err := g.launch(ctx, state.LaunchCreate, r.Queue, func(v planner.View) (_ state.Change, err error) {
		create.Host, err = v.Place(r.Host, nil)
		if err == nil && r.Storage != nil {
			err = v.PlanStorage(&create, *r.Storage)
		}
		return state.Change{CreateQueue: &create}, err
	})
	if err == nil && create.Storage != nil {
		return bsonproto.StorageReply{Reply: bsonproto.Success(), Storage: *create.Storage}, nil
	}
	return bsonproto.Success(), err
}

func (g *GCM) setStorage(ctx context.Context, r bsonproto.SetStorageRequest) (any, error) {
	v := g.view()
	if q := v.State.Queues[r.Queue]; q != nil && q.Storage != nil && r.Storage.Replicas > q.Storage.Replicas {
		if err := v.CheckReplicas(r.Storage.Replicas); err != nil {
			return nil, err
		}
	}
	return bsonproto.Success(), g.carryOut(ctx, r.Queue, state.Change{SetStorage: &state.SetStorage{Queue: r.Queue, Storage: r.Storage}})
}

func (g *GCM) addExchange(ctx context.Context, r bsonproto.AddExchangeRequest) (any, error) {
	v := g.view()
	q, err := state.RunningQueue(v.State, r.Queue)
	if err != nil {
		return nil, err
	}
	if unseal, can := v.Unseal(q, "an operator asked"); can && r.Host == "" {
		return bsonproto.Success(), g.carryOut(ctx, r.Queue, unseal)
	}
	return bsonproto.Success(), g.launch(ctx, state.LaunchExchange, r.Queue, func(v planner.View) (state.Change, error) {
		q, err := state.Queue(v.State, r.Queue)
		if err != nil {
			return state.Change{}, err
		}
		host, err := v.Place(r.Host, q.Exchanges)
		if err != nil {
			return state.Change{}, err
		}
		return v.ScaleOut(q, host, "an operator asked")
	})
}

func (g *GCM) removeExchange(ctx context.Context, r bsonproto.RemoveExchangeRequest) (any, error) {
	change := g.view().ScaleIn(r.Queue, r.Exchange, "an operator asked")
	if change.Retire.Discard = r.Discard; r.Discard {
		change.Event.Text = fmt.Sprintf("discarded Exchange %d: an operator asked", r.Exchange)
	}
	return bsonproto.Success(), g.carryOut(ctx, r.Queue, change)
}

func (g *GCM) startQueue(ctx context.Context, r bsonproto.QueueRequest) (any, error) {
	if _, err := state.StoppedQueue(g.current(), r.Queue); err != nil {
		return nil, err
	}
	return bsonproto.Success(), g.launch(ctx, state.LaunchStart, r.Queue, func(v planner.View) (state.Change, error) {
		q, err := state.Queue(v.State, r.Queue)
		if err != nil {
			return state.Change{}, err
		}
		moves := v.Relocations(q, func(host string) bool { return v.Silent[host] || v.State.Hosts[host].Draining })
		for _, p := range q.Placements() {
			moved := slices.ContainsFunc(moves, func(m state.Relocate) bool { return m.ID == p.ID })
			if err := v.CheckConnected(p.Host); err != nil && !moved && !p.Durable() {
				return state.Change{}, err
			}
		}
		return state.Change{StartQueue: &state.StartQueue{Queue: r.Queue, Relocations: moves}}, nil
	})
}

func (g *GCM) stopQueue(ctx context.Context, r bsonproto.QueueRequest) (any, error) {
	return bsonproto.Success(), g.carryOut(ctx, r.Queue, state.Change{StopQueue: &state.StopQueue{Queue: r.Queue}})
}

func (g *GCM) removeQueue(ctx context.Context, r bsonproto.QueueRequest) (any, error) {
	return bsonproto.Success(), g.carryOut(ctx, r.Queue, state.Change{RemoveQueue: &state.RemoveQueue{Queue: r.Queue}})
}

// plan returns the change to make, or says which host is lacking for it.
type plan func(planner.View) (state.Change, error)

// launch commits a change that starts something, and undoes it if a host cannot.
func (g *GCM) launch(ctx context.Context, kind state.Launch, queue string, plan plan) error {
	stored, err := g.place(ctx, plan)
	if err != nil {
		return err
	}
	deadline := time.Now().Add(g.timing.effect)
	for {
		progress := g.settle(ctx, deadline, func(v planner.View) planner.Progress { return v.Launching(kind, stored.after.Queues[queue]) })
		if progress.Overtaken {
			return bsonproto.Failf(bsonproto.ReasonConflict, "another request stopped or removed the queue %s meanwhile", queue)
		}
		if progress.Failed == nil {
			return pending(progress)
		}
		host, cause := g.current().HostName(progress.Failed.Host), progress.Failed.Start.Error
		undone, err := g.commit(ctx, state.Change{RollBack: &state.RollBack{Launch: kind, Failed: *progress.Failed}})
		if err != nil {
			return bsonproto.Failf(bsonproto.ReasonPending, "the host %s cannot start its part (%s) and keeps trying, because undoing the change failed: %v", host, cause, err)
		}
		if undone.after != undone.before {
			return bsonproto.Failf(bsonproto.ReasonUnavailable, "the host %s cannot start its part of %s, so the change was undone: %s", host, queue, cause)
		}
		if time.Now().After(deadline) {
			return pending(progress)
		}
	}
}

func (g *GCM) place(ctx context.Context, plan plan) (outcome, error) {
	if time.Since(g.started) < g.timing.hostGrace { // hosts are still finding a GCM that has just started
		g.await(ctx, time.Now().Add(g.timing.hostGrace), func(v planner.View) bool {
			_, err := plan(v)
			return err == nil
		})
	}
	g.placing.Lock()
	defer g.placing.Unlock()
	change, err := plan(g.view())
	if err != nil {
		return outcome{}, err
	}
	return g.commit(ctx, change)
}

// carryOut commits a change to a queue that starts nothing.
func (g *GCM) carryOut(ctx context.Context, queue string, change state.Change) error {
	stored, err := g.commit(ctx, change)
	if err != nil {
		return err
	}
	return pending(g.settle(ctx, time.Now().Add(g.timing.effect), func(v planner.View) planner.Progress {
		return v.Ending(stored.before.Queues[queue], stored.after.Revision)
	}))
}

// settle returns the progress once it is settled, or as it stands at the deadline.
func (g *GCM) settle(ctx context.Context, deadline time.Time, measure func(planner.View) planner.Progress) (progress planner.Progress) {
	g.await(ctx, deadline, func(v planner.View) bool {
		progress = measure(v)
		return progress.Settled()
	})
	return progress
}

func pending(progress planner.Progress) error {
	if progress.WaitingFor == "" {
		return nil
	}
	return bsonproto.Failf(bsonproto.ReasonPending,
		"the change is stored, and takes effect when %s has carried it out: see the log of roqd there", progress.WaitingFor)
}
