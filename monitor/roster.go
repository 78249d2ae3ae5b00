package monitor

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/monitor/internal/balance"
)

const (
	// arrivalTimeout is how long a plain publisher counts where it was sent, before it is seen there.
	arrivalTimeout = 5 * time.Second
	// deafFor is how long a plain publisher that ignored a move is left alone.
	deafFor = time.Minute
	// maxPlacements bounds the plain publishers that are remembered while they are not seen.
	maxPlacements = 1 << 16
)

// roster is who is where: what the Exchanges report, corrected by the orders that are still on
// their way. It does no I/O and reads no clock.
type roster struct {
	queue      bsonproto.Queue
	reports    map[int64]cluster.Report // by epoch
	placements map[string]placement     // by publisher
	deaf       map[string]time.Time     // plain publishers that ignored a move, and when
	// loads is derived from the above, and nil when that has changed.
	loads []*balance.Exchange
}

// placement is where a publisher was told to be. A Go publisher's lasts as long as its session.
type placement struct {
	epoch int64
	plain bool
	at    time.Time
	// moved is true if it was told to leave another Exchange for this one.
	moved bool
}

func newRoster(queue bsonproto.Queue) *roster {
	return &roster{queue: queue, reports: map[int64]cluster.Report{}, placements: map[string]placement{}, deaf: map[string]time.Time{}}
}

func (r *roster) exchange(epoch int64) (bsonproto.Exchange, bool) {
	i := slices.IndexFunc(r.queue.Exchanges, func(x bsonproto.Exchange) bool { return x.Epoch == epoch })
	if i < 0 {
		return bsonproto.Exchange{}, false
	}
	return r.queue.Exchanges[i], true
}

func (r *roster) has(epoch int64) bool {
	_, ok := r.exchange(epoch)
	return ok
}

func (r *roster) update(queue bsonproto.Queue) {
	r.queue, r.loads = queue, nil
	maps.DeleteFunc(r.reports, func(epoch int64, _ cluster.Report) bool { return !r.has(epoch) })
	maps.DeleteFunc(r.placements, func(_ string, p placement) bool { return !r.has(p.epoch) })
}

func (r *roster) record(report cluster.Report) {
	if !r.has(report.Epoch) {
		return
	}
	r.reports[report.Epoch], r.loads = report, nil
	// Once a plain publisher is seen where it was sent, and only there, the reports speak for it.
	arrived := map[string]bool{}
	for epoch, report := range r.reports {
		for _, seen := range report.Stats.BusiestPublishers {
			if p := r.placements[seen.ID]; p.plain {
				soFar, met := arrived[seen.ID]
				arrived[seen.ID] = p.epoch == epoch && (soFar || !met)
			}
		}
	}
	maps.DeleteFunc(r.placements, func(id string, _ placement) bool { return arrived[id] })
}

// expire forgets plain publishers that never arrived. One that has connected and sent nothing has no
// name at its Exchange, so each nameless connection keeps one placement alive.
func (r *roster) expire(now time.Time) {
	nameless := r.nameless()
	for id, p := range r.placements {
		if p.plain && now.Sub(p.at) > arrivalTimeout {
			if nameless[p.epoch]--; nameless[p.epoch] < 0 {
				r.forget(id)
				if p.moved {
					r.deaf[id] = now
				}
			}
		}
	}
	maps.DeleteFunc(r.deaf, func(_ string, since time.Time) bool { return now.Sub(since) > deafFor })
	r.loads = nil
}

func (r *roster) nameless() map[int64]int {
	counts := map[int64]int{}
	for epoch, report := range r.reports {
		for _, p := range report.Stats.BusiestPublishers {
			if p.ID == "" {
				counts[epoch]++
			}
		}
	}
	return counts
}

func (r *roster) isPlaced(id string) bool {
	_, ok := r.placements[id]
	return ok
}

func (r *roster) place(id string, p placement) {
	r.placements[id], r.loads = p, nil
}

func (r *roster) forget(id string) {
	delete(r.placements, id)
	r.loads = nil
}

// assign places a publisher on the least loaded Exchange, if one is open.
func (r *roster) assign(id string, plain bool, now time.Time) (bsonproto.Exchange, bool) {
	if r.isPlaced(id) {
		r.forget(id)
	}
	best := balance.LeastLoaded(r.currentLoads(now))
	if best == nil {
		return bsonproto.Exchange{}, false
	}
	if !plain || len(r.placements) < maxPlacements {
		r.placements[id] = placement{epoch: best.Epoch, plain: plain, at: now}
		best.Add(balance.Publisher{ID: id}) // far cheaper than deriving the loads again
	}
	return r.exchange(best.Epoch)
}

