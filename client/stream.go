package client

import (
	"context"
	"errors"
	"time"

	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const (
	// unlistedSilence is how long an Exchange that the queue no longer has may be silent. One that is
	// stopping in good order sends its end marker sooner.
	unlistedSilence = 1500 * time.Millisecond
	// fenceSilence is how long a silent Exchange may keep another stream waiting at a fence.
	fenceSilence = 5 * time.Second
)

var errGivenUp = errors.New("the Exchange was given up")

// stream reads one run of one Exchange. The merger's lock guards the fields that change.
type stream struct {
	merger   *merger
	exchange Exchange
	// wanted ends when the stream is given up for good.
	wanted context.Context
	giveUp context.CancelFunc
	route  route // its goroutine's own

	conn    *zmtp.Conn
	started bool  // it has been attached at least once
	offset  int64 // what it has passed
	// silentSince is when it began to wait for the Exchange, and zero while it has work in hand.
	silentSince time.Time
	unlisted    time.Time
	// excused is true while it holds up no fence, because its silence was reported as a gap.
	excused bool
	fenced  bool
	// placed is true once the stream of a durable Exchange knows the offset at which it starts.
	placed bool
	// history is that of the durable Exchange's messages at hand. It is the goroutine's own.
	history int64
}

func newStream(ctx context.Context, m *merger, x Exchange, now time.Time) *stream {
	s := &stream{merger: m, exchange: x, silentSince: now}
	s.wanted, s.giveUp = context.WithCancel(ctx)
	return s
}

// judge gives the stream up if the queue has dropped its Exchange and nothing more is coming.
func (s *stream) judge(listed bool, now time.Time) {
	if !listed && s.unlisted.IsZero() {
		s.unlisted = now
	}
	if !listed && (s.conn == nil || s.silentFor(s.unlisted, now) > unlistedSilence) {
		s.giveUp()
	}
}

func (s *stream) silentFor(since, now time.Time) time.Duration {
	if s.silentSince.IsZero() {
		return 0
	}
	return now.Sub(latest(s.silentSince, since))
}

func (s *stream) run(ctx context.Context) {
	m := s.merger
	defer s.giveUp()
	defer m.update(func() { delete(m.streams, s.exchange.Epoch) })
	open, read := s.open, s.read
	if m.tracker.durable {
		open, read = s.openLog, s.readLog
	}
	for retry := redialPace(m.tracker.durable); ; {
		c, welcome, err := open()
		if err == nil {
			retry.Reset()
			if err = read(ctx, c, welcome); err == nil {
				return
			}
			s.route.lost(err)
		}
		if isFinal(err) {
			m.fail(queueError(m.tracker.latest().queue.Name, err))
			return
		}
		var owed bool
		m.update(func() { m.lastErr, owed = err, m.promised || s.started || s.placed })
		if !retry.Wait(s.wanted) {
			last := delivery{finishes: []int64{s.exchange.Epoch}}
			if n := m.tracker.latest(); !n.endsAt(s.exchange.Epoch, s.offset) {
				last.err = &Gap{Exchange: s.exchange.ID, Unknown: true}
			}
			if owed {
				m.deliver(ctx, last)
			}
			return
		}
	}
}

func (s *stream) open() (*zmtp.Conn, wire.Welcome, error) {
	return s.route.open(s.wanted, s.merger.tracker, s.exchange, s.merger.hello)
}

// read returns nil at the end marker.
func (s *stream) read(ctx context.Context, c *zmtp.Conn, welcome wire.Welcome) error {
	m := s.merger
	defer c.Close()
	defer context.AfterFunc(s.wanted, c.Close)()
	defer m.update(func() { s.conn, s.silentSince = nil, time.Now() })

	m.mu.Lock()
	missed, owed := welcome.Offset-s.offset, m.promised || s.started
	s.conn, s.started, s.excused, s.silentSince = c, true, false, time.Time{}
	m.mu.Unlock()
	if owed && missed > 0 {
		s.reportGap(ctx, missed, !m.everything)
	}
	for offset := welcome.Offset; ; {
		m.update(func() { s.offset, s.silentSince = offset, time.Now() })
		h, body, err := wire.Read(c, wire.DeliveryLimit(welcome.MaxPayload))
		if err != nil {
			return err
		}
		var excused bool
		m.update(func() { s.silentSince, excused = time.Time{}, s.excused })
		if excused {
			return errGivenUp // what it still holds is older than what has been delivered since
		}
		switch offset = h.Offset; h.Kind {
		case wire.Messages:
			m.deliverOnce(ctx, h, body)
		case wire.Mark:
			if h.Count > 0 {
				s.reportGap(ctx, h.Count, false)
			}
		case wire.Fence:
			for _, position := range wire.Positions(body) {
				s.waitAtFence(ctx, position)
			}
		case wire.End:
			return nil
		default:
			return h.Kind.Unexpected()
		}
	}
}

func (s *stream) reportGap(ctx context.Context, dropped int64, unknown bool) {
	if unknown {
		dropped = 0
	}
	s.merger.deliver(ctx, delivery{err: &Gap{Exchange: s.exchange.ID, Dropped: dropped, Unknown: unknown}})
}

// hasPassed reports whether a fence at this position lets s go on. The caller holds the merger's lock.
func (s *stream) hasPassed(at wire.Position) bool {
	if other := s.merger.streams[at.Epoch]; other != nil {
		return other == s || other.excused || other.offset >= at.Offset
	}
	return at.Epoch <= s.merger.lastEpoch
}

// waitAtFence returns when the other stream has passed the position, has gone, or has been silent for
// too long. Fences follow real time, so two streams cannot wait for each other.
func (s *stream) waitAtFence(ctx context.Context, at wire.Position) {
	m := s.merger
	m.mu.Lock()
	defer m.mu.Unlock()
	s.fenced = true
	defer func() { s.fenced = false }()
	passed := func() bool { return s.hasPassed(at) }
	for since := time.Now(); !passed() && ctx.Err() == nil; {
		step, cancel := context.WithTimeout(ctx, fenceSilence/10)
		err := m.changed.Until(step, &m.mu, passed)
		cancel()
		other := m.streams[at.Epoch]
		switch {
		case err == nil:
		case other == nil && time.Since(since) > fenceSilence:
			return // if that Exchange is ever heard of, its stream starts with a gap
		case other != nil && other.silentFor(since, time.Now()) > fenceSilence:
			other.excused = true
			m.mu.Unlock()
			other.reportGap(ctx, 0, true)
			m.mu.Lock()
		}
	}
}
