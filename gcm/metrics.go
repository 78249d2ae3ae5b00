package gcm

import (
	"maps"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/metric"
	"github.com/roq-go/roq/internal/protocol/keyspace"
	"github.com/roq-go/roq/internal/protocol/level"
)

func newAdminLatency() *prometheus.HistogramVec {
	return prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "roq_admin_request_duration_seconds", Help: "Time to answer an admin request, by its command's code.",
		Buckets: prometheus.ExponentialBuckets(0.001, 4, 8),
	}, []string{"command"})
}

// Metrics returns the collector of the GCM's figures.
func (g *GCM) Metrics() prometheus.Collector {
	return metric.Collector(func(sink metric.Sink) {
		g.adminLatency.Collect(sink)
		v, oneIf := g.view(), map[bool]float64{true: 1}
		sink.Gauge("roq_gcm_leader", "1 on the GCM that leads.", oneIf[g.status().leadership != 0])
		sink.Gauge("roq_gcm_majority", "1 while this GCM is in touch with a majority of the GCMs.", oneIf[!v.NoMajority])
		sink.Gauge("roq_cluster_level", "The level that every host has reached.", float64(level.Of(v.State.Level)))
		for _, q := range v.Healths() {
			sink.Gauge("roq_queue_health", "1 for each queue, under its present health.", 1, "queue", q.Name, "health", string(q.Health))
		}
		hosts := map[bsonproto.HostState]float64{
			bsonproto.HostUp: 0, bsonproto.HostUnreachable: 0, bsonproto.HostLost: 0,
			bsonproto.HostDraining: 0, bsonproto.HostDrained: 0, bsonproto.HostStopped: 0,
		}
		for _, h := range v.Hosts() {
			hosts[h.State]++
		}
		for state, n := range hosts {
			sink.Gauge("roq_hosts", "Hosts, by state.", n, "state", string(state))
		}
		queues := map[bool]float64{}
		for q := range v.State.Queues.All() {
			queues[q.Running]++
			for _, group := range q.Groups {
				sink.Gauge("roq_group_paused", "1 while a group is paused.", oneIf[group.Paused], "queue", q.Name, "group", group.Name)
			}
			if q.Keyed == nil {
				continue
			}
			for _, h := range q.Keys.Homes {
				sink.Gauge("roq_key_space_share", "An Exchange's part of a keyed queue's key space, from 0 to 1.",
					keyspace.Share(h.KeyRange), "queue", q.Name, "exchange", strconv.Itoa(h.Exchange))
			}
			sink.Gauge("roq_keys_moving", "1 while a split or a merge is under way.", oneIf[q.Keys.Move != nil], "queue", q.Name)
		}
		sink.Gauge("roq_queues", "Queues, by state.", queues[true], "state", "running")
		sink.Gauge("roq_queues", "Queues, by state.", queues[false], "state", "stopped")

		g.mu.Lock()
		counts := maps.Clone(g.eventCounts)
		g.mu.Unlock()
		const steps = "Exchanges added and retired."
		sink.Counter("roq_scaling_steps_total", steps, float64(counts[bsonproto.EventScaleOut]), "direction", "out")
		sink.Counter("roq_scaling_steps_total", steps, float64(counts[bsonproto.EventScaleIn]), "direction", "in")
		sink.Counter("roq_moves_total", "Publishers moved to another Exchange.", float64(counts[bsonproto.EventMove]))
		for _, kind := range []bsonproto.EventKind{bsonproto.EventSplit, bsonproto.EventMerge} {
			sink.Counter("roq_key_moves_total", "Splits and merges that keyed queues have begun.", float64(counts[kind]), "kind", string(kind))
		}
		sink.Counter("roq_failovers_total", "Monitors and Exchanges restarted elsewhere.", float64(counts[bsonproto.EventFailover]))
	})
}
