package exchange

import (
	"cmp"
	"context"
	"maps"
	"math"
	"reflect"
	"slices"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/notify"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/keyspace"
	"github.com/roq-go/roq/internal/storage/replica"
)

const (
	// reportSpacing is the pause after a report, for each client. It keeps a storm of connections from
	// causing a storm of reports.
	reportSpacing    = 20 * time.Microsecond
	minReportSpacing = 5 * time.Millisecond
)

// report samples the traffic every second, and reports what has changed, until ctx ends. Of a durable
// Exchange's replicas, only the leader reports. An idle Exchange samples only when a report is due.
func (x *Exchange) report(ctx context.Context) {
	start := time.Now()
	var last cluster.Report
	var lastAt time.Time
	tick := time.NewTimer(clock.UntilTick(0))
	defer tick.Stop()
	for asked := true; ; {
		report, status := x.clients.describe(), x.backend.status()
		report.Queue, report.Epoch, report.Open = x.config.QueueID, x.config.Epoch, x.opened.reached()
		report.Member, report.Stats.ID, report.Stats.Groups = int64(status.member), x.config.ID, status.Groups
		report.Stats.StoredMessages, report.Stats.StoredBytes = status.storedMessages, status.StoredBytes
		report.Stats.DelayedMessages, report.Stats.ExpiredMessages, report.Stats.Named = status.DelayedMessages, status.ExpiredMessages, status.Named
		report.Stats.RememberedIDs, report.Stats.Duplicates, report.Stats.LastValues = status.RememberedIDs, status.Duplicates, status.LastValues
		report.Stats.Keys = status.keyLoad
		hasChanged := asked || !reflect.DeepEqual(&report, &last)
		last = report
		if !status.follows && (hasChanged || time.Since(lastAt) > cluster.ReportInterval-cluster.SampleInterval/2) {
			lastAt = time.Now()
			report.Age = time.Since(start)
			x.config.Report(report)
		}
		if asked {
			time.Sleep(max(minReportSpacing, reportSpacing*time.Duration(len(report.Stats.BusiestPublishers)+report.Stats.Subscribers)))
		}
		var visited notify.Signal // This stays nil unless the Exchange is idle.
		if !hasChanged && x.isIdle(&report.Stats) {
			visited = x.visited
			tick.Reset(clock.UntilTick(0) + cluster.ReportInterval - cluster.SampleInterval)
		}
		select {
		case <-x.reportNow:
			asked = true
		case <-visited:
			asked = true
		case <-tick.C:
			asked = false
			x.clients.sampleRates(time.Now())
			x.backend.tick(time.Now())
			tick.Reset(clock.UntilTick(0))
		case <-ctx.Done():
			return
		}
		if visited != nil && asked {
			x.clients.beginSample(time.Now())
			tick.Reset(clock.UntilTick(0))
		}
	}
}

// isIdle reports whether an Exchange with these figures has no client, and nothing that changes from second to second.
// The load of keys is sampled all the time, since decisions rest on its last few seconds.
func (x *Exchange) isIdle(stats *bsonproto.ExchangeStats) bool {
	x.clients.mu.Lock()
	defer x.clients.mu.Unlock()
	hasTraffic := stats.PerSecond != (bsonproto.Traffic{}) || x.clients.total != x.clients.sampled
	return x.visitors.Load() == 0 && stats.Publishers+stats.Subscribers == 0 && !hasTraffic && stats.DelayedMessages == 0 && stats.Keys == nil
}

// beginSample keeps the time in which the Exchange was idle out of the next rates.
func (c *clients) beginSample(now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sampledAt = now
}

// sampleRates works out the rates since the last sample, in total and for each publisher.
func (c *clients) sampleRates(now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	elapsed := now.Sub(c.sampledAt)
	if elapsed < cluster.SampleInterval/2 {
		return // So short a time says little. The next sample covers it.
	}
	rate := func(now, before int64) int64 { return int64(math.Round(float64(now-before) / elapsed.Seconds())) }
	for p := range c.publishers {
		p.perSecond = tally{rate(p.sent.messages, p.sampled.messages), rate(p.sent.bytes, p.sampled.bytes)}
		p.sampled = p.sent
	}
	c.perSecond = bsonproto.Traffic{
		MessagesIn:  rate(c.total.MessagesIn, c.sampled.MessagesIn),
		BytesIn:     rate(c.total.BytesIn, c.sampled.BytesIn),
		MessagesOut: rate(c.total.MessagesOut, c.sampled.MessagesOut),
		BytesOut:    rate(c.total.BytesOut, c.sampled.BytesOut),
		Dropped:     rate(c.total.Dropped, c.sampled.Dropped),
	}
	c.sampledAt, c.sampled = now, c.total
}

