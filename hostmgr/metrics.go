package hostmgr

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/roq-go/roq/exchange"
	"github.com/roq-go/roq/internal/metric"
	"github.com/roq-go/roq/internal/protocol/cluster"
)

// queueCounters is one queue's Exchanges on this host, added up.
type queueCounters struct {
	exchange.Counters
	exchanges int
	isKeyed   bool
}

// addTotals adds the counters that must outlive an Exchange, so that the queue's counters never go down.
func (q *queueCounters) addTotals(c exchange.Counters) {
	q.Traffic = q.Plus(c.Traffic)
	q.Malformed += c.Malformed
	q.Paced += c.Paced
	q.Duplicates += c.Duplicates
}

func (q *queueCounters) addRunning(c exchange.Counters) {
	q.addTotals(c)
	q.PendingBytes += c.PendingBytes
	q.Publishers += c.Publishers
	q.Subscribers += c.Subscribers
	q.StoredBytes += c.StoredBytes
	q.Groups = cluster.AddGroups(q.Groups, c.Groups)
	q.Named = cluster.AddNamed(q.Named, c.Named)
	q.DelayedMessages += c.DelayedMessages
	q.ExpiredMessages += c.ExpiredMessages
	q.RememberedIDs += c.RememberedIDs
	q.LastValues += c.LastValues
	q.exchanges++
}

func (h *Host) countQueues() map[string]queueCounters {
	h.mu.Lock()
	defer h.mu.Unlock()
	byName := map[string]queueCounters{}
	for _, q := range h.queues {
		sum := q.ended
		for _, c := range q.components {
			if c.exchange != nil {
				sum.addRunning(c.exchange.Status().Counters)
				sum.isKeyed = h.state.Queues.Get(c.queue) != nil && h.state.Queues.Get(c.queue).Keyed != nil
				byName[c.queue] = sum
			}
		}
	}
	return byName
}

// Metrics returns the collector of the host's metrics.
func (h *Host) Metrics() prometheus.Collector {
	return metric.Collector(func(sink metric.Sink) {
		for name, c := range h.countQueues() {
			counter := func(metric, help string, n int64) { sink.Counter(metric, help, float64(n), "queue", name) }
			gauge := func(metric, help string, n int64) { sink.Gauge(metric, help, float64(n), "queue", name) }
			counter("roq_messages_in_total", "Messages taken from publishers.", c.MessagesIn)
			counter("roq_bytes_in_total", "Payload bytes taken from publishers.", c.BytesIn)
			counter("roq_messages_out_total", "Messages sent, once per subscriber.", c.MessagesOut)
			counter("roq_bytes_out_total", "Payload bytes sent, once per subscriber.", c.BytesOut)
			counter("roq_messages_dropped_total", "Messages that a slow subscriber did not get.", c.Dropped)
			counter("roq_messages_malformed_total", "Messages from plain sockets that were discarded.", c.Malformed)
			sink.Counter("roq_paced_seconds_total", "Time that publishers were held back, summed over them.", c.Paced.Seconds(), "queue", name)
			gauge("roq_stored_bytes", "Bytes that the queue's replicas here retain.", c.StoredBytes)
			gauge("roq_pending_bytes", "Bytes that wait for subscribers.", c.PendingBytes)
			gauge("roq_publishers", "Publishers connected to the queue's Exchanges here.", int64(c.Publishers))
			gauge("roq_subscribers", "Subscriber connections to the queue's Exchanges here.", int64(c.Subscribers))
			gauge("roq_exchanges", "The queue's Exchanges on this host.", int64(c.exchanges))
			// These two are stored, and so move with an Exchange's leadership. That makes neither a counter.
			gauge("roq_delayed_messages", "Messages that are not due yet, at the Exchanges that are led from here.", c.DelayedMessages)
			gauge("roq_expired_messages", "Messages that were skipped because their TTL had passed, at the Exchanges that are led from here.", c.ExpiredMessages)
			if c.isKeyed {
				counter("roq_duplicates_total", "Messages that were not stored because an earlier one had their key and ID.", c.Duplicates)
				gauge("roq_remembered_ids", "IDs within the dedupe window, at the Exchanges that are led from here.", c.RememberedIDs)
				gauge("roq_last_values", "Keys that have a last value, at the Exchanges that are led from here.", c.LastValues)
			}
			for _, s := range c.Named {
				sink.Gauge("roq_subscriber_lag_messages", "Stored messages after a named subscriber's position, at the Exchanges that are led from here.",
					float64(s.Lag), "queue", name, "subscriber", s.Name)
				sink.Gauge("roq_subscriber_attached", "1 while a program reads under the name, at an Exchange that is led from here.",
					map[bool]float64{true: 1}[s.Attached], "queue", name, "subscriber", s.Name)
			}
			for _, g := range c.Groups {
				for state, n := range map[string]int64{"waiting": g.Waiting, "in_flight": g.InFlight, "dead": g.Dead} {
					sink.Gauge("roq_group_jobs", "A group's jobs at the Exchanges that are led from here.", float64(n),
						"queue", name, "group", g.Name, "state", state)
				}
				sink.Gauge("roq_group_oldest_job_seconds", "The age of a group's oldest job that is neither done nor dead.",
					float64(g.OldestMillis)/1000, "queue", name, "group", g.Name)
				if c.isKeyed {
					sink.Gauge("roq_group_held_keys", "Keys of an ordered group whose jobs wait behind one that has failed.",
						float64(g.HeldKeys), "queue", name, "group", g.Name)
				}
			}
		}
	})
}
