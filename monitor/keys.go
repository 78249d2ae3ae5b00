package monitor

import (
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/keyspace"
	"github.com/roq-go/roq/monitor/internal/balance"
)

// This file is the Monitor of a keyed queue. Its publishers route by key, so it assigns and moves none.

// minSampleSeconds is how long the load of a range must have been sampled before a decision rests on it.
const minSampleSeconds = 2

// decideKeys asks for a split or a merge, or withdraws the request.
func (m *machine) decideKeys(hosts int, now time.Time) {
	queue := &m.table.queue
	if queue.Rules == nil {
		m.keyMemory = balance.KeyMemory{}
		m.config.RequestScaling(nil)
		return
	}
	sample := m.table.sampleKeys()
	sample.At, sample.Limits = now.Sub(m.started), *limitsOf(queue.Rules, hosts)
	var d balance.KeyDecision
	d, m.keyMemory = balance.DecideKeys(m.keyMemory, sample)
	if d.AtMaximum != "" {
		m.recordAtMaximum(d.AtMaximum, sample.Limits.Max)
	}
	for _, hot := range d.HotKeys {
		m.config.Record(bsonproto.Event{Time: m.config.Clock.Now(), Kind: bsonproto.EventHotKey, Queue: queue.Name, Key: hot.Key, Text: hot.Text})
	}
	var request *cluster.ScaleRequest
	if d.Split || d.Retire != 0 || d.Shift != nil {
		request = &cluster.ScaleRequest{Queue: queue.Name, Revision: queue.Revision, Retire: d.Retire, Partner: d.Partner, Move: d.Shift, Reason: d.Reason}
	}
	m.config.RequestScaling(request)
}

func (t *table) sampleKeys() balance.KeySample {
	keys := *t.queue.Keys
	sample := balance.KeySample{Version: keys.Version, Unsettled: keys.Move != nil}
	byID := map[int]bsonproto.Exchange{}
	for _, x := range t.queue.Exchanges {
		byID[x.ID] = x
		isAtRest := x.State == bsonproto.ExchangeSealed || x.State == bsonproto.ExchangeRunning && keyspace.Involves(keys, x.ID)
		sample.Unsettled = sample.Unsettled || !isAtRest
	}
	for _, h := range keys.Homes {
		x := byID[h.Exchange]
		report := t.reports[x.Epoch]
		r := balance.Range{Keys: h.KeyRange, Exchange: balance.Exchange{ID: x.ID, Host: x.Host, CPU: report.Load.CPUPercent, RAM: report.Load.RAMPercent}}
		if load := report.Stats.Keys; load != nil && load.KeyRange == h.KeyRange && load.Seconds >= minSampleSeconds {
			r.Load, r.Hottest = load.Slices, load.Hottest
		} else {
			sample.Unsettled = true
		}
		sample.Ranges = append(sample.Ranges, r)
	}
	return sample
}
