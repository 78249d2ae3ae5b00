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

// dispatch hands a client's connection to the component that its Hello names, if the client has the right to use
// that component's queue.
func (h *Host) dispatch(ctx context.Context, conn *zmtp.Conn, hello wire.Hello) error {
	key := componentKey{queue: hello.Queue}
	var serve func(*component) error
	switch hello.Service {
	case wire.Publish, wire.Subscribe, wire.Work, wire.Results, wire.Dead, wire.Measure:
		key.epoch, serve = hello.Epoch, func(c *component) error { return h.serveExchange(c, conn, hello) }
	case wire.MonitorPublisher, wire.MonitorSubscriber:
		serve = func(c *component) error { return c.monitor.Serve(conn, hello) }
	case wire.KPIs:
		serve = func(c *component) error { return c.stats.Serve(conn, hello) }
	default:
		return wire.Refuse(conn, bsonproto.ReasonInvalid, "unknown service %.32q", hello.Service)
	}
	c := h.awaitComponent(ctx, key)
	if c == nil {
		return h.refuseAbsent(conn)
	}
	if err := hostport.Authorize(conn, hello, c.queue); err != nil {
		return err
	}
	return serve(c)
}

func (h *Host) serveExchange(c *component, conn *zmtp.Conn, hello wire.Hello) error {
	if err := c.failure(); err != nil {
		return wire.Refuse(conn, bsonproto.ReasonUnavailable, "the replica on %s has stopped: %v; %s", h.name, err, damageRemedy)
	}
	if c.exchange == nil {
		return h.refuseAbsent(conn)
	}
	return c.exchange.Serve(conn, hello)
}

func (h *Host) refuseAbsent(c *zmtp.Conn) error {
	return wire.Refuse(c, bsonproto.ReasonUnavailable, "that part of the queue does not run on %s", h.name)
}

// awaitComponent returns nil if the component has not started within componentWait.
func (h *Host) awaitComponent(ctx context.Context, key componentKey) *component {
	ctx, cancel := context.WithTimeout(ctx, componentWait)
	defer cancel()
	h.mu.Lock()
	defer h.mu.Unlock()
	_ = h.changed.Until(ctx, &h.mu, func() bool { return h.components[key] != nil }) // The result below shows a timeout.
	return h.components[key]
}

// sendReport passes an Exchange's report, with this host's load, to the host of its queue's Monitor.
func (h *Host) sendReport(host string, report cluster.Report) {
	report.Load = *h.load.Load()
	if host == h.name {
		h.handleReport(report)
	} else {
		h.config.Mesh.Send(host, hostport.Report, bsonproto.Marshal(report))
	}
}

func (h *Host) handleReport(report cluster.Report) {
	if c := h.find(componentKey{queue: report.Queue}); c != nil {
		c.stats.Report(report)
		c.monitor.Report(report)
	}
}

// sendOpen passes a Monitor's order to end a warm-up to the host of that Exchange.
func (h *Host) sendOpen(host string, order cluster.OpenOrder) {
	if host == h.name {
		h.handleOpen(order)
	} else {
		h.config.Mesh.Send(host, hostport.Open, bsonproto.Marshal(order))
	}
}

func (h *Host) handleOpen(order cluster.OpenOrder) {
	if c := h.find(componentKey{order.Queue, order.Epoch}); c != nil {
		c.endWarmUp()
	}
}

// decoding returns a handler of messages from other hosts that decodes each and passes it to handle.
func decoding[T any](handle func(T)) func([]byte) error {
	return func(body []byte) error {
		var doc T
		if err := bsonproto.Unmarshal(body, &doc); err != nil {
			return err
		}
		handle(doc)
		return nil
	}
}
