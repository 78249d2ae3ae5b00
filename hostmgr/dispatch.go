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

// partWait is how long a client may be ahead of this host in knowing of a new part.
const partWait = 250 * time.Millisecond

// dispatch hands a client's connection to the part that its Hello names, if it has the right to that
// part's queue.
func (h *Host) dispatch(ctx context.Context, c *zmtp.Conn, hello wire.Hello) error {
	key := partKey{queue: hello.Queue}
	var serve func(*part) error
	switch hello.Service {
	case wire.Publish, wire.Subscribe, wire.Work, wire.Results, wire.Dead, wire.Measure:
		key.epoch, serve = hello.Epoch, func(p *part) error { return h.serveExchange(p, c, hello) }
	case wire.MonitorPublisher, wire.MonitorSubscriber:
		serve = func(p *part) error { return p.monitor.Serve(c, hello) }
	case wire.KPIs:
		serve = func(p *part) error { return p.stats.Serve(c, hello) }
	default:
		return wire.Refuse(c, bsonproto.ReasonInvalid, "unknown service %.32q", hello.Service)
	}
	p := h.await(ctx, key)
	if p == nil {
		return h.refuseAbsent(c)
	}
	if err := hostport.Authorize(c, hello, p.queue); err != nil {
		return err
	}
	return serve(p)
}

func (h *Host) serveExchange(p *part, c *zmtp.Conn, hello wire.Hello) error {
	if err := p.failure(); err != nil {
		return wire.Refuse(c, bsonproto.ReasonUnavailable, "the replica on %s has stopped: %v; %s", h.name, err, wayOut)
	}
	if p.exchange == nil {
		return h.refuseAbsent(c)
	}
	return p.exchange.Serve(c, hello)
}

func (h *Host) refuseAbsent(c *zmtp.Conn) error {
	return wire.Refuse(c, bsonproto.ReasonUnavailable, "that part of the queue does not run on %s", h.name)
}

func (h *Host) await(ctx context.Context, key partKey) *part {
	ctx, cancel := context.WithTimeout(ctx, partWait)
	defer cancel()
	h.mu.Lock()
	defer h.mu.Unlock()
	_ = h.changed.Until(ctx, &h.mu, func() bool { return h.parts[key] != nil }) // nil says that it timed out
	return h.parts[key]
}

func (h *Host) sendReport(host string, report cluster.Report) {
	if report.Load = h.status.currentLoad(); host == h.name {
		h.takeReport(report)
	} else {
		h.config.Mesh.Send(host, hostport.Report, bsonproto.Marshal(report))
	}
}

func (h *Host) takeReport(report cluster.Report) {
	if p := h.find(partKey{queue: report.Queue}); p != nil {
		p.stats.Report(report)
		p.monitor.Report(report)
	}
}

func (h *Host) sendOpen(host string, order cluster.OpenOrder) {
	if host == h.name {
		h.takeOpen(order)
	} else {
		h.config.Mesh.Send(host, hostport.Open, bsonproto.Marshal(order))
	}
}

func (h *Host) takeOpen(order cluster.OpenOrder) {
	if p := h.find(partKey{order.Queue, order.Epoch}); p != nil {
		p.endWarmUp()
	}
}

// decoding adapts take to messages from other hosts.
func decoding[T any](take func(T)) func([]byte) error {
	return func(body []byte) error {
		var doc T
		if err := bsonproto.Unmarshal(body, &doc); err != nil {
			return err
		}
		take(doc)
		return nil
	}
}
