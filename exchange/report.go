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
	// reportSpacing, per client, keeps a storm of connections from becoming one of reports.
	reportSpacing    = 20 * time.Microsecond
	minReportSpacing = 5 * time.Millisecond
)

// meter turns the router's totals into rates.
type meter struct {
	sampledAt        time.Time
	total, perSecond bsonproto.Traffic
}

// report samples the traffic every second, and reports what has changed, until ctx ends.
func (x *Exchange) report(ctx context.Context) {
	start := time.Now()
	m := meter{sampledAt: start}
	var last cluster.Report
	var lastAt time.Time
	var full string
	beat := time.NewTimer(clock.UntilTick(0))
	defer beat.Stop()
	for asked := true; ; {
		report := x.router.describe(&m)
		report.Queue, report.Epoch, report.Open = x.config.QueueID, x.config.Epoch, x.opened.reached()
		report.Stats.ID = x.config.ID
		if x.speaksFor(&report) && (asked || time.Since(lastAt) > cluster.ReportInterval || !reflect.DeepEqual(report, last)) {
			last, lastAt = report, time.Now()
			report.Age = time.Since(start)
			x.config.Report(report)
		}
		if asked {
			time.Sleep(max(minReportSpacing, reportSpacing*time.Duration(len(report.Stats.BusiestPublishers)+report.Stats.Subscribers)))
		}
		select {
		case <-x.news:
			asked = true
		case <-beat.C:
			asked = false
			x.router.tick(&m, time.Now())
			if x.store != nil && x.store.Full() != full {
				full = x.store.Full()
				x.config.Replica.Changed()
			}
			beat.Reset(clock.UntilTick(0))
		case <-ctx.Done():
			return
		}
	}
}

// speaksFor adds what a durable Exchange stores, and reports false for a replica that does not lead.
func (x *Exchange) speaksFor(report *cluster.Report) bool {
	if x.store == nil {
		return true
	}
	report.Member = int64(x.config.Replica.Member)
	report.Stats.StoredMessages, report.Stats.StoredBytes = x.store.Retained()
	report.Stats.Groups = x.store.GroupStats()
	_, leads := x.store.Term()
	return leads
}

// tick is the router's work once a second.
func (r *router) tick(m *meter, now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.settleAll()
	r.forgetAbsentSenders(now)
	elapsed := now.Sub(m.sampledAt)
	if elapsed < cluster.SampleInterval/2 {
		return // too short to say much; the next sample covers it
	}
	rate := func(now, before int64) int64 { return int64(math.Round(float64(now-before) / elapsed.Seconds())) }
	for p := range r.publishers {
		p.perSecond = tally{rate(p.sent.messages, p.sampled.messages), rate(p.sent.bytes, p.sampled.bytes)}
		p.sampled = p.sent
	}
	m.perSecond = bsonproto.Traffic{
		MessagesIn:  rate(r.total.MessagesIn, m.total.MessagesIn),
		BytesIn:     rate(r.total.BytesIn, m.total.BytesIn),
		MessagesOut: rate(r.total.MessagesOut, m.total.MessagesOut),
		BytesOut:    rate(r.total.BytesOut, m.total.BytesOut),
		Dropped:     rate(r.total.Dropped, m.total.Dropped),
	}
	m.sampledAt, m.total = now, r.total
}

func (r *router) describe(m *meter) cluster.Report {
	report := r.list()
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

// list is the part of a report that needs the lock.
func (r *router) list() (report cluster.Report) {
	r.mu.Lock()
	defer r.mu.Unlock()
	stats := &report.Stats
	stats.Total, stats.Subscribers = r.total, len(r.subscribers)
	for p := range r.publishers {
		if !p.leaving {
			stats.BusiestPublishers = append(stats.BusiestPublishers, bsonproto.PublisherStats{
				ID: p.name, Plain: p.plain, MessagesPerSecond: p.perSecond.messages, BytesPerSecond: p.perSecond.bytes,
			})
		}
	}
	for s := range r.subscribers {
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
