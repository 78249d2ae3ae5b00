package gcm

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

func (g *GCM) serveAdmin(ctx context.Context, c *zmtp.Conn) error {
	for {
		r, err := c.ReceiveRequest(g.config.Server.Limits().Request, refusal)
		if err != nil {
			return err
		}
		if err := g.reply(ctx, adminPort, server.Caller(c), r); err != nil {
			return err
		}
	}
}

func (g *GCM) setRules(ctx context.Context, r bsonproto.SetRulesRequest) (any, error) {
	change := state.SetRules{Queue: r.Queue, Rules: r.Rules, Overwrite: r.Cmd == bsonproto.CmdReplaceRules}
	return bsonproto.Success(), g.carryOut(ctx, r.Queue, state.Change{SetRules: &change})
}

func (g *GCM) clearRules(ctx context.Context, r bsonproto.QueueRequest) (any, error) {
	return bsonproto.Success(), g.carryOut(ctx, r.Queue, state.Change{ClearRules: &state.ClearRules{Queue: r.Queue}})
}

func (g *GCM) getRules(_ context.Context, r bsonproto.QueueRequest) (any, error) {
	q, err := state.Queue(g.current(), r.Queue)
	if err != nil {
		return nil, err
	}
	if q.Rules == nil {
		return nil, bsonproto.Failf(bsonproto.ReasonConflict, "the queue %s has no scaling rules", q.Name)
	}
	return bsonproto.RulesReply{Reply: bsonproto.Success(), Rules: *q.Rules}, nil
}

func (g *GCM) listQueues(_ context.Context, caller *auth.Caller, _ bsonproto.Header) (any, error) {
	v := g.view()
	reply := bsonproto.QueuesReply{Reply: bsonproto.Success()}
	for _, q := range queuesByName(v.State) {
		if caller.May(auth.AnyRight, q.Name) {
			reply.Queues = append(reply.Queues, v.Describe(q))
		}
	}
	return reply, nil
}

func (g *GCM) listHosts(context.Context, bsonproto.Header) (any, error) {
	return bsonproto.HostsReply{Reply: bsonproto.Success(), Hosts: g.view().Hosts()}, nil
}

func queuesByName(s *cluster.State) []*cluster.Queue {
	return slices.SortedFunc(maps.Values(s.Queues), func(a, b *cluster.Queue) int { return cmp.Compare(a.Name, b.Name) })
}
