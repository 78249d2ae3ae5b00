package client

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/roq-go/roq/internal/protocol/wire"
)

// unlistedTimeout is how long a stream waits for a silent Exchange that the queue no longer lists. An
// Exchange that stops in good order ends its stream sooner.
const unlistedTimeout = 1500 * time.Millisecond

// failedOverTimeout is the least part of that wait to come after a failover. The rest may have passed before it.
const failedOverTimeout = 200 * time.Millisecond

// readStream is a subscriber's place in one Exchange. Its goroutine reconnects until the Exchange ends.
type readStream struct {
	merger    *merger
	exchange  Exchange
	connector connector
	// ctx ends when the subscriber gives up on the Exchange.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// history is the ID of the history that the stream has reached: see [Position]. Only the stream's
	// goroutine uses it.
	history int64

	// The merger's lock guards the other fields.
	conn *connection // nil between connections
	// offset counts the Exchange's messages that were delivered to the program, or were passed over.
	// hasOffset is false until the stream knows where it starts.
	offset    int64
	hasOffset bool
	// silentSince is when the stream began to wait for the Exchange. It is zero while it does not wait.
	silentSince time.Time
	// unlistedSince is when the queue was first seen without this Exchange.
	unlistedSince time.Time
	// atFence is true while the stream of a transient Exchange waits at a fence. notAwaited is true once
	// other streams no longer wait for this one, whose silence has been reported as a gap.
	atFence, notAwaited bool
}

// run reads the Exchange to its end. If the stream is given up before that, it reports a gap. ctx is the
// subscription's. It outlasts s.ctx, so that what was read, and that gap, are still delivered.
func (s *readStream) run(ctx context.Context) {
	m := s.merger
	defer s.cancel(nil)
	defer m.update(func() { delete(m.streams, s.exchange.Epoch) })
	for retry := m.tracker.kind.reconnect; ; {
		c, err := m.reader.connect(s)
		if err == nil {
			retry.Reset()
			err = c.serve(s.ctx, func() error { return m.reader.receive(ctx, s, c) })
			m.update(func() { s.conn, s.silentSince = nil, time.Now() })
		}
		if err == nil {
			return
		}
		if isFinal(err) {
			m.fail(queueError(m.tracker.name, err))
			return
		}
		var mayHaveMissed bool
		m.update(func() { m.lastErr, mayHaveMissed = err, m.subscribed || s.hasOffset })
		if !retry.Wait(s.ctx) {
			last := delivery{finishedEpochs: []int64{s.exchange.Epoch}}
			if view := m.tracker.view(); !view.endedAt(s.exchange.Epoch, s.offset) {
				last.err = &Gap{Exchange: s.exchange.ID, Unknown: true}
			}
			if mayHaveMissed {
				m.deliver(ctx, last)
			}
			return
		}
	}
}

// handleUnlisted gives up on an Exchange that the queue no longer lists, once nothing more comes from it.
func (s *readStream) handleUnlisted(view queueView, now time.Time) {
	s.unlistedSince = cmp.Or(s.unlistedSince, now)
	since := s.unlistedSince
	if slices.ContainsFunc(view.queue.Exchanges, func(x Exchange) bool { return x.ID == s.exchange.ID && x.Host != s.exchange.Host }) {
		since = since.Add(failedOverTimeout - unlistedTimeout)
	}
	if s.conn == nil || s.silentFor(since, now) > unlistedTimeout {
		s.cancel(errExchangeRemoved)
	}
}

// silentFor returns how long the stream has been waiting for the Exchange, not counting the time before since.
func (s *readStream) silentFor(since, now time.Time) time.Duration {
	if s.silentSince.IsZero() {
		return 0
	}
	return now.Sub(latest(s.silentSince, since))
}

// gapOf returns the [*Gap] for so many messages that the stream has missed, or nil if there are none.
// A subscriber with a filter cannot know how many of them it would have got.
func (s *readStream) gapOf(missed int64) error {
	switch {
	case missed <= 0:
		return nil
	case s.merger.filtered:
		return &Gap{Exchange: s.exchange.ID, Unknown: true}
	}
	return &Gap{Exchange: s.exchange.ID, Dropped: missed}
}

// mayPass reports whether s may go on past a fence. The caller holds the merger's lock.
func (s *readStream) mayPass(fence wire.EpochOffset) bool {
	if other := s.merger.streams[fence.Epoch]; other != nil {
		return other == s || other.notAwaited || other.offset >= fence.Offset
	}
	// An Exchange without a stream has either ended, or is not known yet and must be waited for.
	return fence.Epoch <= s.merger.lastEpoch
}
