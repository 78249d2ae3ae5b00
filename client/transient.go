package client

import (
	"context"
	"errors"
	"time"

	"github.com/roq-go/roq/internal/backoff"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// transientQueue is the [queueKind] of a queue that stores nothing. Each Exchange runs on one host,
// and a subscriber misses what passes while it is not connected.
var transientQueue = queueKind{
	newConnector: func(t *tracker) connector { return hostConnector{t} },
	newReader:    newTransientReader,
	readable:     (*queueView).runningExchange,
	reconnect:    backoff.Reconnect(),
	// Each batch costs system calls and wake-ups at every hop, so it is nearly as large as one read can take.
	batchSize: wire.MaxBatch - 8<<10,
	// A small window keeps a move short.
	window: 2 << 20,
	// The Exchange sends empty confirms while it slows a publisher down for a subscriber.
	emptyConfirmIsProgress: true,
}

func newTransientReader(m *merger, _ origin) exchangeReader {
	return &transientReader{merger: m, delivering: make(chan struct{}, 1)}
}

// hostConnector connects to the one host of a transient Exchange.
type hostConnector struct{ tracker *tracker }

func (h hostConnector) connect(ctx context.Context, x Exchange, hello wire.Hello) (*connection, error) {
	c, _, err := h.tracker.connectExchange(ctx, x, x.Host, zmtp.HandshakeTimeout, hello)
	return c, err
}

func (hostConnector) readFrame(c *connection, limit int) (wire.Frame, error) {
	return wire.ReadFrame(c.Conn, limit)
}

// fenceTimeout is how long a silent transient Exchange may keep another stream waiting at a fence.
const fenceTimeout = 5 * time.Second

// transientReader is the [exchangeReader] of a transient queue.
type transientReader struct {
	*merger
	// delivering is a lock that is held from the check for a duplicate until the delivery is queued. It is
	// a channel, because a wait for a mutex would stop simulated time while the program reads slowly.
	delivering chan struct{}
	// lastBatch has, by publisher, the first number of its latest batch. It reveals a batch that was
	// sent again to another Exchange after a crash.
	lastBatch recentMap[uint64, int64]
}

func (r *transientReader) startStreams(ctx context.Context, view queueView) {
	unseen := view.queue.LastEpoch - r.lastEpoch
	for _, x := range view.queue.Exchanges {
		if _, running := view.runningExchange(x.Epoch); running && x.Epoch > r.lastEpoch {
			unseen--
			s := r.addStream(ctx, x)
			r.goroutines.Go(func() { s.run(ctx) })
		}
	}
	if unseen > 0 && r.subscribed {
		r.goroutines.Go(func() { r.deliver(ctx, delivery{err: &Gap{Unknown: true}}) })
	}
}

// ready does not wait for an Exchange that is still starting, since that lets publishers in only
// after a warm-up in which subscribers connect.
func (r *transientReader) ready() bool {
	view, some := r.tracker.view(), false
	for epoch, s := range r.streams {
		if x, _ := view.runningExchange(epoch); !s.hasOffset && x.State != ExchangeStarting {
			return false
		}
		some = some || s.hasOffset
	}
	return some
}

func (r *transientReader) connect(s *readStream) (*connection, error) {
	return s.connector.connect(s.ctx, s.exchange, r.hello)
}

func (r *transientReader) receive(ctx context.Context, s *readStream, c *connection) error {
	r.mu.Lock()
	missed, isGap := c.welcome.Offset-s.offset, r.subscribed || s.hasOffset
	s.conn, s.hasOffset, s.notAwaited, s.silentSince = c, true, false, time.Time{}
	r.mu.Unlock()
	if isGap && missed > 0 {
		r.deliver(ctx, delivery{err: s.gapOf(missed)})
	}
	for offset := c.welcome.Offset; ; {
		r.update(func() { s.offset, s.silentSince = offset, time.Now() })
		frame, err := s.connector.readFrame(c, frameLimit(c.welcome.MaxPayload))
		if err != nil {
			return err
		}
		var notAwaited bool
		r.update(func() { s.silentSince, notAwaited = time.Time{}, s.notAwaited })
		if notAwaited {
			return errors.New("the Exchange was given up") // What this connection still holds is older than what has been delivered since.
		}
		switch frame.Kind {
		case wire.Messages:
			offset = frame.Messages().Offset
			r.deliverOnce(ctx, s, frame.Messages())
		case wire.Mark:
			offset = frame.Mark().Offset
			if missed := frame.Mark().Missed; missed > 0 {
				r.deliver(ctx, delivery{err: &Gap{Exchange: s.exchange.ID, Dropped: missed}})
			}
		case wire.Fence:
			fence := frame.Fence()
			offset = fence.Offset
			for _, position := range fence.Positions {
				r.waitAtFence(ctx, s, position)
			}
		case wire.End:
			return nil
		default:
			return frame.Kind.Unexpected()
		}
	}
}

// deliverOnce delivers a batch, unless it is a duplicate.
func (r *transientReader) deliverOnce(ctx context.Context, s *readStream, frame wire.MessagesFrame) {
	d := s.newDelivery(frame.WithTime(0))
	r.delivering <- struct{}{}
	defer func() { <-r.delivering }()
	if frame.Publisher != 0 { // A plain ZeroMQ publisher has no number, and sends nothing twice.
		if frame.First <= r.lastBatch.get(frame.Publisher) {
			return
		}
		r.lastBatch.put(frame.Publisher, frame.First)
	}
	r.deliver(ctx, d)
}

// waitAtFence returns when the stream that the fence names has passed it, has ended, or has been silent
// for too long. A fence names only what happened before it, so two streams cannot wait for each other.
func (r *transientReader) waitAtFence(ctx context.Context, s *readStream, fence wire.EpochOffset) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s.atFence = true
	defer func() { s.atFence = false }()
	passed := func() bool { return s.mayPass(fence) }
	for since := time.Now(); !passed() && ctx.Err() == nil; {
		step, cancel := context.WithTimeout(ctx, fenceTimeout/10)
		err := r.changed.Until(step, &r.mu, passed)
		cancel()
		other := r.streams[fence.Epoch]
		switch {
		case err == nil:
		case other == nil && time.Since(since) > fenceTimeout:
			return // If the subscriber learns of that Exchange later, its stream starts with a gap.
		case other != nil && other.silentFor(since, time.Now()) > fenceTimeout:
			other.notAwaited = true
			r.mu.Unlock()
			r.deliver(ctx, delivery{err: &Gap{Exchange: other.exchange.ID, Unknown: true}})
			r.mu.Lock()
		}
	}
}

// reportProgress tells the Exchanges that the program still reads, so that they slow the publishers
// down and drop nothing. It tells all of them, since a stream that waits at a fence reads nothing itself.
func (r *transientReader) reportProgress() {
	r.mu.Lock()
	defer r.mu.Unlock()
	keptAlive := r.keptAlive.Swap(false)
	reads := r.meter.advanced() || keptAlive
	for _, s := range r.streams {
		reads = reads || s.atFence && r.programWaits.Load()
	}
	for _, s := range r.streams {
		if reads && s.conn != nil && s.conn.Pending() == 0 {
			_ = wire.Frame{Kind: wire.Progress}.Write(s.conn.Conn) // If this fails, so does the stream's read.
		}
	}
}
