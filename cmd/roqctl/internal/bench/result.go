package bench

import (
	"fmt"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

// maxLatency bounds a histogram, which has three significant digits, at about 200 kB.
const maxLatency = time.Hour

func newHistogram() *hdrhistogram.Histogram { return hdrhistogram.New(1, maxLatency.Microseconds(), 3) }

// Result is what one run measured.
type Result struct {
	Size        int   `json:"size"`
	Publishers  int   `json:"publishers"`
	Subscribers int   `json:"subscribers"`
	Rate        int64 `json:"rate,omitempty"`
	Compress    bool  `json:"compress"`

	Sent int64 `json:"sent"`
	// Received, Lost and OutOfOrder are sums over the subscribers.
	Received   int64 `json:"received"`
	Lost       int64 `json:"lost"`
	OutOfOrder int64 `json:"out_of_order"`

	// Seconds runs from the start to the last arrival. The rates are what one subscriber got, on average.
	Seconds           float64 `json:"seconds"`
	MessagesPerSecond float64 `json:"messages_per_second"`
	BytesPerSecond    float64 `json:"bytes_per_second"`
	Latency           Latency `json:"latency_us"`
}

// Latency holds percentiles of the time from sending to arrival, in microseconds.
type Latency struct {
	P50  int64 `json:"p50"`
	P90  int64 `json:"p90"`
	P99  int64 `json:"p99"`
	P999 int64 `json:"p999"`
	Max  int64 `json:"max"`
}

// Verify fails unless every subscriber got every message once, in order.
func (r Result) Verify() error {
	if r.Lost == 0 && r.OutOfOrder == 0 {
		return nil
	}
	return fmt.Errorf("of %d deliveries of %d bytes, %d were lost and %d repeated or out of order",
		r.Sent*int64(r.Subscribers), r.Size, r.Lost, r.OutOfOrder)
}

func (r *run) result() Result {
	result := Result{Size: r.Size, Publishers: r.Publishers, Subscribers: r.Subscribers, Rate: r.Rate, Compress: r.Compress}
	result.Sent, result.Received = r.counts()
	result.Lost = result.Sent*int64(r.Subscribers) - result.Received
	all := newHistogram()
	for _, s := range r.receivers {
		all.Merge(s.latencies)
		result.OutOfOrder += s.ledger.OutOfOrder
		result.Seconds = max(result.Seconds, s.last.Seconds())
	}
	if result.Seconds > 0 {
		result.MessagesPerSecond = float64(result.Received) / float64(r.Subscribers) / result.Seconds
		result.BytesPerSecond = result.MessagesPerSecond * float64(r.Size)
	}
	at := all.ValueAtPercentile
	result.Latency = Latency{P50: at(50), P90: at(90), P99: at(99), P999: at(99.9), Max: all.Max()}
	return result
}
