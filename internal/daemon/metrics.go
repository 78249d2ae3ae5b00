package daemon

import (
	"github.com/roq-go/roq/internal/metric"
	"github.com/roq-go/roq/internal/version"
)

func (n *Node) collect(sink metric.Sink) {
	if g := n.gcm.running.Load(); g != nil {
		g.Metrics().Collect(sink)
	}
	ready := 0.0
	if n.Ready() == nil {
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

	budget := n.server.Memory()
	sink.Gauge("roq_memory_limit_bytes", "The limit of --max-memory.", float64(budget.Limit()))
	sink.Gauge("roq_memory_budget_bytes", "The part of --max-memory that all buffers share.", float64(budget.Shared()))
	for _, u := range budget.Usage() {
		sink.Gauge("roq_memory_used_bytes", "Bytes that buffers hold, by use.", float64(u.Bytes), "use", u.Name)
		sink.Gauge("roq_memory_waiting", "Buffers that wait for memory now, by use.", float64(u.Waiting), "use", u.Name)
		sink.Counter("roq_memory_waits_total", "Buffers that had to wait for memory, by use.", float64(u.Waits), "use", u.Name)
	}
	sink.Counter("roq_memory_evictions_total", "Peers that read nothing, and were disconnected to free memory.", float64(counts.Evicted))
}
