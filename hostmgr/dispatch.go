package hostmgr

import (
	"context"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/server/hostport"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// componentWait is how long a connection waits for its component to start. A client may learn of a new one before
// this host does.
const componentWait = 250 * time.Millisecond

// routeClient hands a client's connection to the component that its Hello names, if the client has the right to use
// that component's queue. A component is an Exchange, or with epoch 0 a queue's Monitor and Statistics Monitor.
func (h *Host) routeClient(ctx context.Context, conn *zmtp.Conn, hello wire.Hello) error {
	key := componentKey{queue: hello.Queue}
	switch hello.Service {
	case wire.Publish, wire.Subscribe, wire.Work, wire.Results, wire.Dead, wire.Name, wire.Last, wire.Measure, wire.Export, wire.Handover,
		wire.Unfinished:
		key.epoch = hello.Epoch
	case wire.MonitorPublisher, wire.MonitorSubscriber, wire.KPIs:
	case wire.Import, wire.Claim:
		return h.serveImport(ctx, conn, hello)
	default:
		return wire.Refuse(conn, bsonproto.ReasonInvalid, "unknown service %.32q", hello.Service)
	}
	if c := h.awaitComponent(ctx, key); c != nil {
		switch err := hostport.Authorize(conn, hello, c.queue); {
		case err != nil:
			return err
		case hello.Service == wire.KPIs:
			return c.stats.Serve(conn, hello)
		case hello.Service == wire.MonitorPublisher, hello.Service == wire.MonitorSubscriber:
			return c.monitor.Serve(conn, hello)
		case c.failure() != nil:
			return wire.Refuse(conn, bsonproto.ReasonUnavailable, "the replica on %s has stopped: %v; %s", h.name, c.failure(), damageRemedy)
		case c.exchange != nil:
			return c.exchange.Serve(conn, hello)
		}
	}
	return wire.Refuse(conn, bsonproto.ReasonUnavailable, "that part of the queue does not run on %s", h.name)
}

// awaitComponent returns nil if the component has not started within componentWait.
func (h *Host) awaitComponent(ctx context.Context, key componentKey) *component {
	ctx, cancel := context.WithTimeout(ctx, componentWait)
	defer cancel()
	h.mu.Lock()
	defer h.mu.Unlock()
	_ = h.changed.Until(ctx, &h.mu, func() bool { return h.find(key) != nil }) // The result below shows a timeout.
	return h.find(key)
}

func (h *Host) handleReport(report cluster.Report) {
	if c := h.find(componentKey{queue: report.Queue}); c != nil {
		c.stats.Report(report)
		c.monitor.Report(report)
	}
}

func (h *Host) handleEndWarmUp(order cluster.OpenOrder) {
	if c := h.find(componentKey{order.Queue, order.Epoch}); c != nil {
		c.endWarmUp()
	}
}
