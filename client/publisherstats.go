package client

import (
	"context"
	"time"

	"github.com/roq-go/roq/internal/clock"
)

const heartbeatInterval = 5 * time.Second

// PublisherStats is a publisher at one moment. Bytes include keys and framing, before compression.
type PublisherStats struct {
	// Exchange is the ID of the Exchange that the publisher is connected to, or 0.
	Exchange int
	// Subscribers is how many that Exchange last said that it has. A durable Exchange does not say.
	Subscribers int

	// Buffered messages wait to be written. Those in flight are written, and wait for a confirm.
	BufferedMessages, BufferedBytes int64
	InFlightMessages, InFlightBytes int64
	// OldestAge is how long ago the oldest of either was published, or 0.
	OldestAge time.Duration
	// LastBatchMessages and LastBatchBytes are the size of the batch that was written last.
	LastBatchMessages, LastBatchBytes int64

	// Flow covers all Exchanges.
	Flow
	// PerExchange has the last 8 Exchanges that the publisher used, by ID.
	PerExchange map[int]Flow

	// Moves counts the publisher's changes to another Exchange, or to one that has restarted.
	Moves int64
	// LastMovePause is how long the publisher could write to neither Exchange in the last move.
	LastMovePause time.Duration
}

// Flow is a publisher's traffic over the last 5 to 6 seconds.
type Flow struct {
	// The rates count what was confirmed.
	MessagesPerSecond, BytesPerSecond float64
	// WriteLatency is the mean time from a batch's first Publish to its write, and ConfirmLatency
	// from there to its confirm.
	WriteLatency, ConfirmLatency time.Duration
	// CompressionRatio is the size of the written batches over their size on the wire, or 1.
	CompressionRatio float64
}

// Stats returns the publisher's present figures.
func (p *Publisher) Stats() PublisherStats {
	p.mu.Lock()
	defer p.mu.Unlock()
	now, b := time.Now(), &p.buffer
	stats := p.meter.stats(now)
	stats.Subscribers = p.subscribers
	if p.stream != nil && p.stream.conn != nil {
		stats.Exchange = p.stream.conn.event.Exchange
	}
	firstUnwritten := b.firstOf(b.written)
	stats.BufferedMessages, stats.BufferedBytes = b.next-firstUnwritten, int64(b.bytes-b.inFlight)
	stats.InFlightMessages, stats.InFlightBytes = firstUnwritten-b.firstUnconfirmed(), int64(b.inFlight)
	if len(b.batches) > 0 {
		stats.OldestAge = now.Sub(b.batches[0].created)
	}
	return stats
}

// callHeartbeat has a goroutine to itself, so that a slow Heartbeat delays only the next one.
func (p *Publisher) callHeartbeat(ctx context.Context) {
	if clock.Sleep(ctx, heartbeatInterval) == nil {
		clock.Every(ctx, heartbeatInterval, func() { p.config.Heartbeat(p.Stats()) })
	}
}
