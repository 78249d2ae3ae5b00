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
	// Exchange is the ID of the Exchange that the publisher is connected to, or 0. On a keyed queue it is
	// one of several.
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

	// Duplicates counts the messages that were confirmed and not stored, because of their IDs.
	Duplicates int64

	// Flow covers all Exchanges.
	Flow
	// PerExchange has the last 8 Exchanges that the publisher used, by ID, and on a keyed queue all that it uses.
	PerExchange map[int]Flow

	// Moves counts the publisher's changes to another Exchange, or to one that has restarted. On a keyed
	// queue it counts the times that some keys got another home.
	Moves int64
	// LastMovePause is how long the publisher could write to neither Exchange in the last move. On a keyed
	// queue, that held up only the keys that moved.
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
	now := time.Now()
	stats := p.meter.stats(now)
	stats.Subscribers, stats.Moves, stats.LastMovePause = p.subscribers, p.lanes[0].moves.count, p.lanes[0].moves.lastPause
	stats.BufferedBytes = int64(p.memory.bytes)
	for _, l := range p.lanes {
		if l.isConnected() {
			stats.Exchange = cmp.Or(stats.Exchange, l.stream.exchangeID)
		}
		b := &l.buffer
		firstUnwritten := b.firstOf(b.written)
		stats.BufferedMessages += b.next - firstUnwritten
		stats.BufferedBytes -= int64(b.inFlight)
		stats.InFlightMessages += firstUnwritten - b.firstUnconfirmed()
		stats.InFlightBytes += int64(b.inFlight)
		for _, batch := range b.batches {
			stats.OldestAge = max(stats.OldestAge, now.Sub(batch.created))
		}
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
	// meteredExchanges bounds the Exchanges that have figures of their own, unless more are in use at once.
	meteredExchanges = 8
)

// batchCounts adds up what happened to batches.
type batchCounts struct {
	writes, confirms       int64 // batches
	writeWait, confirmWait time.Duration
	messages, bytes        int64 // confirmed
	duplicates             int64 // among those messages
	raw, compressed        int64 // bytes into and out of the compressor
}

func (c *batchCounts) add(more batchCounts) {
	c.writes += more.writes
	c.confirms += more.confirms
	c.writeWait += more.writeWait
	c.confirmWait += more.confirmWait
	c.messages += more.messages
	c.bytes += more.bytes
	c.duplicates += more.duplicates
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
	exchanges []*exchangeMeter // The one that was used last comes last.

	lastBatchMessages, lastBatchBytes, duplicates int64
}

type exchangeMeter struct {
	id     int
	window movingWindow
}

// connected gives an Exchange figures of its own, in a publisher that has so many lanes.
func (m *sendMeter) connected(id, lanes int) {
	m.use(id)
	m.exchanges = slices.Delete(m.exchanges, 0, max(0, len(m.exchanges)-max(meteredExchanges, lanes)))
}

// use returns an Exchange's figures, and makes them the last to be dropped.
func (m *sendMeter) use(id int) *exchangeMeter {
	i := slices.IndexFunc(m.exchanges, func(x *exchangeMeter) bool { return x.id == id })
	if i < 0 {
		i, m.exchanges = len(m.exchanges), append(m.exchanges, &exchangeMeter{id: id})
	}
	x := m.exchanges[i]
	m.exchanges = append(slices.Delete(m.exchanges, i, i+1), x)
	return x
}

func (m *sendMeter) wrote(now time.Time, exchange int, b *batch) {
	m.lastBatchMessages, m.lastBatchBytes = b.messages.Count, int64(b.size())
	m.add(now, exchange, batchCounts{writes: 1, writeWait: now.Sub(b.created)})
}

func (m *sendMeter) add(now time.Time, exchange int, counts batchCounts) {
	at := now.Sub(m.opened)
	m.duplicates += counts.duplicates
	m.total.add(at, counts)
	m.use(exchange).window.add(at, counts)
}

func (m *sendMeter) stats(now time.Time) PublisherStats {
	at := now.Sub(m.opened)
	stats := PublisherStats{
		Flow: m.total.flow(at), PerExchange: map[int]Flow{},
		LastBatchMessages: m.lastBatchMessages, LastBatchBytes: m.lastBatchBytes, Duplicates: m.duplicates,
	}
	for _, x := range m.exchanges {
		stats.PerExchange[x.id] = x.window.flow(at)
	}
	return stats
}

// moveMeter counts and times the moves of a lane, or those of a keyed queue's keys. It reads no clock.
type moveMeter struct {
	epoch       int64     // of the last Exchange that the lane connected to
	wasRouted   bool      // set once all keys have had a route
	pausedSince time.Time // zero while messages can be written
	count       int64
	lastPause   time.Duration
}

// connected records that the lane can write to an Exchange.
func (m *moveMeter) connected(now time.Time, epoch int64) {
	if m.epoch != 0 && m.epoch != epoch {
		m.finish(now)
	}
	m.epoch = epoch
	m.resume()
}

// rerouted records a change of the routes, after which all keys may have one.
func (m *moveMeter) rerouted(now time.Time, isComplete bool) {
	if !m.wasRouted {
		m.wasRouted = isComplete
		return
	}
	m.pause(now)
	if isComplete {
		m.finish(now)
		m.resume()
	}
}

func (m *moveMeter) finish(now time.Time) {
	m.count++
	m.lastPause = now.Sub(m.pausedSince)
}

// pause records that messages cannot be written, unless that is known already.
func (m *moveMeter) pause(now time.Time) {
	m.pausedSince = cmp.Or(m.pausedSince, now)
}

func (m *moveMeter) resume() { m.pausedSince = time.Time{} }
