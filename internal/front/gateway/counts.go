package gateway

import (
	"errors"
	"log/slog"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/metric"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

var errMalformed = errors.New("malformed message")

// counts are the gateway's figures.
type counts struct {
	log                                   *slog.Logger
	in, out                               atomic.Int64
	noQueue, malformed, tooLarge, givenUp atomic.Int64
	refused, refusedReads                 atomic.Int64
	gaps, dropped                         atomic.Int64
}

// undeliverable counts and logs n messages. The attributes say whose they were.
func (c *counts) undeliverable(n int, cause error, attrs ...any) {
	count := &c.givenUp
	switch {
	case errors.Is(cause, client.ErrRefused):
		count = &c.refused
	case isAbsent(cause):
		count = &c.noQueue
	case errors.Is(cause, errMalformed), errors.Is(cause, zmtp.ErrTooManyFrames):
		count = &c.malformed
	case errors.Is(cause, client.ErrTooLarge), errors.Is(cause, zmtp.ErrTooLarge):
		count = &c.tooLarge
	}
	count.Add(int64(n))
	c.log.Warn("the gateway could not deliver messages", append(attrs, "messages", n, "cause", cause)...)
}

func isAbsent(err error) bool {
	return errors.Is(err, client.ErrNoQueue) || errors.Is(err, client.ErrQueueStopped)
}

// gap counts and logs a gap that so many sockets have. The attributes say whose it is.
func (c *counts) gap(gap *client.Gap, sockets int, attrs ...any) {
	c.gaps.Add(int64(sockets))
	c.dropped.Add(int64(sockets) * gap.Dropped)
	c.log.Warn("a subscriber of the gateway has missed messages", append(attrs, "sockets", sockets, "cause", gap)...)
}

// cutOff counts a gap for a reader whose connection this side has ended, as when the peer has vanished.
// Its socket reconnects in silence, and what was on its way is gone.
func (c *counts) cutOff(conn *zmtp.Conn, readErr error) {
	if cause := conn.CutOff(readErr); cause != nil {
		c.gaps.Add(1)
		c.log.Warn("a subscriber of the gateway was cut off, and misses messages", "peer", conn.RemoteAddr(), "cause", cause)
	}
}

// Metrics returns the collector of the gateway's figures.
func (g *Gateway) Metrics() prometheus.Collector { return metric.Collector(g.counts.collect) }

func (c *counts) collect(sink metric.Sink) {
	for direction, count := range map[string]*atomic.Int64{"in": &c.in, "out": &c.out} {
		sink.Counter("roq_gateway_messages_total", "Messages that the gateway has published (in) or sent to sockets (out).",
			float64(count.Load()), "direction", direction)
	}
	for reason, count := range map[string]*atomic.Int64{
		"no_queue": &c.noQueue, "malformed": &c.malformed, "too_large": &c.tooLarge, "given_up": &c.givenUp, "refused": &c.refused,
	} {
		sink.Counter("roq_gateway_undeliverable_total", "Messages that the gateway could not deliver to a queue, by reason.",
			float64(count.Load()), "reason", reason)
	}
	sink.Counter("roq_gateway_refused_reads_total", "Subscriptions, WORKs and REPLAYs whose user lacked the right.", float64(c.refusedReads.Load()))
	sink.Counter("roq_gateway_gaps_total", "Gaps in what the gateway's subscribers have read.", float64(c.gaps.Load()))
	sink.Counter("roq_gateway_dropped_total", "Messages in those gaps whose size is known.", float64(c.dropped.Load()))
}
