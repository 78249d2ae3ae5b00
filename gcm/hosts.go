package gcm

import (
	"context"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/planner"
	"github.com/roq-go/roq/gcm/internal/state"
)

// This file has the commands on hosts. Each only records the request, and the controller then moves the parts.

func (g *GCM) drainHost(ctx context.Context, r bsonproto.HostRequest) (any, error) {
	return g.changeHost(ctx, r.Host, "draining", func(v planner.View, id string) (state.Change, error) {
		if len(v.UsableHosts(id)) == 0 {
			return state.Change{}, conflict("no other host can take over from %s: start roqd on one, or resume a drained one", v.State.HostName(id))
		}
		return state.Change{MarkHost: &state.MarkHost{ID: id, Draining: new(true)}}, nil
	})
}

func (g *GCM) resumeHost(ctx context.Context, r bsonproto.HostRequest) (any, error) {
	return g.changeHost(ctx, r.Host, "resumed", func(_ planner.View, id string) (state.Change, error) {
		return state.Change{MarkHost: &state.MarkHost{ID: id, Draining: new(false)}}, nil
	})
}

func (g *GCM) removeHost(ctx context.Context, r bsonproto.HostRequest) (any, error) {
	return g.changeHost(ctx, r.Host, "removed", func(v planner.View, id string) (state.Change, error) {
		if v.CanTakeWork(id) {
			return state.Change{}, conflict("the host %s is up: drain it, or stop its roqd, first", v.State.HostName(id))
		}
		change := state.RemoveHost{ID: id}
		for _, q := range v.State.Queues.Sorted() {
			if !q.Running {
				change.Relocations = append(change.Relocations, v.Relocations(q, func(host string) bool { return host == id })...)
			}
		}
		return state.Change{RemoveHost: &change}, nil
	})
}

func (g *GCM) changeHost(ctx context.Context, name, verb string, decide func(v planner.View, id string) (state.Change, error)) (any, error) {
	g.placing.Lock()
	defer g.placing.Unlock()
	v := g.view()
	id, err := v.Resolve(name)
	if err != nil {
		return nil, err
	}
	change, err := decide(v, id)
	if err != nil {
		return nil, err
	}
	change.Event = v.Event(bsonproto.EventHost, "", "%s the host %s: an operator asked", verb, v.State.HostName(id))
	_, err = g.commit(ctx, change)
	return bsonproto.Success(), err
}

func (g *GCM) listHosts(context.Context, bsonproto.Header) (any, error) {
	return bsonproto.HostsReply{Reply: bsonproto.Success(), Hosts: g.view().Hosts()}, nil
}
