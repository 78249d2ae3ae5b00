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
	// arrivalTimeout is how long a plain publisher counts toward the Exchange that it was sent to, before that
	// Exchange reports it.
	arrivalTimeout = 5 * time.Second
	// unresponsiveTimeout is how long a plain publisher that ignored a move is not moved again.
	unresponsiveTimeout = time.Minute
	// maxAssignments bounds the plain publishers that are remembered although no Exchange has reported them.
	maxAssignments = 1 << 16
)

// table says which publisher uses which Exchange: what the Exchanges report, corrected by the assignments that
// their reports do not show yet. It does no I/O and reads no clock.
type table struct {
	queue        bsonproto.Queue
	reports      map[int64]cluster.Report // by epoch
	assignments  map[string]assignment    // by publisher
	unresponsive map[string]time.Time     // plain publishers that ignored a move, and when
	// loads caches what currentLoads derives from the fields above. It is nil after they have changed.
	loads []*balance.Exchange
}

// assignment is the Exchange that a publisher was told to use. A Go publisher's lasts as long as its session.
type assignment struct {
	epoch int64
	plain bool
	at    time.Time
	// moved is true if the publisher was told to leave another Exchange for this one.
	moved bool
}

// exchange returns the Exchange with this epoch, or the zero value. Epochs start at 1.
func (t *table) exchange(epoch int64) bsonproto.Exchange {
	if i := slices.IndexFunc(t.queue.Exchanges, func(x bsonproto.Exchange) bool { return x.Epoch == epoch }); i >= 0 {
		return t.queue.Exchanges[i]
	}
	return bsonproto.Exchange{}
}

func (t *table) hasExchange(epoch int64) bool { return t.exchange(epoch).Epoch != 0 }

func (t *table) update(queue bsonproto.Queue) {
	t.queue, t.loads = queue, nil
	maps.DeleteFunc(t.reports, func(epoch int64, _ cluster.Report) bool { return !t.hasExchange(epoch) })
	maps.DeleteFunc(t.assignments, func(_ string, a assignment) bool { return !t.hasExchange(a.epoch) })
}

func (t *table) record(report cluster.Report) {
	if !t.hasExchange(report.Epoch) {
		return
	}
	t.reports[report.Epoch], t.loads = report, nil
	// A plain publisher needs no assignment once the Exchange that it was sent to reports it, and no other does.
	arrived := map[string]bool{}
	for epoch, report := range t.reports {
		for _, seen := range report.Stats.BusiestPublishers {
			if a := t.assignments[seen.ID]; a.plain {
				soFar, met := arrived[seen.ID]
				arrived[seen.ID] = a.epoch == epoch && (soFar || !met)
			}
		}
	}
	maps.DeleteFunc(t.assignments, func(id string, _ assignment) bool { return arrived[id] })
}

// expire forgets plain publishers that never arrived. A publisher that has connected but sent nothing has no ID in
// its Exchange's report, so each such connection keeps one assignment alive.
func (t *table) expire(now time.Time) {
	unnamed := map[int64]int{} // the publishers without an ID, by epoch
	for epoch, report := range t.reports {
		for _, p := range report.Stats.BusiestPublishers {
			if p.ID == "" {
				unnamed[epoch]++
			}
		}
	}
	for id, a := range t.assignments {
		if a.plain && now.Sub(a.at) > arrivalTimeout {
			unnamed[a.epoch]--
			if unnamed[a.epoch] < 0 {
				t.forget(id)
				if a.moved {
					t.unresponsive[id] = now
				}
			}
		}
	}
	maps.DeleteFunc(t.unresponsive, func(_ string, since time.Time) bool { return now.Sub(since) > unresponsiveTimeout })
	t.loads = nil
}

func (t *table) isAssigned(id string) bool { return t.assignments[id].epoch != 0 }

func (t *table) set(id string, a assignment) {
	t.assignments[id], t.loads = a, nil
}

func (t *table) forget(id string) {
	delete(t.assignments, id)
	t.loads = nil
}

// assign gives a publisher the least loaded Exchange, if one is open.
func (t *table) assign(id string, plain bool, now time.Time) (bsonproto.Exchange, bool) {
	if t.isAssigned(id) {
		t.forget(id)
	}
	best := balance.LeastLoaded(t.currentLoads(now))
	if best == nil {
		return bsonproto.Exchange{}, false
	}
	if !plain || len(t.assignments) < maxAssignments {
		t.assignments[id] = assignment{epoch: best.Epoch, plain: plain, at: now}
		best.Add(balance.Publisher{ID: id}) // This is far cheaper than deriving the loads again.
	}
	return t.exchange(best.Epoch), true
}

