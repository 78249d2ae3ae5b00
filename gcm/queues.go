package gcm

import (
	"cmp"
	"context"
	"reflect"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/planner"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/ident"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/security/auth"
)

// This file has the commands on queues, and their lookups. A change is answered when the hosts have carried it out.

func (g *GCM) createQueue(ctx context.Context, r bsonproto.CreateQueueRequest) (any, error) {
	if err := state.CheckNewName(g.current(), r.Queue); err != nil {
		return nil, err
	}
	create := state.CreateQueue{Queue: r.Queue, QueueID: ident.New(), NoPlainPorts: r.NoPlainPorts}
	if r.Keyed != nil {
		if err := r.Keyed.Check(); err != nil {
			return nil, invalid("%v", err)
		}
		r.Keyed.DedupeWindowMillis = r.Keyed.DedupeWindow().Milliseconds()
		create.Keyed, create.NoPlainPorts, r.Storage = r.Keyed, true, cmp.Or(r.Storage, new(bsonproto.Storage))
	}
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
	return bsonproto.Success(), g.commitAndWait(ctx, r.Queue, state.Change{StopQueue: &state.StopQueue{Queue: r.Queue}})
}

func (g *GCM) removeQueue(ctx context.Context, r bsonproto.QueueRequest) (any, error) {
	return bsonproto.Success(), g.commitAndWait(ctx, r.Queue, g.removalOf(r.Queue))
}

func (g *GCM) removeQueueIf(ctx context.Context, r bsonproto.RemoveQueueIfRequest) (any, error) {
	check := func(q *cluster.Queue) error { return state.CheckQueueID(q, r.QueueID) }
	return bsonproto.Success(), g.commitIf(ctx, r.Queue, check, g.removalOf(r.Queue))
}

func (g *GCM) removalOf(queue string) state.Change {
	return state.Change{RemoveQueue: &state.RemoveQueue{Queue: queue, UnlessOutput: g.current().Level > level.First}}
}

func (g *GCM) replaceRulesIf(ctx context.Context, r bsonproto.ReplaceRulesIfRequest) (any, error) {
	check := func(q *cluster.Queue) error {
		if err := state.CheckQueueID(q, r.QueueID); err != nil {
			return err
		}
		if !reflect.DeepEqual(q.Rules, r.Was) {
			return conflict("the scaling rules of %s were changed meanwhile, so nothing was done: look at them again", q.Name)
		}
		return nil
	}
	change := state.Change{ClearRules: &state.ClearRules{Queue: r.Queue}}
	if r.Rules != nil {
		change = state.Change{SetRules: &state.SetRules{Queue: r.Queue, Rules: *r.Rules, Overwrite: true}}
	}
	return bsonproto.Success(), g.commitIf(ctx, r.Queue, check, change)
}

func (g *GCM) setRules(ctx context.Context, r bsonproto.SetRulesRequest) (any, error) {
	change := state.SetRules{Queue: r.Queue, Rules: r.Rules, Overwrite: r.Cmd == bsonproto.CmdReplaceRules}
	return bsonproto.Success(), g.commitAndWait(ctx, r.Queue, state.Change{SetRules: &change})
}

func (g *GCM) clearRules(ctx context.Context, r bsonproto.QueueRequest) (any, error) {
	return bsonproto.Success(), g.commitAndWait(ctx, r.Queue, state.Change{ClearRules: &state.ClearRules{Queue: r.Queue}})
}

func (g *GCM) getRules(_ context.Context, r bsonproto.QueueRequest) (any, error) {
	q, err := state.Queue(g.current(), r.Queue)
	if err != nil {
		return nil, err
	}
	if q.Rules == nil {
		return nil, conflict("the queue %s has no scaling rules", q.Name)
	}
	return bsonproto.RulesReply{Reply: bsonproto.Success(), Rules: *q.Rules}, nil
}

func (g *GCM) listQueues(_ context.Context, caller *auth.Caller, _ bsonproto.Header) (any, error) {
	v := g.view()
	reply := bsonproto.QueuesReply{Reply: bsonproto.Success()}
	for _, q := range v.State.Queues.Sorted() {
		if caller.May(auth.AnyRight, q.Name) {
			reply.Queues = append(reply.Queues, v.Describe(q))
		}
	}
	return reply, nil
}

func (g *GCM) lookUpText(_ context.Context, r request) (any, error) {
	if r.document != nil {
		return nil, invalid(`command %d is text only: send "%[1]d,QNAME"`, r.cmd)
	}
	monitor, err := plainMonitor(g.current(), r.queue)
	if err != nil {
		return nil, err
	}
	return monitor + "," + monitor, nil
}

// lookUp takes a document, or the text "CMD,queue".
func (g *GCM) lookUp(_ context.Context, r request) (any, error) {
	asked := bsonproto.QueueRequest{Queue: r.queue}
	if err := r.decode(&asked); err != nil {
		return nil, err
	}
	s := g.current()
	monitor, err := plainMonitor(s, asked.Queue)
	return bsonproto.LookupReply{Monitor: monitor, StatMonitor: monitor}, cmp.Or(checkRevision(s, asked.MinRevision), err)
}

// plainMonitor returns the first port of a queue's Monitor, which also takes and broadcasts the KPIs.
func plainMonitor(s *cluster.State, name string) (string, error) {
	q, err := state.RunningQueue(s, name)
	switch {
	case err != nil:
		return "", err
	case q.Keyed != nil:
		return "", conflict("the queue %s is keyed, and has no plain ports, because a socket there cannot route by key: "+
			"connect to the gateway (port 5200 by default), or use the Go client or roqctl", name)
	case q.NoPlainPorts:
		return "", conflict("the queue %s was created without plain ports: use the Go client or roqctl", name)
	case !q.Monitor.Started:
		return "", unavailable("the queue %s is still starting on %s: ask again", name, s.HostName(q.Monitor.Host))
	}
	return "tcp://" + s.Describe(q).Monitor, nil
}

func (g *GCM) describeQueue(_ context.Context, r bsonproto.QueueRequest) (any, error) {
	v := g.view()
	q, err := state.Queue(v.State, r.Queue)
	if err := cmp.Or(checkRevision(v.State, r.MinRevision), err); err != nil {
		return nil, err
	}
	return bsonproto.QueueReply{Reply: bsonproto.Success(), Queue: v.Describe(q)}, nil
}

// checkRevision refuses to answer from s if the caller has seen a newer State.
func checkRevision(s *cluster.State, seen int64) error {
	if s.Revision < seen {
		return unavailable("this GCM is at revision %d, and the caller has seen %d: ask again", s.Revision, seen)
	}
	return nil
}
