package client

import (
	"cmp"
	"context"
	"slices"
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

const (
	// windowSeconds is how far back a movingWindow looks, beside the second that has begun.
	windowSeconds = 5
	// meteredExchanges bounds the Exchanges that have figures of their own.
	meteredExchanges = 8
)

// batchCounts adds up what happened to batches.
type batchCounts struct {
	writes, confirms       int64 // batches
	writeWait, confirmWait time.Duration
	messages, bytes        int64 // confirmed
	raw, compressed        int64 // bytes into and out of the compressor
}

func (c *batchCounts) add(more batchCounts) {
	c.writes += more.writes
	c.confirms += more.confirms
	c.writeWait += more.writeWait
	c.confirmWait += more.confirmWait
	c.messages += more.messages
	c.bytes += more.bytes
	c.raw += more.raw
	c.compressed += more.compressed
}

// movingWindow sums recent counts. Its times are measured from the opening of the publisher.
type movingWindow [windowSeconds + 1]struct {
	second int64
	batchCounts
}

func (w *movingWindow) add(at time.Duration, counts batchCounts) {
	second := int64(at / time.Second)
	slot := &w[second%int64(len(w))]
	if slot.second != second {
		slot.second, slot.batchCounts = second, batchCounts{}
	}
	slot.add(counts)
}

func (w *movingWindow) flow(at time.Duration) Flow {
	from := max(0, int64(at/time.Second)-windowSeconds)
	var sum batchCounts
	for _, slot := range w {
		if slot.second >= from {
			sum.add(slot.batchCounts)
		}
	}
	flow := Flow{
		WriteLatency:     sum.writeWait / time.Duration(max(1, sum.writes)),
		ConfirmLatency:   sum.confirmWait / time.Duration(max(1, sum.confirms)),
		CompressionRatio: 1,
	}
	if span := at.Seconds() - float64(from); span > 0 {
		flow.MessagesPerSecond, flow.BytesPerSecond = float64(sum.messages)/span, float64(sum.bytes)/span
	}
	if sum.compressed > 0 {
		flow.CompressionRatio = float64(sum.raw) / float64(sum.compressed)
	}
	return flow
}

// sendMeter keeps a publisher's figures. It reads no clock, and the publisher's lock guards it.
type sendMeter struct {
	opened    time.Time
	total     movingWindow
	exchanges []*exchangeMeter // The one in use comes last.

	lastBatchMessages, lastBatchBytes int64

	epoch         int64     // of the last Exchange that the publisher connected to
	pausedSince   time.Time // zero while the publisher can write to an Exchange
	moves         int64
	lastMovePause time.Duration
}

type exchangeMeter struct {
	id     int
	window movingWindow
}

// connected records that the publisher can write to an Exchange, to which later counts belong.
func (m *sendMeter) connected(now time.Time, id int, epoch int64) {
	if m.epoch != 0 && m.epoch != epoch {
		m.moves++
		m.lastMovePause = now.Sub(m.pausedSince)
	}
	m.epoch, m.pausedSince = epoch, time.Time{}

	x := &exchangeMeter{id: id}
	if i := slices.IndexFunc(m.exchanges, func(x *exchangeMeter) bool { return x.id == id }); i >= 0 {
		x = m.exchanges[i]
		m.exchanges = slices.Delete(m.exchanges, i, i+1)
	} else if len(m.exchanges) == meteredExchanges {
		m.exchanges = slices.Delete(m.exchanges, 0, 1)
	}
	m.exchanges = append(m.exchanges, x)
}

// pause records that the publisher cannot write, unless that is known already.
func (m *sendMeter) pause(now time.Time) {
	m.pausedSince = cmp.Or(m.pausedSince, now)
}

func (m *sendMeter) resume() { m.pausedSince = time.Time{} }

func (m *sendMeter) wrote(now time.Time, b *batch) {
	m.lastBatchMessages, m.lastBatchBytes = b.messages.Count, int64(b.size())
	m.add(now, batchCounts{writes: 1, writeWait: now.Sub(b.created)})
}

func (m *sendMeter) add(now time.Time, counts batchCounts) {
	at := now.Sub(m.opened)
	m.total.add(at, counts)
	m.exchanges[len(m.exchanges)-1].window.add(at, counts)
}

func (m *sendMeter) stats(now time.Time) PublisherStats {
	at := now.Sub(m.opened)
	stats := PublisherStats{
		Flow: m.total.flow(at), PerExchange: map[int]Flow{},
		LastBatchMessages: m.lastBatchMessages, LastBatchBytes: m.lastBatchBytes,
		Moves: m.moves, LastMovePause: m.lastMovePause,
	}
	for _, x := range m.exchanges {
		stats.PerExchange[x.id] = x.window.flow(at)
	}
	return stats
}
