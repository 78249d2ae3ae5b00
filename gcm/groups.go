package gcm

import (
	"context"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/security/auth"
)

// This file has the commands on groups of workers, and on their shared values.

func (g *GCM) createGroup(ctx context.Context, caller *auth.Caller, r bsonproto.GroupRequest) (any, error) {
	// Without this check, a caller could have other users' workers publish where it may not.
	if results := r.Group.Results; results != "" {
		if err := caller.Check(auth.Publish, results); err != nil {
			return nil, err
		}
	}
	r.Group.Starts = nil
	if r.FromNow {
		if err := g.startAtEnd(ctx, r.Queue, &r.Group); err != nil {
			return nil, err
		}
	}
	return bsonproto.Success(), g.commitAndWait(ctx, r.Queue, state.Change{EditGroup: &state.EditGroup{Queue: r.Queue, Group: r.Group}})
}

// startAtEnd gives a new group the Exchanges' present offsets as its start, since a time cannot say exactly where that is.
func (g *GCM) startAtEnd(ctx context.Context, queue string, group *bsonproto.Group) error {
	s := g.current()
	q, err := state.DurableQueue(s, queue)
	if err != nil || slices.ContainsFunc(q.Groups, func(old bsonproto.Group) bool { return old.Name == group.Name }) {
		return err
	}
	group.FromMicros, group.Starts = g.config.Clock.Now().UnixMicro(), make([]bsonproto.End, len(q.Exchanges))
	if err := g.requireLevel(ctx, level.Needed(group)); err != nil {
		return err
	}
	all, err := g.measure(ctx, s, q, nil)
	for i, m := range all {
		group.Starts[i] = m.end
	}
	return err
}

func (g *GCM) removeGroup(ctx context.Context, r bsonproto.GroupRequest) (any, error) {
	edit := state.EditGroup{Queue: r.Queue, Group: r.Group, Remove: true}
	return bsonproto.Success(), g.commitAndWait(ctx, r.Queue, state.Change{EditGroup: &edit})
}

func (g *GCM) editValue(ctx context.Context, r bsonproto.ValueRequest) (any, error) {
	edit := state.EditValue{Queue: r.Queue, Value: r.Value, Remove: r.Cmd == bsonproto.CmdRemoveValue}
	return bsonproto.Success(), g.commitAndWait(ctx, r.Queue, state.Change{EditValue: &edit})
}

func (g *GCM) listValues(_ context.Context, r bsonproto.QueueRequest) (any, error) {
	q, err := state.DurableQueue(g.current(), r.Queue)
	if err != nil {
		return nil, err
	}
	return bsonproto.ValuesReply{Reply: bsonproto.Success(), Values: q.Values}, nil
}
