package client

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/notify"
	"github.com/roq-go/roq/internal/protocol/keyspace"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// merger runs a [readStream] for each of a queue's Exchanges, and merges what they read into one
// channel of deliveries.
//
// When a publisher moves, its new Exchange sends subscribers a fence: the position of the publisher's
// last message on the old Exchange. The new Exchange's stream waits there until the old one's has delivered
// everything up to that position. So each publisher's messages stay in order. See
// [durableReader.waitAtFences] and [readStream.mayPass].
type merger struct {
	tracker *tracker
	reader  exchangeReader
	hello   wire.Hello
	// until is where the streams stop, unless it is zero.
	until Position
	// filtered is true if the subscriber has asked for only some messages.
	filtered   bool
	borrow     bool
	deliveries chan delivery
	// readLimiter bounds the bytes of the deliveries in roqd's own clients. In other clients it is nil.
	readLimiter *memory.ReadLimiter
	meter       readMeter
	// programWaits is true while the program waits for a delivery.
	programWaits atomic.Bool
	// keptAlive is true if the program has called KeepAlive since the last report of progress.
	keptAlive atomic.Bool
	// fail ends the subscription with an error.
	fail       context.CancelCauseFunc
	goroutines sync.WaitGroup

	mu      sync.Mutex
	changed notify.Cond
	// streams holds the streams that have not ended, by their Exchange's epoch.
	streams map[int64]*readStream
	// lastEpoch is the highest epoch that the merger has seen. An Exchange up to it that has no stream has ended.
	lastEpoch int64
	// subscribed is set when Subscribe returns. Messages that were missed before that are no gap.
	subscribed bool
	// lastErr says why a stream's last connection failed, and ended why the subscription is over.
	lastErr, ended error
	// start is the position at which the subscriber of a durable queue begins.
	start Position
	// trimmed says that retention had passed the time at which the subscriber was to begin.
	trimmed bool
}

// errUntilEnd ends the merger of a subscriber that has read all that it was to read.
var errUntilEnd = errors.New("the subscriber has reached its end")

func newMerger(t *tracker, config SubscriberConfig, from origin, until Position) *merger {
	m := &merger{
		tracker:     t,
		until:       until,
		borrow:      config.Borrow,
		hello:       wire.Hello{Service: wire.Subscribe, Sample: config.Sample, Lossy: config.Lossy, Patterns: slices.Clone(config.Patterns)},
		deliveries:  make(chan delivery, 4),
		readLimiter: t.client.memory.Pool(memory.GatewaySubscribe).ReadLimiter(),
		streams:     map[int64]*readStream{},
	}
	prefixes := config.Prefixes
	if len(prefixes) == 0 && len(config.Patterns) == 0 {
		prefixes = []string{""}
	}
	for _, prefix := range prefixes {
		m.hello.Prefixes = append(m.hello.Prefixes, []byte(prefix))
	}
	m.filtered = !slices.Contains(prefixes, "") || config.Sample > 1
	m.reader = t.kind.newReader(m, from)
	return m
}

// run follows the queue until ctx ends, the subscriber is refused, or its streams have been read: up to
// until, or to their ends if the queue is gone. The caller runs the tracker.
func (m *merger) run(ctx context.Context) {
	ctx, m.fail = context.WithCancelCause(ctx)
	if m.start.inValues {
		if err := m.readLastValues(ctx); err != nil {
			m.fail(err)
		}
	}
	var awaitingEnd sync.WaitGroup
	defer awaitingEnd.Wait()
	if m.until.queue != "" { // Exchanges that are newer than until get no streams, so these are all.
		m.updateStreams(ctx, m.tracker.view())
		awaitingEnd.Go(func() {
			m.goroutines.Wait()
			m.fail(errUntilEnd)
		})
	}
	ticker := time.NewTicker(wire.ProgressInterval)
	defer ticker.Stop()
	for ctx.Err() == nil {
		view, viewChanged := m.tracker.watch()
		if errors.Is(view.ended, ErrRefused) { // This comes first, so that the streams which it ends report no gaps.
			m.fail(view.ended)
			break
		}
		streams := m.updateStreams(ctx, view)
		if streams == 0 && view.ended != nil {
			m.fail(view.ended)
		}
		select {
		case <-viewChanged:
		case <-ticker.C:
			m.reader.reportProgress()
			if kpi := m.meter.report(m.tracker.id, view.kpiPeriod, time.Now()); kpi != nil {
				m.tracker.sendStatus(wire.Status{KPI: kpi})
			}
		case <-ctx.Done():
		}
	}
	m.goroutines.Wait()
	m.readLimiter.Close()
	m.update(func() { m.ended = context.Cause(ctx) })
	close(m.deliveries)
}

// updateStreams starts a stream for each new Exchange, gives up on Exchanges that have gone, and returns
// the number of streams. It holds the lock throughout, so that no fence is checked while only some of
// the new streams exist.
func (m *merger) updateStreams(ctx context.Context, view queueView) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	if view.queue.LastEpoch > m.lastEpoch {
		m.reader.startStreams(ctx, view)
		m.lastEpoch = view.queue.LastEpoch
		m.changed.Broadcast()
	}
	for epoch, s := range m.streams {
		if _, ok := m.tracker.kind.readable(&view, epoch); !ok {
			s.handleUnlisted(view, time.Now())
		}
	}
	return len(m.streams)
}

