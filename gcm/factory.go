package gcm

import (
	"context"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/factory"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// This file has what only the original Java RoQ asks for. The handlers of its LogicalQFactory return frames.

func (g *GCM) factoryTable() map[bsonproto.Command]command {
	const logged, quiet = true, false
	return map[bsonproto.Command]command{
		factory.CmdList:   {"list queues", lookupPort, auth.Login, onCluster, quiet, reading, g.listForFactory},
		factory.CmdCreate: {"confirm queue", lookupPort, auth.Admin, onQueue, quiet, changing, g.confirmForFactory},
		factory.CmdRemove: {"remove queue", lookupPort, auth.Admin, onQueue, logged, changing, g.removeForFactory},
	}
}

// answerFactory logs every failure, since the reply has no room for a cause.
func (g *GCM) answerFactory(ctx context.Context, caller *auth.Caller, asked factory.Request) [][]byte {
	c, r := g.factoryCommands[asked.Cmd], request{caller: caller, cmd: asked.Cmd, queue: asked.Queue}
	var reply any
	err := asked.Err
	if err == nil {
		err = c.check(r)
	}
	if err == nil {
		reply, err = g.handle(ctx, c, r)
	}
	c.logged = c.logged || err != nil
	g.audit(c, r, err)
	if err != nil {
		return asked.Failure()
	}
	return reply.([][]byte)
}

func busyForFactory(_ zmtp.SocketType, request [][]byte) [][]byte {
	if asked := factory.Parse(factory.LookupPort, request); asked.Cmd != 0 {
		return asked.Failure()
	}
	return nil
}

// listForFactory shows no more than the admin port's lists would. It leaves out the hosts that are down,
// because the class would wait for ever for their replies.
func (g *GCM) listForFactory(_ context.Context, r request) (any, error) {
	s := g.current()
	listing := factory.Listing{Monitors: map[string]string{}, Homes: map[string]string{}}
	seesAllHosts, homes := r.caller.May(auth.Observe, auth.WholeCluster), map[string]bool{}
	for q := range s.Queues.All() {
		name := q.Name
		if !r.caller.May(auth.AnyRight, name) {
			continue
		}
		homes[q.Monitor.Host] = true
		listing.Homes[name] = address.Machine(s.HostName(q.Monitor.Host)) // The class needs only this to remove a queue.
		if monitor, err := plainMonitor(s, name); err == nil {
			listing.Monitors[name] = monitor
		}
	}
	for id, h := range s.Hosts {
		if !h.Lost && !h.Leaving && (seesAllHosts || homes[id]) {
			listing.Hosts = append(listing.Hosts, address.Machine(h.Name))
		}
	}
	return listing.Frames(), nil
}

// confirmForFactory has nothing to store, because the host has created the queue through a GCM.
func (g *GCM) confirmForFactory(_ context.Context, r request) (any, error) {
	_, err := state.Queue(g.current(), r.queue)
	return factory.Text(factory.Created), err
}

// removeForFactory may find the queue gone, because the class asks its host too.
func (g *GCM) removeForFactory(ctx context.Context, r request) (any, error) {
	_, err := g.removeQueue(ctx, bsonproto.QueueRequest{Queue: r.queue})
	if bsonproto.CodeOf(err) == bsonproto.CodeNoQueue {
		err = nil
	}
	return factory.Text(factory.OK), err
}

func describeCloud(context.Context, bsonproto.Header) (any, error) {
	return bsonproto.CloudReply{Reply: bsonproto.Success()}, nil
}