// currentLoads returns each Exchange with the publishers that it has, or is about to have.
func (t *table) currentLoads(now time.Time) []*balance.Exchange {
	if t.loads != nil {
		return t.loads
	}
	byEpoch := map[int64]*balance.Exchange{}
	for _, x := range t.queue.Exchanges {
		report := t.reports[x.Epoch]
		byEpoch[x.Epoch] = &balance.Exchange{
			Epoch: x.Epoch, Open: x.State == bsonproto.ExchangeRunning && report.Open, Retiring: isLeaving(x),
			ID: x.ID, Host: x.Host, CPU: report.Load.CPUPercent, RAM: report.Load.RAMPercent,
		}
		t.loads = append(t.loads, byEpoch[x.Epoch])
	}
	unseen := map[int64]int{} // the plain publishers that may be among an Exchange's connections without an ID
	for _, a := range t.assignments {
		if a.plain {
			unseen[a.epoch]++
		}
	}
	rates := map[string]float64{}
	for _, x := range t.loads {
		for _, p := range t.reports[x.Epoch].Stats.BusiestPublishers {
			switch rate := float64(p.BytesPerSecond); {
			case p.ID == "" && unseen[x.Epoch] > 0:
				unseen[x.Epoch]--
				x.Rate += rate
			case t.isAssigned(p.ID):
				rates[p.ID] += rate
			default: // A Go publisher without an assignment has no session, and so cannot be moved.
				x.Add(balance.Publisher{ID: p.ID, Rate: rate, Pinned: !p.Plain || !t.canBeMoved(p.ID)})
			}
		}
	}
	for id, a := range t.assignments {
		byEpoch[a.epoch].Add(balance.Publisher{
			ID: id, Rate: rates[id], Pinned: a.plain && (!t.canBeMoved(id) || a.moved && now.Sub(a.at) < arrivalTimeout),
		})
	}
	return t.loads
}

// canBeMoved is false for a plain publisher whose ID would make a notice malformed, or that has ignored a notice.
func (t *table) canBeMoved(id string) bool {
	_, unresponsive := t.unresponsive[id]
	return id != "" && !unresponsive && !strings.Contains(id, ",")
}

// readyToEvacuate is true if an Exchange retires, and no other, such as its replacement, is about to open.
func (t *table) readyToEvacuate() bool {
	isWarmingUp := func(x bsonproto.Exchange) bool {
		report, reported := t.reports[x.Epoch]
		return x.State == bsonproto.ExchangeRunning && reported && !report.Open
	}
	return slices.ContainsFunc(t.queue.Exchanges, isLeaving) && !slices.ContainsFunc(t.queue.Exchanges, isWarmingUp)
}

func isLeaving(x bsonproto.Exchange) bool {
	return x.State == bsonproto.ExchangeRetiring || x.State == bsonproto.ExchangeSealed
}

// unsealedLoads leaves out the sealed Exchanges, which may stay for days and must not block scaling.
func (t *table) unsealedLoads(now time.Time) []*balance.Exchange {
	return slices.DeleteFunc(slices.Clone(t.currentLoads(now)), func(x *balance.Exchange) bool {
		return x.Retiring && t.queue.Storage != nil
	})
}

// readyToOpen returns the Exchanges in warm-up that have as many subscribers, of each kind, as the queue is known
// to have. While no Exchange is open, only one that follows a lost run knows that number. It waits until so many
// sessions are older than itself, since a newcomer must not stand in for a subscriber that is still on its way.
func (t *table) readyToOpen(goSessions map[session]int64) []bsonproto.Exchange {
	wantGo, wantPlain, known := len(goSessions), 0, false
	for _, report := range t.reports {
		if report.Open {
			known = true
			wantGo = max(wantGo, goClients(report))
			wantPlain = max(wantPlain, report.PlainSubscribers)
		}
	}
	var ready []bsonproto.Exchange
	for _, x := range t.queue.Exchanges {
		report, reported := t.reports[x.Epoch]
		if reported && !report.Open && report.PlainSubscribers >= wantPlain && goClients(report) >= wantGo &&
			(known || report.Awaited != nil && countOlder(goSessions, x.Epoch) >= *report.Awaited) {
			ready = append(ready, x)
		}
	}
	return ready
}

// countOlder counts the sessions whose clients began before the Exchange of this epoch.
func countOlder(sessions map[session]int64, epoch int64) (n int) {
	for _, since := range sessions {
		if since < epoch {
			n++
		}
	}
	return n
}

// goClients counts an Exchange's Go subscribers and workers, each of which has a session with the Monitor.
func goClients(report cluster.Report) int {
	return cluster.Readers(report.Stats) - report.PlainSubscribers
}
