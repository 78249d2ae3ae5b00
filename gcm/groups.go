package gcm

import (
	"context"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/auth"
)

// The commands of work queues.

func (g *GCM) createGroup(ctx context.Context, caller *auth.Caller, r bsonproto.GroupRequest) (any, error) {
	// Otherwise it could have the workers of other users publish where it may not.
	if results := r.Group.Results; results != "" {
		if err := caller.Check(auth.Publish, results); err != nil {
			return nil, err
		}
	}
	if r.FromNow {
		r.Group.FromMicros = time.Now().UnixMicro()
	}
	return bsonproto.Success(), g.carryOut(ctx, r.Queue, state.Change{EditGroup: &state.EditGroup{Queue: r.Queue, Group: r.Group}})
}

func (g *GCM) removeGroup(ctx context.Context, r bsonproto.GroupRequest) (any, error) {
	edit := state.EditGroup{Queue: r.Queue, Group: r.Group, Remove: true}
	return bsonproto.Success(), g.carryOut(ctx, r.Queue, state.Change{EditGroup: &edit})
}

func (g *GCM) editValue(ctx context.Context, r bsonproto.ValueRequest) (any, error) {
	edit := state.EditValue{Queue: r.Queue, Value: r.Value, Remove: r.Cmd == bsonproto.CmdRemoveValue}
	return bsonproto.Success(), g.carryOut(ctx, r.Queue, state.Change{EditValue: &edit})
}

func (g *GCM) listValues(_ context.Context, r bsonproto.QueueRequest) (any, error) {
	q, err := state.DurableQueue(g.current(), r.Queue)
	if err != nil {
		return nil, err
	}
	return bsonproto.ValuesReply{Reply: bsonproto.Success(), Values: q.Values}, nil
}
