package client

import (
	"context"
	"slices"
	"time"

	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// This file has what a subscriber does differently on a durable queue. There every message has an
// offset that lasts, so nothing is guessed: a stream resumes exactly, and a fence is waited out.

// beginAt sets where the subscriber starts. Unless it resumes, the offsets in the queue's present
// Exchanges are known only once their streams have attached.
func (m *merger) beginAt(o origin, n news) {
	m.origin, m.first = o, o.saved.compact()
	if !o.resumes() {
		m.first = Position{queue: n.queue.ID, floor: n.queue.LastEpoch, offsets: map[int64]int64{}, histories: map[int64]int64{}}
	}
}

// openLogs starts a stream for each Exchange that is new in n, and reports those that went unread.
// The caller holds the lock, so no fence is judged before all of these streams exist.
func (m *merger) openLogs(ctx context.Context, n news, now time.Time) {
	var gone delivery
	for epoch := m.lastEpoch + 1; epoch <= n.queue.LastEpoch; epoch++ {
		x, listed := n.holds(epoch)
		offset := m.first.offset(epoch)
		unplaced := !m.origin.resumes() && epoch <= m.first.floor
		// Only a sealed Exchange can have ended, so any other has come back with a restore.
		restored := listed && !unplaced && offset == finished && x.State != ExchangeSealed
		switch {
		case listed && (unplaced || offset != finished || restored):
			s := newStream(ctx, m, x, now)
			s.offset, s.history, s.placed = max(offset, 0), m.first.histories[epoch], !unplaced
			m.streams[epoch] = s
			m.workers.Go(func() {
				if restored {
					s.pass(ctx, delivery{err: &Gap{Exchange: x.ID, Unknown: true}})
				}
				s.run(ctx)
			})
		case offset != finished:
			gone.finishes = append(gone.finishes, epoch)
			if !n.endsAt(epoch, offset) {
				gone.err = &Gap{Unknown: true}
			}
		}
	}
	if len(gone.finishes) > 0 {
		m.workers.Go(func() { m.deliver(ctx, gone) })
	}
}

// endsAt reports whether a durable Exchange that has gone is known to have had nothing past offset.
func (n *news) endsAt(epoch, offset int64) bool {
	return slices.Contains(n.queue.Ends, End{Epoch: epoch, Offset: offset})
}

// logsAttached reports whether Subscribe may return: every stream knows where it starts, and at
// least one is being served.
func (m *merger) logsAttached() bool {
	for _, s := range m.streams {
		if !s.placed {
			return false
		}
	}
	return m.reached
}

// openLog connects to the Exchange's leader, and asks for what comes after the stream's offset.
func (s *stream) openLog() (*zmtp.Conn, wire.Welcome, error) {
	m := s.merger
	n := m.tracker.latest()
	if !n.queue.Running {
		return nil, wire.Welcome{}, ErrQueueStopped
	}
	x, listed := n.holds(s.exchange.Epoch)
	if !listed {
		x = s.exchange
	}
	hello := m.hello
	if s.placed {
		hello.From, hello.Offset, hello.History = wire.FromOffset, s.offset, s.history
	} else {
		hello.From, hello.Time, hello.Since = m.origin.from, m.origin.micros, m.origin.since
	}
	return s.route.open(s.wanted, m.tracker, x, hello)
}

// readLog returns nil at the end marker.
func (s *stream) readLog(ctx context.Context, c *zmtp.Conn, welcome wire.Welcome) error {
	m := s.merger
	defer c.Close()
	defer context.AfterFunc(s.wanted, c.Close)()
	defer m.update(func() { s.conn, s.silentSince = nil, time.Now() })
	m.update(func() {
		if !s.placed {
			s.placed, s.offset, m.first.offsets[s.exchange.Epoch] = true, welcome.Offset, welcome.Offset
			m.first.histories[s.exchange.Epoch] = welcome.History
			m.trimmed = m.trimmed || welcome.Trimmed
		}
		s.conn, s.silentSince, m.reached = c, time.Time{}, true
	})
	s.history = welcome.History
	start := s.skipTo(welcome.Offset, welcome.Offset-s.offset)
	if welcome.Rewound > 0 {
		start.err = &Gap{Exchange: s.exchange.ID, Unknown: true, Rewound: welcome.Rewound}
	}
	s.pass(ctx, start)
	for {
		h, body, err := readFrame(c, wire.DeliveryLimit(welcome.MaxPayload), true)
		if err != nil {
			return err
		}
		switch h.Kind {
		case wire.Messages:
			d := m.newDelivery(h, body)
			d.count, d.offset = h.Count, h.Offset
			s.pass(ctx, d)
		case wire.Mark:
			if h.Offset > s.offset {
				s.pass(ctx, s.skipTo(h.Offset, h.Count))
			}
		case wire.History:
			if h.Offset > s.offset {
				s.pass(ctx, s.skipTo(h.Offset, 0))
			}
			s.history = h.Seq
		case wire.Fence:
			if h.Offset > s.offset { // another stream may be waiting for just this
				s.pass(ctx, s.skipTo(h.Offset, 0))
			}
			s.waitOutFence(ctx, wire.Positions(body))
		case wire.End:
			s.pass(ctx, s.skipTo(max(h.Offset, s.offset), h.Offset-s.offset))
			m.deliver(ctx, delivery{finishes: []int64{s.exchange.Epoch}})
			return nil
		default:
			return h.Kind.Unexpected()
		}
	}
}

// skipTo returns the delivery that moves the reader to offset, past so many that are no longer stored.
func (s *stream) skipTo(offset, lost int64) delivery {
	d := delivery{offset: offset}
	if lost > 0 && s.merger.everything {
		d.err = &Gap{Exchange: s.exchange.ID, Dropped: lost}
	} else if lost > 0 {
		d.err = &Gap{Exchange: s.exchange.ID, Unknown: true}
	}
	return d
}

// pass puts d in line. A bare offset takes its turn too: if it overtook another stream's messages,
// a position could lie beyond a fence and before what that fence waits for.
func (s *stream) pass(ctx context.Context, d delivery) {
	d.epoch, d.history = s.exchange.Epoch, s.history
	s.merger.deliver(ctx, d)
	s.merger.update(func() { s.offset = d.offset })
}

// waitOutFence returns when the other streams have passed the positions, or are gone.
func (s *stream) waitOutFence(ctx context.Context, positions []wire.Position) {
	m := s.merger
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, at := range positions {
		if at.Epoch > m.lastEpoch {
			m.tracker.doubt.Notify()
		}
		if m.changed.Until(ctx, &m.mu, func() bool { return s.hasPassed(at) }) != nil {
			return
		}
	}
}