// describe returns the part of a report that is about the clients.
func (c *clients) describe() (report cluster.Report) {
	stats := &report.Stats
	c.mu.Lock()
	stats.Total, stats.PerSecond, stats.Subscribers = c.total, c.perSecond, len(c.subscribers)
	for p := range c.publishers {
		if !p.leaving {
			stats.BusiestPublishers = append(stats.BusiestPublishers, bsonproto.PublisherStats{
				ID: p.name, Plain: p.plain, MessagesPerSecond: p.perSecond.messages, BytesPerSecond: p.perSecond.bytes,
			})
		}
	}
	subscribers := slices.Collect(maps.Keys(c.subscribers))
	for _, s := range subscribers {
		stats.SlowestSubscribers = append(stats.SlowestSubscribers, bsonproto.SubscriberStats{ID: s.id, Plain: s.plain, Dropped: s.dropped})
		if s.plain {
			report.PlainSubscribers++
		}
	}
	c.mu.Unlock() // Publishers need not wait for the rest.

	for i, s := range subscribers {
		pending := s.conn.Pending()
		if s.unread != nil {
			pending += s.unread()
		}
		stats.SlowestSubscribers[i].PendingBytes = pending
		stats.PendingBytes += pending
	}
	stats.Publishers = len(stats.BusiestPublishers)
	slices.SortFunc(stats.BusiestPublishers, func(a, b bsonproto.PublisherStats) int {
		return cmp.Or(cmp.Compare(b.BytesPerSecond, a.BytesPerSecond), cmp.Compare(a.ID, b.ID))
	})
	slices.SortFunc(stats.SlowestSubscribers, func(a, b bsonproto.SubscriberStats) int {
		return cmp.Or(cmp.Compare(b.PendingBytes, a.PendingBytes), cmp.Compare(b.Dropped, a.Dropped), cmp.Compare(a.ID, b.ID))
	})
	stats.SlowestSubscribers = stats.SlowestSubscribers[:min(stats.Subscribers, cluster.MaxListed)]
	return report
}

// Status is how an Exchange is doing.
type Status struct {
	Counters
	// Replica is a durable Exchange's view of its Raft group.
	Replica replica.Status
	// End is a durable Exchange's last offset, once it has ended for good.
	End *int64
	// Positions are those of named subscribers that it had stored then.
	Positions []bsonproto.NamedSubscriber
	// Full says why a leader refuses messages, or is empty.
	Full string
	// Home says which keys an Exchange of a keyed queue has.
	Home keyspace.Home
	// StuckMove says why the attempts to move keys to it keep failing, or is empty.
	StuckMove string

	// These are for the reports of a durable Exchange.
	member         uint64
	follows        bool
	storedMessages int64
	keyLoad        *bsonproto.KeyLoad
}

// Counters are an Exchange's totals since its start, and its present load.
type Counters struct {
	bsonproto.Traffic
	// Malformed counts the messages from plain sockets that were discarded.
	Malformed int64
	// Paced is the time that publishers were held back, summed over them.
	Paced time.Duration
	// Duplicates counts the messages that were not stored because of their IDs.
	Duplicates int64

	PendingBytes, StoredBytes int64
	// The groups, the names and the counts of messages are not set on a durable Exchange's followers.
	Groups                           []bsonproto.GroupStats
	Named                            []bsonproto.NamedSubscriberStats
	DelayedMessages, ExpiredMessages int64
	RememberedIDs, LastValues        int64
	Publishers, Subscribers          int
}

// Status returns the figures as they are now.
func (x *Exchange) Status() Status {
	status := x.backend.status()
	status.Malformed, status.Paced = x.malformed.Load(), time.Duration(x.paced.Load())
	c := x.clients
	c.mu.Lock()
	defer c.mu.Unlock()
	status.Traffic, status.Publishers, status.Subscribers = c.total, len(c.publishers), len(c.subscribers)
	for s := range c.subscribers {
		status.PendingBytes += s.conn.Pending()
	}
	return status
}
