package client

import (
	"context"
	"time"
)

const heartbeatInterval = 5 * time.Second

// PublisherStats is a publisher at one moment. Bytes include keys and framing, before compression.
type PublisherStats struct {
	// Exchange is the ID of the one that it is connected to, or 0.
	Exchange int
	// Subscribers is how many its Exchange had when it last heard from it. A durable one does not say.
	Subscribers int

	// Buffered messages wait to be written. Those in flight are written, and wait for a confirm.
	BufferedMessages, BufferedBytes int64
	InFlightMessages, InFlightBytes int64
	// OldestAge is how long ago the oldest of either was published, or 0.
	OldestAge time.Duration
	// The size of the batch that was written last.
	LastBatchMessages, LastBatchBytes int64

	// Flow covers all Exchanges.
	Flow
	// PerExchange has the last 8 Exchanges that it used, by ID.
	PerExchange map[int]Flow

	// Moves counts its changes to another Exchange, or to a new run of the same.
	Moves int64
	// LastMovePause is how long it could write to neither Exchange in the last move.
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
	now, l := time.Now(), &p.backlog
	stats := p.meter.stats(now)
	stats.Subscribers = p.welcome.Subscribers
	if p.link != nil && p.link.conn != nil {
		stats.Exchange = p.link.exchange.ID
	}
	stats.BufferedMessages, stats.BufferedBytes = l.next-l.unwritten(), int64(l.bytes-l.inFlight)
	stats.InFlightMessages, stats.InFlightBytes = l.unwritten()-l.oldest(), int64(l.inFlight)
	if len(l.batches) > 0 {
		stats.OldestAge = now.Sub(l.batches[0].born)
	}
	return stats
}

// beat has a goroutine to itself, so that a slow Heartbeat delays only the next one.
func (p *Publisher) beat(ctx context.Context) {
	ticker := time.NewTicker(heartbeatInterval)
	defer ticker.Stop()
	for ctx.Err() == nil {
		select {
		case <-ticker.C:
			p.config.Heartbeat(p.Stats())
		case <-ctx.Done():
		}
	}
}
