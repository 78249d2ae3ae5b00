package exchange

import (
	"cmp"
	"context"
	"math"
	"reflect"
	"slices"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/protocol/cluster"
)

const (
	// reportSpacing is the pause after a report, for each client. It keeps a storm of connections from
	// causing a storm of reports.
	reportSpacing    = 20 * time.Microsecond
	minReportSpacing = 5 * time.Millisecond
)

// meter turns the totals of the clients into rates.
type meter struct {
	sampledAt        time.Time
	total, perSecond bsonproto.Traffic
}

// report samples the traffic every second, and reports what has changed, until ctx ends. Of a durable
// Exchange's replicas, only the leader reports.
func (x *Exchange) report(ctx context.Context) {
	start := time.Now()
	m := meter{sampledAt: start}
	var last cluster.Report
	var lastAt time.Time
	tick := time.NewTimer(clock.UntilTick(0))
	defer tick.Stop()
	for asked := true; ; {
		report, status := x.clients.describe(&m), x.backend.status()
		report.Queue, report.Epoch, report.Open = x.config.QueueID, x.config.Epoch, x.opened.reached()
		report.Member, report.Stats.ID, report.Stats.Groups = int64(status.member), x.config.ID, status.Groups
		report.Stats.StoredMessages, report.Stats.StoredBytes = status.storedMessages, status.StoredBytes
		if !status.follows && (asked || time.Since(lastAt) > cluster.ReportInterval || !reflect.DeepEqual(report, last)) {
			last, lastAt = report, time.Now()
			report.Age = time.Since(start)
			x.config.Report(report)
		}
		if asked {
			time.Sleep(max(minReportSpacing, reportSpacing*time.Duration(len(report.Stats.BusiestPublishers)+report.Stats.Subscribers)))
		}
		select {
		case <-x.reportNow:
			asked = true
		case <-tick.C:
			asked = false
			x.clients.sampleRates(&m, time.Now())
			x.backend.tick(time.Now())
			tick.Reset(clock.UntilTick(0))
		case <-ctx.Done():
			return
		}
	}
}

// sampleRates works out the rates since the last sample, in m and in each publisher.
func (c *clients) sampleRates(m *meter, now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	elapsed := now.Sub(m.sampledAt)
	if elapsed < cluster.SampleInterval/2 {
		return // So short a time says little. The next sample covers it.
	}
	rate := func(now, before int64) int64 { return int64(math.Round(float64(now-before) / elapsed.Seconds())) }
	for p := range c.publishers {
		p.perSecond = tally{rate(p.sent.messages, p.sampled.messages), rate(p.sent.bytes, p.sampled.bytes)}
		p.sampled = p.sent
	}
	m.perSecond = bsonproto.Traffic{
		MessagesIn:  rate(c.total.MessagesIn, m.total.MessagesIn),
		BytesIn:     rate(c.total.BytesIn, m.total.BytesIn),
		MessagesOut: rate(c.total.MessagesOut, m.total.MessagesOut),
		BytesOut:    rate(c.total.BytesOut, m.total.BytesOut),
		Dropped:     rate(c.total.Dropped, m.total.Dropped),
	}
	m.sampledAt, m.total = now, c.total
}

// describe returns the part of a report that is about the clients.
func (c *clients) describe(m *meter) cluster.Report {
	report := c.list()
	stats := &report.Stats
	stats.PerSecond, stats.Publishers = m.perSecond, len(stats.BusiestPublishers)
	slices.SortFunc(stats.BusiestPublishers, func(a, b bsonproto.PublisherStats) int {
		return cmp.Or(cmp.Compare(b.BytesPerSecond, a.BytesPerSecond), cmp.Compare(a.ID, b.ID))
	})
	slices.SortFunc(stats.SlowestSubscribers, func(a, b bsonproto.SubscriberStats) int {
		return cmp.Or(cmp.Compare(b.PendingBytes, a.PendingBytes), cmp.Compare(b.Dropped, a.Dropped), cmp.Compare(a.ID, b.ID))
	})
	stats.SlowestSubscribers = stats.SlowestSubscribers[:min(stats.Subscribers, cluster.MaxListed)]
	return report
}

// list is the part of describe that needs the lock.
func (c *clients) list() (report cluster.Report) {
	c.mu.Lock()
	defer c.mu.Unlock()
	stats := &report.Stats
	stats.Total, stats.Subscribers = c.total, len(c.subscribers)
	for p := range c.publishers {
		if !p.leaving {
			stats.BusiestPublishers = append(stats.BusiestPublishers, bsonproto.PublisherStats{
				ID: p.name, Plain: p.plain, MessagesPerSecond: p.perSecond.messages, BytesPerSecond: p.perSecond.bytes,
			})
		}
	}
	for s := range c.subscribers {
		pending := s.conn.Pending()
		stats.PendingBytes += pending
		stats.SlowestSubscribers = append(stats.SlowestSubscribers,
			bsonproto.SubscriberStats{ID: s.id, Plain: s.plain, PendingBytes: pending, Dropped: s.dropped})
		if s.plain {
			report.PlainSubscribers++
		}
	}
	return report
}
