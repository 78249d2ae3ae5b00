package client

import (
	"cmp"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/bsonproto"
)

// readMeter counts the messages that a subscriber's program has read, for the subscriber's KPI and for
// its reports of progress. The program's goroutine counts, and the merger's goroutine reports.
type readMeter struct {
	// shared is a copy of count for the merger. To save an atomic write per message, it is updated only
	// at the end of a delivery, and when the merger has set wanted.
	shared atomic.Int64
	wanted atomic.Bool
	// A delivery's latency is that of its first message, so that no message costs a clock reading.
	latencyMicros, latencies atomic.Int64

	// Only the program's goroutine uses these.
	count int64
	// deliveredAt is when the present delivery began. awaitsLatency is set until its latency has been counted.
	deliveredAt   time.Time
	awaitsLatency bool

	// Only the merger's goroutine uses these.
	countAtProgress, countAtReport int64
	period                         int64
	periodStart                    time.Time
}

// add counts a message, and reports whether it must also be passed to note. It is small enough to be inlined.
func (r *readMeter) add(lastOfDelivery bool) bool {
	r.count++
	return lastOfDelivery || r.awaitsLatency || r.wanted.Load()
}

func (r *readMeter) note(sent time.Time, lastOfDelivery bool) {
	if lastOfDelivery || r.wanted.Load() {
		r.shareCount()
	}
	if r.awaitsLatency && !sent.IsZero() {
		r.latencyMicros.Add(max(r.deliveredAt.Sub(sent).Microseconds(), 0))
		r.latencies.Add(1)
		r.awaitsLatency = false
	}
}

// shareCount lets the merger's goroutine see the present count.
func (r *readMeter) shareCount() {
	r.wanted.Store(false)
	r.shared.Store(r.count)
}

// advanced reports whether the program has read anything since the last call.
func (r *readMeter) advanced() bool {
	before := r.countAtProgress
	r.wanted.Store(true)
	r.countAtProgress = r.shared.Load()
	return r.countAtProgress != before
}

// report returns the KPI if a period has ended, and else nil.
func (r *readMeter) report(id string, period time.Duration, now time.Time) *bsonproto.SubscriberKPI {
	r.periodStart = cmp.Or(r.periodStart, now)
	elapsed := now.Sub(r.periodStart)
	if period <= 0 || elapsed < period {
		return nil
	}
	total := r.shared.Load()
	meanMicros := r.latencyMicros.Swap(0) / max(r.latencies.Swap(0), 1)
	kpi := &bsonproto.SubscriberKPI{
		Minute:        strconv.FormatInt(r.period, 10),
		TotalReceived: strconv.FormatInt(total, 10),
		Received:      strconv.FormatInt(total-r.countAtReport, 10),
		Subscriber:    id,
		MeanLatency:   strconv.FormatInt((meanMicros+500)/1000, 10),
	}
	r.countAtReport, r.period, r.periodStart = total, r.period+1, now.Add(-elapsed%period)
	return kpi
}