func (r *roster) currentLoads(now time.Time) []*balance.Exchange {
	if r.loads != nil {
		return r.loads
	}
	byEpoch := map[int64]*balance.Exchange{}
	for _, x := range r.queue.Exchanges {
		load := r.reports[x.Epoch].Load
		byEpoch[x.Epoch] = &balance.Exchange{
			Epoch: x.Epoch, Open: r.isOpen(x), Retiring: isLeaving(x),
			ID: x.ID, Host: x.Host, CPU: load.CPUPercent, RAM: load.RAMPercent,
		}
		r.loads = append(r.loads, byEpoch[x.Epoch])
	}
	unseen := map[int64]int{} // plain publishers that may be among an Exchange's nameless ones
	for _, p := range r.placements {
		if p.plain {
			unseen[p.epoch]++
		}
	}
	rates := map[string]float64{}
	for _, x := range r.loads {
		for _, p := range r.reports[x.Epoch].Stats.BusiestPublishers {
			switch rate := float64(p.BytesPerSecond); {
			case p.ID == "" && unseen[x.Epoch] > 0:
				unseen[x.Epoch]--
				x.Rate += rate
			case r.isPlaced(p.ID):
				rates[p.ID] += rate
			default: // a Go publisher here has no session, and so cannot be told anything
				x.Add(balance.Publisher{ID: p.ID, Rate: rate, Pinned: !p.Plain || !r.heedsNotices(p.ID)})
			}
		}
	}
	for id, p := range r.placements {
		byEpoch[p.epoch].Add(balance.Publisher{
			ID: id, Rate: rates[id], Pinned: p.plain && (!r.heedsNotices(id) || p.moved && now.Sub(p.at) < arrivalTimeout),
		})
	}
	return r.loads
}

// heedsNotices is false for an ID that would make a notice malformed, or that has ignored one.
func (r *roster) heedsNotices(id string) bool {
	_, deaf := r.deaf[id]
	return id != "" && !deaf && !strings.Contains(id, ",")
}

// readyToEvacuate is true if an Exchange retires, and no other, such as its replacement, is about to open.
func (r *roster) readyToEvacuate() bool {
	retiring, warming := false, false
	for _, x := range r.queue.Exchanges {
		report, reported := r.reports[x.Epoch]
		retiring = retiring || isLeaving(x)
		warming = warming || x.State == bsonproto.ExchangeRunning && reported && !report.Open
	}
	return retiring && !warming
}

func isLeaving(x bsonproto.Exchange) bool {
	return x.State == bsonproto.ExchangeRetiring || x.State == bsonproto.ExchangeSealed
}

// unsealedLoads leaves out the sealed Exchanges, which may stay for days and must not block scaling.
func (r *roster) unsealedLoads(now time.Time) []*balance.Exchange {
	return slices.DeleteFunc(slices.Clone(r.currentLoads(now)), func(x *balance.Exchange) bool {
		return x.Retiring && r.queue.Storage != nil
	})
}

func (r *roster) isOpen(x bsonproto.Exchange) bool {
	return x.State == bsonproto.ExchangeRunning && r.reports[x.Epoch].Open
}

// readyToOpen returns the warming Exchanges that have as many subscribers, of each kind, as the
// queue is known to have. Without an open Exchange to compare with, nobody knows how many that is.
func (r *roster) readyToOpen(goSessions int) []bsonproto.Exchange {
	wantGo, wantPlain, known := goSessions, 0, false
	for _, report := range r.reports {
		if report.Open {
			known = true
			wantGo = max(wantGo, report.Stats.Subscribers-report.PlainSubscribers)
			wantPlain = max(wantPlain, report.PlainSubscribers)
		}
	}
	var ready []bsonproto.Exchange
	for _, x := range r.queue.Exchanges {
		report, reported := r.reports[x.Epoch]
		if known && reported && !report.Open &&
			report.PlainSubscribers >= wantPlain && report.Stats.Subscribers-report.PlainSubscribers >= wantGo {
			ready = append(ready, x)
		}
	}
	return ready
}
