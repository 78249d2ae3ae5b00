package client

import (
	"context"
	"math"
	"time"

	"github.com/roq-go/roq/internal/backoff"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// durableQueue is the [queueKind] of a queue that stores its messages. Each Exchange has replicas, of
// which the leader serves clients. A message keeps its offset, so a subscriber resumes exactly.
var durableQueue = queueKind{
	newConnector: func(t *tracker) connector { return &leaderConnector{tracker: t} },
	newReader:    newDurableReader,
	readable:     (*queueView).exchange, // A stopped queue keeps its messages.
	// The back-off is short, because the wait is usually for an election.
	reconnect: backoff.Backoff{Min: 20 * time.Millisecond, Max: 200 * time.Millisecond},
	// A batch becomes an entry of the log, which is read whole.
	batchSize: 128 << 10,
	// The window is wide, so that many batches arrive while one fsync runs.
	window:               4 << 20,
	resendToSameExchange: true,
	rememberedFor:        wire.ResendHorizon / 2,
}

// newDurableReader also sets the subscriber's first position. Unless the subscriber resumes from a saved one,
// the offsets in it are filled in as the streams connect.
func newDurableReader(m *merger, from origin) exchangeReader {
	m.start = from.saved.compact()
	if queue := m.tracker.view().queue; !from.resumes() {
		m.start = newPosition(queue)
	}
	return &durableReader{merger: m, from: from, stoppedAt: map[int64]int64{}}
}

// durableReader is the [exchangeReader] of a durable queue.
type durableReader struct {
	*merger
	from origin
	// connectedOnce is set when any leader has answered. The merger's lock guards it.
	connectedOnce bool
	// stoppedAt has, by epoch, the offsets of the streams that have stopped because of the merger's until.
	// The merger's lock guards it.
	stoppedAt map[int64]int64
}

// startStreams also reports a gap for the Exchanges that were removed before the subscriber had read them.
func (r *durableReader) startStreams(ctx context.Context, view queueView) {
	var removed delivery
	for epoch := r.lastEpoch + 1; epoch <= view.queue.LastEpoch && !r.isAfterEnd(epoch); epoch++ {
		x, listed := view.exchange(epoch)
		offset := r.start.offset(epoch)
		// In an Exchange that is older than a new subscriber, the leader finds the offset to start at.
		hasOffset := r.from.resumes() || epoch > r.start.floorEpoch
		// Only a sealed Exchange can have been read to its end, so any other was restored from a backup,
		// and is read from offset 0.
		restored := listed && hasOffset && offset == offsetFinished && x.State != ExchangeSealed
		switch {
		case listed && (!hasOffset || offset != offsetFinished || restored):
			s := r.addStream(ctx, x)
			s.offset, s.history, s.hasOffset = max(offset, 0), r.start.histories[epoch], hasOffset
			r.goroutines.Go(func() {
				if restored {
					r.advance(ctx, s, delivery{err: &Gap{Exchange: x.ID, Unknown: true}})
				}
				s.run(ctx)
			})
		case offset != offsetFinished:
			removed.finishedEpochs = append(removed.finishedEpochs, epoch)
			if !view.endedAt(epoch, offset) {
				removed.err = &Gap{Unknown: true}
			}
		}
	}
	if len(removed.finishedEpochs) > 0 {
		r.goroutines.Go(func() { r.deliver(ctx, removed) })
	}
}

// ready waits until every stream knows the offset at which it starts, and one has connected. While
// last values come first, there are no streams yet.
func (r *durableReader) ready() bool {
	for _, s := range r.streams {
		if !s.hasOffset {
			return false
		}
	}
	return r.connectedOnce || r.start.inValues
}

// connect asks the Exchange's leader for the messages after the stream's offset.
func (r *durableReader) connect(s *readStream) (*connection, error) {
	view := r.tracker.view()
	if !view.queue.Running {
		return nil, ErrQueueStopped
	}
	x, listed := view.exchange(s.exchange.Epoch)
	if !listed {
		x = s.exchange
	}
	hello := r.hello
	if s.hasOffset {
		hello.From, hello.Offset, hello.History = wire.FromOffset, s.offset, s.history
	} else {
		r.from.fill(&hello, x.Epoch)
	}
	return s.connector.connect(s.ctx, x, hello)
}

func (r *durableReader) receive(ctx context.Context, s *readStream, c *connection) error {
	r.begin(ctx, s, c)
	for end := r.endOf(s); s.offset < end; {
		frame, err := s.connector.readFrame(c, frameLimit(c.welcome.MaxPayload))
		if err != nil {
			return err
		}
		switch frame.Kind {
		case wire.Stored, wire.Messages:
			if stored := storedOf(frame); stored.Offset <= end {
				r.advance(ctx, s, s.newDelivery(stored))
			} else { // An end lies between two batches, so none of these messages is before it.
				r.skipTo(ctx, s, end, 0)
			}
		case wire.Mark:
			r.skipTo(ctx, s, frame.Mark().Offset, frame.Mark().Missed)
		case wire.History:
			r.skipTo(ctx, s, frame.History().Offset, 0)
			s.history = frame.History().ID
		case wire.Fence:
			fence := frame.Fence()
			r.skipTo(ctx, s, fence.Offset, 0) // Another stream may be waiting for this one to reach the offset.
			if !r.waitAtFences(ctx, s, fence.Positions) {
				end = s.offset
			}
		case wire.End: // An Exchange ends only when it is empty, so what was not read has been trimmed.
			r.skipTo(ctx, s, frame.End().Offset, frame.End().Offset-s.offset)
			r.deliver(ctx, delivery{finishedEpochs: []int64{s.exchange.Epoch}})
			return nil
		default:
			return frame.Kind.Unexpected()
		}
	}
	r.update(func() { r.stoppedAt[s.exchange.Epoch] = s.offset })
	return nil
}

// storedOf decodes a frame of messages from a durable Exchange. A leader of level 1 does not send their time.
func storedOf(frame wire.Frame) wire.StoredFrame {
	if frame.Kind == wire.Messages {
		return frame.Messages().WithTime(0)
	}
	return frame.Stored()
}

// endOf returns the offset at which a stream stops.
func (r *durableReader) endOf(s *readStream) int64 {
	if r.until.queue == "" {
		return math.MaxInt64
	}
	return r.until.offset(s.exchange.Epoch)
}

// isAfterEnd reports whether the Exchange of this epoch is newer than the place where the subscriber stops.
func (r *durableReader) isAfterEnd(epoch int64) bool {
	return r.until.queue != "" && epoch > r.until.floorEpoch
}

// begin moves the stream to the offset at which a new connection starts, with a gap if that is not
// where the stream was.
func (r *durableReader) begin(ctx context.Context, s *readStream, c *connection) {
	welcome, epoch := c.welcome, s.exchange.Epoch
	r.update(func() {
		if !s.hasOffset {
			s.offset, s.hasOffset = welcome.Offset, true
			r.start.offsets[epoch], r.start.histories[epoch] = welcome.Offset, welcome.History
			r.trimmed = r.trimmed || welcome.Trimmed
		}
		s.conn, s.silentSince, r.connectedOnce = c, time.Time{}, true
	})
	s.history = welcome.History
	d := delivery{offset: welcome.Offset, err: s.gapOf(welcome.Offset - s.offset)}
	if welcome.Rewound > 0 {
		d.err = &Gap{Exchange: s.exchange.ID, Unknown: true, Rewound: welcome.Rewound}
	}
	r.advance(ctx, s, d)
}

// skipTo moves the stream forward to offset. Of the messages on the way, missed are no longer stored,
// and the others did not match the subscriber's prefixes.
func (r *durableReader) skipTo(ctx context.Context, s *readStream, offset, missed int64) {
	if offset > s.offset {
		r.advance(ctx, s, delivery{offset: offset, err: s.gapOf(missed)})
	}
}

// advance delivers d, and then moves the stream to d's offset. A bare offset goes through the channel too,
// so that the [Position] cannot get ahead of messages that other streams have delivered before it.
func (r *durableReader) advance(ctx context.Context, s *readStream, d delivery) {
	d.epoch, d.history = s.exchange.Epoch, s.history
	r.deliver(ctx, d)
	r.update(func() { s.offset = d.offset })
}

// waitAtFences returns when the streams that the fences name have passed them, or have ended. It reports
// false if one has stopped short of its fence. What follows is then newer than the subscriber's end too.
func (r *durableReader) waitAtFences(ctx context.Context, s *readStream, fences []wire.EpochOffset) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, fence := range fences {
		if r.isAfterEnd(fence.Epoch) {
			return false
		}
		if fence.Epoch > r.lastEpoch { // The fence names an Exchange that the subscriber does not know yet.
			r.tracker.needLookup.Notify()
		}
		if r.changed.Until(ctx, &r.mu, func() bool { return s.mayPass(fence) }) != nil {
			break
		}
		if offset, stopped := r.stoppedAt[fence.Epoch]; stopped && offset < fence.Offset {
			return false
		}
	}
	return true
}

// reportProgress does nothing, because a durable Exchange never waits for a subscriber.
func (*durableReader) reportProgress() {}
