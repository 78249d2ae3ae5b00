package client

import (
	"strconv"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/bsonproto"
)

// receiptMeter counts what a subscriber's program has read, for KPI 31 and for progress reports.
type receiptMeter struct {
	// received is brought up to date at the end of a delivery, and at the first message after the
	// merger has looked, so that the others cost no atomic write.
	received atomic.Int64
	looked   atomic.Bool
	// A delivery's latency is that of its first message, so that no message costs a clock reading.
	latencyMicros, latencies atomic.Int64

	// The reader's own: its count, and when the delivery at hand was taken, until its latency has
	// been counted.
	read  int64
	taken time.Time

	// The merger's own.
	atProgress, atReport int64
	period               int64
	periodStart          time.Time
}

func (r *receiptMeter) startDelivery(now time.Time) { r.taken = now }

func (r *receiptMeter) count(sent time.Time, lastOfDelivery bool) {
	if r.read++; lastOfDelivery || r.looked.Load() {
		r.share()
	}
	if !r.taken.IsZero() && !sent.IsZero() {
		r.latencyMicros.Add(max(r.taken.Sub(sent).Microseconds(), 0))
		r.latencies.Add(1)
		r.taken = time.Time{}
	}
}

func (r *receiptMeter) share() {
	r.looked.Store(false)
	r.received.Store(r.read)
}

// advanced reports whether anything was read since the last call.
func (r *receiptMeter) advanced() bool {
	before := r.atProgress
	r.looked.Store(true)
	r.atProgress = r.received.Load()
	return r.atProgress != before
}

// report returns the KPI if a period has ended, and else nil.
func (r *receiptMeter) report(id string, period time.Duration, now time.Time) *bsonproto.SubscriberKPI {
	if r.periodStart.IsZero() {
		r.periodStart = now
	}
	elapsed := now.Sub(r.periodStart)
	if period <= 0 || elapsed < period {
		return nil
	}
	total := r.received.Load()
	meanMicros := r.latencyMicros.Swap(0) / max(r.latencies.Swap(0), 1)
	kpi := &bsonproto.SubscriberKPI{
		Minute:        strconv.FormatInt(r.period, 10),
		TotalReceived: strconv.FormatInt(total, 10),
		Received:      strconv.FormatInt(total-r.atReport, 10),
		Subscriber:    id,
		MeanLatency:   strconv.FormatInt((meanMicros+500)/1000, 10),
	}
	r.atReport, r.period, r.periodStart = total, r.period+1, now.Add(-elapsed%period)
	return kpi
}