// addStream returns a new stream for x, which the caller must run. The caller holds the lock.
func (m *merger) addStream(ctx context.Context, x Exchange) *readStream {
	s := &readStream{merger: m, exchange: x, connector: m.tracker.kind.newConnector(m.tracker), silentSince: time.Now()}
	s.ctx, s.cancel = context.WithCancelCause(ctx)
	m.streams[x.Epoch] = s
	return s
}

// awaitReady waits until no later message can be missed without a gap, and returns the first position.
func (m *merger) awaitReady(ctx context.Context) (_ Position, trimmed bool, _ error) {
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.changed.Until(ctx, &m.mu, func() bool { return m.reader.ready() || m.ended != nil }); err != nil {
		return Position{}, false, openingError(m.tracker.name, err, m.lastErr)
	}
	m.subscribed = true
	if errors.Is(m.ended, errUntilEnd) {
		return m.start.compact(), m.trimmed, nil
	}
	return m.start.compact(), m.trimmed, m.ended
}

// update makes a change under the lock, and wakes all that wait for one.
func (m *merger) update(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
	m.changed.Broadcast()
}

// deliver passes d to the program. It blocks while the deliveries channel is full, and drops d if ctx ends.
func (m *merger) deliver(ctx context.Context, d delivery) {
	if ctx.Err() != nil {
		return // If an earlier delivery was dropped, this one would move the position past its messages.
	}
	m.readLimiter.Add(d.size())
	select {
	case m.deliveries <- d:
	case <-ctx.Done():
	}
	if d.size() > 0 {
		_ = m.readLimiter.Wait(ctx) // It fails only when ctx ends, which also ends the caller.
	}
}

// next waits for the next delivery. It returns false if ctx ends, or the subscriber is closed or at its end.
func (m *merger) next(ctx context.Context) (delivery, bool) {
	m.programWaits.Store(true)
	defer m.programWaits.Store(false)
	select {
	case d, open := <-m.deliveries:
		if open || errors.Is(m.ended, errTurnOver) {
			return d, true
		}
		return delivery{err: m.ended}, !errors.Is(m.ended, ErrClosed) && !errors.Is(m.ended, errUntilEnd)
	case <-ctx.Done():
		return delivery{}, false
	}
}

// delivery is one item in the channel from a subscriber's streams to the program. It has messages, or an
// error such as a [*Gap], or only a new offset for the subscriber's [Position]. It is unrelated to a
// publisher's [DeliveryError].
type delivery struct {
	messages message.Batch
	sent     time.Time
	// exchange is the ID of the Exchange that the messages come from.
	exchange int
	// buffer holds the messages of a subscriber with Borrow set. Otherwise it is nil.
	buffer *pooledBuffer
	err    error

	// The other fields are for a durable queue. The messages end at offset in the Exchange of this
	// epoch, and belong to this history.
	epoch, offset, history int64
	stored                 time.Time
	// finishedEpochs lists the Exchanges that have no more messages for the subscriber.
	finishedEpochs []int64

	// values describes each of the messages, if they are last values. nextValue is then the ID to go on from after them.
	// endsValues says that there are no more.
	values     []valuePlace
	nextValue  *keyspace.KeyID
	endsValues bool
}

func (d *delivery) size() int { return len(d.messages.Bytes) }

// newDelivery copies the messages of a frame out of their connection's buffer.
func (s *readStream) newDelivery(frame wire.StoredFrame) delivery {
	d := delivery{
		messages: frame.Batch, sent: timeOfMicros(frame.SentMicros),
		exchange: s.exchange.ID, offset: frame.Offset, stored: timeOfMicros(frame.StoredMicros),
	}
	if s.merger.borrow && d.size() >= minPooledSize && d.size() <= len(pooledBuffer{}) {
		d.buffer = bufferPool.Get().(*pooledBuffer)
		d.messages.Bytes = append(d.buffer[:0], frame.Batch.Bytes...)
	} else {
		d.messages.Bytes = zmtp.Retain(frame.Batch.Bytes)
	}
	return d
}

// timeOfMicros converts a frame's Unix time, in which 0 means unknown.
func timeOfMicros(micros int64) time.Time {
	if micros == 0 {
		return time.Time{}
	}
	return time.UnixMicro(micros)
}

// frameLimit bounds a frame of messages from an Exchange. The largest has a full batch from a plain
// publisher, with an empty ID added to each message, and then one message of the greatest size.
func frameLimit(maxPayload int) int { return 2*wire.MaxBatch + maxPayload + 2*wire.Overhead }

// pooledBuffer is memory that is used for one delivery after another.
type pooledBuffer [zmtp.ChunkSize]byte

// minPooledSize keeps a small delivery out of a pooledBuffer, all of which an idle subscriber would hold.
const minPooledSize = 16 << 10

var bufferPool = sync.Pool{New: func() any { return new(pooledBuffer) }}

func (b *pooledBuffer) release() {
	if b != nil {
		bufferPool.Put(b)
	}
}
