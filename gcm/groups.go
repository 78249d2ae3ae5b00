package gcm

import (
	"context"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/state"
)

// The commands of work queues.

func (g *GCM) editGroup(ctx context.Context, r bsonproto.GroupRequest) (any, error) {
	if r.FromNow {
		r.Group.FromMicros = time.Now().UnixMicro()
	}
	edit := state.EditGroup{Queue: r.Queue, Group: r.Group, Remove: r.Cmd == bsonproto.CmdRemoveGroup}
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
