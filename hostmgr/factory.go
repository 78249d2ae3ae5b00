package hostmgr

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/factory"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// This file answers the original Java RoQ's LogicalQFactory, which asks a host for changes that only a GCM can make.

// factoryTimeout is longer than a GCM takes to answer an admin command.
const factoryTimeout = 20 * time.Second

var errNoSession = bsonproto.Failf(bsonproto.ReasonUnavailable, "this host has no session with a GCM, so nothing was done")

func (h *Host) answerFactory(ctx context.Context, r factory.Request) ([][]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, factoryTimeout)
	defer cancel()
	state := h.currentState()
	if _, current := h.countHosts(); !current || state.Hosts[h.id] == nil {
		return nil, errNoSession
	}
	switch r.Cmd {
	case factory.CmdCreate:
		monitor, err := h.createQueue(ctx, r.Queue)
		return factory.Text(factory.Created + "," + monitor + "," + monitor), err
	case factory.CmdRemove:
		return factory.Text(factory.OK + ", "), h.removeQueue(ctx, state, r.Queue)
	case factory.CmdAddExchange:
		return factory.Text(factory.OK), h.askGCM(ctx, bsonproto.AddExchangeRequest{Cmd: bsonproto.CmdAddExchange, Queue: r.Queue, Host: h.name})
	default:
		count, most := countExchanges(state, h.id, h.config.FirstPlainPort, h.config.LastPlainPort)
		return factory.Text(factory.OK, strconv.Itoa(count), strconv.Itoa(most)), nil
	}
}

// createQueue returns the address of the new queue's Monitor, once this host's State has it.
func (h *Host) createQueue(ctx context.Context, name string) (monitor string, _ error) {
	if err := h.askGCM(ctx, bsonproto.CreateQueueRequest{Cmd: bsonproto.CmdCreateQueue, Queue: name, Host: h.name}); err != nil {
		return "", err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	err := h.changed.Until(ctx, &h.mu, func() bool { return h.state.Queues.Get(name) == nil || h.state.Queues.Get(name).Monitor.Ports != 0 })
	q := h.state.Queues.Get(name)
	switch {
	case err != nil:
		return "", bsonproto.Failf(bsonproto.ReasonPending, "the queue was created, but this host has not learned its ports: %v", err)
	case q == nil:
		return "", bsonproto.Failf(bsonproto.ReasonConflict, "another request removed the queue %s meanwhile", name)
	}
	return "tcp://" + h.state.PlainAddress(q.Monitor, cluster.KPIPort), nil
}

// removeQueue removes only the queue that had the name when the request arrived. The class asks the GCM too, and
// does not wait for this reply, so it may be creating another of that name by now.
func (h *Host) removeQueue(ctx context.Context, state *cluster.State, name string) error {
	q := state.Queues.Get(name)
	if q == nil {
		return nil
	}
	request := bsonproto.RemoveQueueIfRequest{Cmd: bsonproto.CmdRemoveQueueIf, Queue: name, QueueID: q.ID}
	if level.Of(state.Level) < level.OfCommand(request.Cmd) {
		request.Cmd = bsonproto.CmdRemoveQueue
	}
	if err := h.askGCM(ctx, request); bsonproto.CodeOf(err) != bsonproto.CodeNoQueue {
		return err
	}
	return nil
}

// askGCM gives an admin command to the first GCM that can take it. It asks only those that have registered this host,
// since another address may lead to another cluster.
func (h *Host) askGCM(ctx context.Context, request any) (err error) {
	h.mu.Lock()
	adminPorts := slices.Sorted(maps.Values(h.sessions))
	h.mu.Unlock()
	err = errNoSession
	for _, addr := range adminPorts {
		if err = h.askAdminPort(ctx, addr, request); bsonproto.ReasonOf(err) != bsonproto.ReasonUnavailable {
			break
		}
	}
	return err
}

func (h *Host) askAdminPort(ctx context.Context, addr string, request any) error {
	c, err := h.config.Server.Dialer().Dial(ctx, addr, zmtp.Dealer)
	if err != nil {
		return bsonproto.Failf(bsonproto.ReasonUnavailable, "cannot reach the GCM's admin port at %s: %v", addr, err)
	}
	defer c.Close()
	var reply bsonproto.Reply
	if err := ask(ctx, c, request, &reply); err != nil {
		return bsonproto.Failf(bsonproto.ReasonPending, "the GCM at %s did not answer, and may have made the change: %v", addr, err)
	}
	return reply.Err()
}

// countExchanges returns how many Exchanges of running queues a host has, and how many it would have if they took all
// its free plain ports.
func countExchanges(state *cluster.State, host string, firstPort, lastPort int) (count, most int) {
	free := (lastPort - firstPort + 1) / cluster.BlockSize
	for q := range state.Queues.All() {
		for _, p := range q.Exchanges {
			if q.Running && p.Host == host {
				count++
			}
		}
		for _, b := range q.Blocks {
			if b.Host == host {
				free--
			}
		}
	}
	if !state.Hosts[host].TakesWork() {
		return count, count
	}
	return count, count + max(free, 0)
}
