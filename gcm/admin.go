package gcm

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/cluster"
	"github.com/roq-go/roq/internal/zmtp"
)

// adminHandler is the table of the admin port's commands.
func (g *GCM) adminHandler(cmd bsonproto.Command) handler {
	switch cmd {
	case bsonproto.CmdRemoveQueue:
		return changing(g, g.removeQueue)
	case bsonproto.CmdStopQueue:
		return changing(g, g.stopQueue)
	case bsonproto.CmdCreateQueue:
		return changing(g, g.createQueue)
	case bsonproto.CmdAddExchange:
		return changing(g, g.addExchange)
	case bsonproto.CmdStartQueue:
		return changing(g, g.startQueue)
	case bsonproto.CmdSetRules, bsonproto.CmdReplaceRules:
		return changing(g, g.setRules)
	case bsonproto.CmdGetRules:
		return reading(g, g.getRules)
	case bsonproto.CmdQueue:
		return reading(g, g.describeQueue)
	case bsonproto.CmdListQueues:
		return reading(g, g.listQueues)
	case bsonproto.CmdListHosts:
		return reading(g, g.listHosts)
	case bsonproto.CmdStats:
		return reading(g, g.stats)
	case bsonproto.CmdRemoveExchange:
		return changing(g, g.removeExchange)
	case bsonproto.CmdClearRules:
		return changing(g, g.clearRules)
	case bsonproto.CmdDrainHost:
		return changing(g, g.drainHost)
	case bsonproto.CmdResumeHost:
		return changing(g, g.resumeHost)
	case bsonproto.CmdRemoveHost:
		return changing(g, g.removeHost)
	case bsonproto.CmdSetStorage:
		return changing(g, g.setStorage)
	case bsonproto.CmdCreateGroup, bsonproto.CmdRemoveGroup:
		return changing(g, g.editGroup)
	case bsonproto.CmdSetValue, bsonproto.CmdRemoveValue:
		return changing(g, g.editValue)
	case bsonproto.CmdListValues:
		return reading(g, g.listValues)
	case bsonproto.CmdEvents:
		return reading(g, g.events)
	case bsonproto.CmdListGCMs:
		return reading(g, g.listGCMs)
	case bsonproto.CmdAddGCM:
		return changing(g, g.addGCM)
	case bsonproto.CmdRemoveGCM:
		return changing(g, g.removeGCM)
	case bsonproto.CmdBackup:
		return reading(g, g.backUp)
	default:
		return nil
	}
}

func (g *GCM) serveAdmin(ctx context.Context, c *zmtp.Conn) error {
	for {
		r, err := c.ReceiveRequest(g.config.Server.Limits().Request, refusal)
		if err != nil {
			return err
		}
		if err := g.reply(ctx, r, g.answerAdmin); err != nil {
			return err
		}
	}
}

// answerAdmin returns the reply to any request on the admin port.
func (g *GCM) answerAdmin(ctx context.Context, body []byte) []byte {
	r, err := g.parse(body)
	if err != nil {
		return refusal(err)
	}
	switch handle := g.adminHandler(r.cmd); {
	case handle != nil:
		defer g.observe(r.cmd, time.Now())
		return encode(handle(ctx, r.document))
	case g.lookupHandler(r.cmd) != nil || r.cmd == bsonproto.CmdLookupText || r.cmd == cluster.CmdRegister:
		return refusal(invalid("command %d belongs on the lookup port: send it to port %d", r.cmd, g.config.LookupPort))
	default:
		return refusal(invalid("unknown command %d", r.cmd))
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

func (g *GCM) listQueues(context.Context, bsonproto.Header) (any, error) {
	s := g.current()
	reply := bsonproto.QueuesReply{Reply: bsonproto.Success()}
	for _, q := range queuesByName(s) {
		reply.Queues = append(reply.Queues, s.Describe(q))
	}
	return reply, nil
}

func (g *GCM) listHosts(context.Context, bsonproto.Header) (any, error) {
	return bsonproto.HostsReply{Reply: bsonproto.Success(), Hosts: g.view().Hosts()}, nil
}

func queuesByName(s *cluster.State) []*cluster.Queue {
	return slices.SortedFunc(maps.Values(s.Queues), func(a, b *cluster.Queue) int { return cmp.Compare(a.Name, b.Name) })
}
