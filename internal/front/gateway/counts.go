package gateway

import (
	"errors"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/front/relay"
	"github.com/roq-go/roq/internal/metric"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

var errMalformed = errors.New("malformed message")

// counts holds the gateway's figures, beside those that its relay keeps.
type counts struct {
	in, refusedReads atomic.Int64
	// These count the undeliverable messages, by reason.
	noQueue, malformed, tooLarge, givenUp, refused atomic.Int64
}

// countUndeliverable counts and logs n messages. The log attributes say whose they were.
func (g *Gateway) countUndeliverable(n int, cause error, attrs ...any) {
	c := &g.counts
	count := &c.givenUp
	switch {
	case errors.Is(cause, client.ErrRefused):
		count = &c.refused
	case relay.IsAbsent(cause):
		count = &c.noQueue
	case errors.Is(cause, errMalformed), errors.Is(cause, zmtp.ErrTooManyFrames):
		count = &c.malformed
	case errors.Is(cause, client.ErrTooLarge), errors.Is(cause, zmtp.ErrTooLarge):
		count = &c.tooLarge
	}
	count.Add(int64(n))
	g.config.Log.Warn("the gateway could not deliver messages", append(attrs, "messages", n, "cause", cause)...)
}

func (g *Gateway) countFailure(queue string, failure *client.DeliveryError) {
	g.countUndeliverable(len(failure.InDoubt)+len(failure.Unsent), failure, "queue", queue)
}

// countCutOff counts a gap if this side has ended a reader's connection, as when the peer has vanished.
// The reader's socket reconnects without telling its program, and what was on its way is lost.
func (g *Gateway) countCutOff(conn *zmtp.Conn, readErr error) {
	if cause := conn.DisconnectCause(readErr); cause != nil {
		g.relay.Gaps.Add(1)
		g.config.Log.Warn("a subscriber of the gateway was cut off, and misses messages", "peer", conn.RemoteAddr(), "cause", cause)
	}
}

// Metrics returns the collector of the gateway's figures.
func (g *Gateway) Metrics() prometheus.Collector { return metric.Collector(g.collect) }

func (g *Gateway) collect(sink metric.Sink) {
	c := &g.counts
	for direction, count := range map[string]*atomic.Int64{"in": &c.in, "out": &g.relay.Out} {
		sink.Counter("roq_gateway_messages_total", "Messages that the gateway has published (in) or sent to sockets (out).",
			float64(count.Load()), "direction", direction)
	}
	for reason, count := range map[string]*atomic.Int64{
		"no_queue": &c.noQueue, "malformed": &c.malformed, "too_large": &c.tooLarge, "given_up": &c.givenUp, "refused": &c.refused,
	} {
		sink.Counter("roq_gateway_undeliverable_total", "Messages that the gateway could not deliver to a queue, by reason.",
			float64(count.Load()), "reason", reason)
	}
	sink.Counter("roq_gateway_refused_reads_total", "Requests, other than to publish, whose user lacked the right.", float64(c.refusedReads.Load()))
	sink.Counter("roq_gateway_gaps_total", "Gaps in what the gateway's subscribers have read.", float64(g.relay.Gaps.Load()))
	sink.Counter("roq_gateway_dropped_total", "Messages in those gaps whose size is known.", float64(g.relay.Dropped.Load()))
}
