package client

import (
	"slices"
	"time"
)

const (
	// windowSeconds is how far back a movingWindow looks, beside the second that has begun.
	windowSeconds = 5
	// meteredExchanges bounds the Exchanges that have figures of their own.
	meteredExchanges = 8
)

// tally adds up what happened to batches.
type tally struct {
	writes, confirms       int64 // batches
	writeWait, confirmWait time.Duration
	messages, bytes        int64 // confirmed
	raw, compressed        int64 // bytes into and out of the compressor
}

func (t *tally) add(more tally) {
	t.writes += more.writes
	t.confirms += more.confirms
	t.writeWait += more.writeWait
	t.confirmWait += more.confirmWait
	t.messages += more.messages
	t.bytes += more.bytes
	t.raw += more.raw
	t.compressed += more.compressed
}

// movingWindow sums recent tallies. Its times are ages of the publisher, and never go back.
type movingWindow [windowSeconds + 1]struct {
	second int64
	tally
}

func (w *movingWindow) add(at time.Duration, t tally) {
	second := int64(at / time.Second)
	slot := &w[second%int64(len(w))]
	if slot.second != second {
		slot.second, slot.tally = second, tally{}
	}
	slot.add(t)
}

func (w *movingWindow) flow(at time.Duration) Flow {
	from := max(0, int64(at/time.Second)-windowSeconds)
	var sum tally
	for _, slot := range w {
		if slot.second >= from {
			sum.add(slot.tally)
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

// meter keeps a publisher's figures. It reads no clock, and its publisher's lock guards it.
type meter struct {
	opened    time.Time
	total     movingWindow
	exchanges []*exchangeMeter // the one in use last

	lastBatchMessages, lastBatchBytes int64

	epoch         int64     // of the last Exchange that was reached
	stopped       time.Time // since when it cannot write there; zero while it can
	moves         int64
	lastMovePause time.Duration
}

type exchangeMeter struct {
	id     int
	window movingWindow
}

// reach notes that an Exchange can be written to. Later tallies belong to it.
func (m *meter) reach(now time.Time, id int, epoch int64) {
	if m.epoch != 0 && m.epoch != epoch {
		m.moves++
		m.lastMovePause = now.Sub(m.stopped)
	}
	m.epoch = epoch
	m.resume()

	x := &exchangeMeter{id: id}
	if i := slices.IndexFunc(m.exchanges, func(x *exchangeMeter) bool { return x.id == id }); i >= 0 {
		x = m.exchanges[i]
		m.exchanges = slices.Delete(m.exchanges, i, i+1)
	} else if len(m.exchanges) == meteredExchanges {
		m.exchanges = slices.Delete(m.exchanges, 0, 1)
	}
	m.exchanges = append(m.exchanges, x)
}

// stop notes that writing has stopped, unless it had already.
func (m *meter) stop(now time.Time) {
	if m.stopped.IsZero() {
		m.stopped = now
	}
}

func (m *meter) resume() { m.stopped = time.Time{} }

func (m *meter) wrote(now time.Time, b *batch) {
	m.lastBatchMessages, m.lastBatchBytes = b.count, int64(len(b.bytes))
	m.add(now, tally{writes: 1, writeWait: now.Sub(b.born)})
}

func (m *meter) add(now time.Time, t tally) {
	at := now.Sub(m.opened)
	m.total.add(at, t)
	m.exchanges[len(m.exchanges)-1].window.add(at, t)
}

func (m *meter) stats(now time.Time) PublisherStats {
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
