package daemon

import (
	"errors"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/roq-go/roq/internal/front/web"
	"github.com/roq-go/roq/internal/metric"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/version"
)

// bindHTTP makes the HTTP port the part that stops last, so that probes answer through a drain.
func (n *Node) bindHTTP(gcms string) error {
	o, registry := n.options, prometheus.NewRegistry()
	registry.MustRegister(append(n.collectors, metric.Collector(n.collect), metric.Collector(n.collectMemory),
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))...)
	server, err := web.New(web.Config{
		Network: n.env.Network, Addr: address.Join(o.Listen, o.HTTPPort), Names: append(strings.Split(o.HTTPHosts, ","), o.advertised()),
		GCMs: gcms, Gate: n.server.Gate(), Memory: n.server.Memory(), Metrics: registry, Ready: n.ready, Pprof: o.Pprof, Log: n.log,
	})
	if err == nil {
		n.parts = append([]part{server.Run}, n.parts...)
	}
	return err
}

func (n *Node) ready() error {
	if n.stopping.Load() {
		return errors.New("shutting down")
	}
	var errs []error
	for _, check := range n.checks {
		errs = append(errs, check())
	}
	return errors.Join(errs...)
}

func (n *Node) collect(sink metric.Sink) {
	ready := 0.0
	if n.ready() == nil {
		ready = 1
	}
	sink.Gauge("roq_ready", "1 when /readyz is 200.", ready)
	sink.Gauge("roq_build_info", "Always 1.", 1, "version", version.String())
	if gate := n.server.Gate(); gate != nil {
		sink.Gauge("roq_certificate_expiry_timestamp_seconds", "When this host's certificate ends, in Unix time.", float64(gate.Expiry().Unix()))
	}
	counts := n.server.Counts()
	sink.Gauge("roq_connections", "Open connections on all ZeroMQ ports.", float64(counts.Open))
	sink.Gauge("roq_buffered_bytes", "Bytes that wait for all peers, against --max-pending-total.", float64(n.server.Pending()))
	sink.Gauge("roq_connections_limit", "The soft connection limit.", float64(n.server.Limits().Connections))
	for reason, count := range map[string]int64{
		"busy": counts.Busy, "limit": counts.OverLimit, "protocol": counts.Faulty, "security": counts.Refused,
	} {
		sink.Counter("roq_connections_refused_total", "Connections that were turned away or closed, by reason.", float64(count), "reason", reason)
	}
}
