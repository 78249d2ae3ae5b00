package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/petermattis/goid"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/notify"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// maxKey bounds the size of a key.
const maxKey = 32 << 10

// PublisherConfig describes a publisher. Only Queue is needed.
type PublisherConfig struct {
	Queue string
	// BufferBytes bounds the unconfirmed messages; past it, Publish blocks. The default is 16 MiB.
	BufferBytes int
	// SendTimeout is how long a connection may take no bytes, and ConfirmTimeout how long it may
	// leave written messages unanswered. After either the publisher reconnects and sends them again.
	// The defaults are 10 s.
	SendTimeout, ConfirmTimeout time.Duration
	// DeliveryTimeout is how long a message may wait through all such attempts. The default is a
	// minute, and the limit 5 minutes. It does not run while a transient Exchange says that it is
	// slowing this publisher for a subscriber.
	DeliveryTimeout time.Duration
	// KeepTrying gives no message up while the queue exists and the user may publish to it, however long
	// it is full, stopped or unavailable. Publish, Flush and Close block meanwhile, and Abort ends that.
	// A message in doubt is sent again even where its Exchange can no longer recognise it, which after
	// 5 minutes may store it twice.
	KeepTrying bool
	// Compress sends batches compressed where that makes them smaller. The Exchange decompresses them.
	Compress bool
	// Heartbeat, if set, gets the publisher's Stats every 5 s. A slow one delays only the next call
	// and Close, which waits for it: it must not close the publisher or the client itself.
	Heartbeat func(PublisherStats)
	// OnFailure, if set, gets each message that is given up, once, before Flush or a [Receipt] reports
	// it. The publisher waits for it: it must return soon, and must not use the publisher.
	OnFailure func(*DeliveryError)
}

func (c *PublisherConfig) fillDefaults() error {
	const longest = wire.ResendHorizon / 2
	if c.BufferBytes < 0 || min(c.SendTimeout, c.ConfirmTimeout, c.DeliveryTimeout) < 0 || c.DeliveryTimeout > longest {
		return fmt.Errorf("a publisher's limits cannot be negative, nor its DeliveryTimeout over %v", longest)
	}
	c.BufferBytes = cmp.Or(c.BufferBytes, 16<<20)
	c.SendTimeout = cmp.Or(c.SendTimeout, 10*time.Second)
	c.ConfirmTimeout = cmp.Or(c.ConfirmTimeout, 10*time.Second)
	c.DeliveryTimeout = cmp.Or(c.DeliveryTimeout, time.Minute)
	return nil
}

// Publisher sends messages to one queue, where subscribers get them in the order of the Publish
// calls. On a keyed queue that holds for each ordering key, and each message goes to the Exchange that
// is its key's home. It is safe for concurrent use.
type Publisher struct {
	// Publish adds a message to a batch in the sendBuffer of a lane. sendLoop, in placement.go, chooses an
	// Exchange, and has a sendStream write the batches there and read the confirms. A batch leaves the
	// buffer when it is confirmed or given up. On a keyed queue, routing.go runs a lane for each Exchange.

	config       PublisherConfig
	id           []byte   // the publisher's ID, which every message carries
	tracker      *tracker // follows the queue's Exchanges, and this publisher's assignment
	stop         context.CancelFunc
	goroutines   sync.WaitGroup
	removeCloser func()
	// mayUseAttributes is set once the cluster is known to have level 2.
	mayUseAttributes atomic.Bool

	mu      sync.Mutex
	changed notify.Cond
	lanes   []*lane
	memory  bufferMemory
	// router is nil unless the queue is keyed.
	router *keyRouter
	// next is the number that the next message gets.
	next     int64
	failures failureReports
	meter    sendMeter
	// maxPayload and subscribers are as the Exchanges last gave them. maxPayload is 0 until one has.
	maxPayload, subscribers int
	// ended says why the publisher takes no more messages.
	ended error
}

// Publisher opens a publisher with the default settings. The context bounds only the opening.
func (c *Client) Publisher(ctx context.Context, queue string) (*Publisher, error) {
	return c.PublisherWith(ctx, PublisherConfig{Queue: queue})
}

// PublisherWith opens a publisher, and returns once it has reached an Exchange.
func (c *Client) PublisherWith(ctx context.Context, config PublisherConfig) (*Publisher, error) {
	if err := config.fillDefaults(); err != nil {
		return nil, err
	}
	t, err := c.newTracker(ctx, config.Queue, wire.MonitorPublisher)
	if err != nil {
		return nil, err
	}
	p := newPublisher(config, t)
	if err := p.start(); err != nil {
		return nil, err
	}
	if err := p.awaitConnection(ctx); err != nil {
		return nil, errors.Join(err, p.Abort())
	}
	return p, nil
}

func newPublisher(config PublisherConfig, t *tracker) *Publisher {
	p := &Publisher{
		config: config, id: []byte(t.id), tracker: t, next: 1,
		memory:   bufferMemory{pool: t.client.memory.Pool(memory.GatewayPublish)},
		failures: failureReports{flushing: map[int64]int64{}},
		meter:    sendMeter{opened: time.Now()},
	}
	keyed := t.view().queue.Keyed
	if keyed != nil {
		p.router = &keyRouter{parts: keyed.Parts, firstUnused: 1}
	}
	p.addLane(1)
	if keyed != nil {
		p.updateRoutes()
	}
	return p
}

func (p *Publisher) start() (err error) {
	p.mu.Lock() // The client may call Close as soon as it has the closer.
	defer p.mu.Unlock()
	p.removeCloser, err = p.tracker.client.addCloser(p.Close)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(p.tracker.client.ctx)
	p.stop = stop
	p.goroutines.Go(func() { p.tracker.run(ctx) })
	send := p.sendLoop
	if p.router != nil {
		send = p.routeLoop
	}
	p.goroutines.Go(func() { p.end(send(ctx)) })
	// The timeouts have a goroutine of their own, since the one that sends may be stuck in a dial.
	p.goroutines.Go(func() { clock.Every(ctx, timeoutCheckPeriod, p.checkTimeouts) })
	if p.config.Heartbeat != nil {
		p.goroutines.Go(func() { p.callHeartbeat(ctx) })
	}
	return nil
}

func (p *Publisher) awaitConnection(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.changed.Until(ctx, &p.mu, func() bool { return p.maxPayload > 0 || p.ended != nil }); err != nil {
		return openingError(p.config.Queue, err, p.lastError(p.lanes[0]))
	}
	return p.ended
}

// Publish copies a message into the buffer, from which it is sent at once. It blocks only while the
// buffer is full. An error means that this message was not taken. Once the publisher has given up on
// earlier ones, Publish returns that [*DeliveryError] until Flush has reported it. On a keyed queue it
// does so only for the keys that had the same home as one of those.
//
// A refusal, as when the user is removed, ends the publisher: it gives up on all that is unconfirmed,
// and every later Publish fails with [ErrRefused].
func (p *Publisher) Publish(ctx context.Context, key, payload []byte) error {
	return p.publishForFlush(ctx, &newMessage{key: key, id: p.id, payload: payload})
}

// PublishWith is [Publisher.Publish] for a message that has headers, an ID, a delay or a TTL.
func (p *Publisher) PublishWith(ctx context.Context, m Outgoing) error {
	block, err := p.encode(ctx, &m, make([]byte, scratchSize))
	if err != nil {
		return err
	}
	return p.publishForFlush(ctx, &newMessage{
		block: block, key: m.Key, id: p.id, payload: m.Payload, batchKind: batchKind{delayed: m.isDelayed()}, hasID: m.ID != "",
	})
}

func (p *Publisher) publishForFlush(ctx context.Context, m *newMessage) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	b, err := p.add(ctx, m)
	if err == nil {
		b.addGoroutine(goid.Get()) // This goroutine's next Flush must report a failure of the batch.
	}
	return err
}

// PublishAndWait publishes a message, and returns its place once it is confirmed. Goroutines that call it at
// the same time share batches and fsyncs. Its errors are those of [Receipt.Wait].
func (p *Publisher) PublishAndWait(ctx context.Context, m Outgoing) (Place, error) {
	return p.publishAndWait(ctx, p.id, m)
}

// PublishAsync is like [Publisher.PublishWith], but the returned [Receipt] alone reports what becomes of the
// message. Flush and Close wait for the message without reporting it, and no earlier failure holds it back.
func (p *Publisher) PublishAsync(ctx context.Context, m Outgoing) (Receipt, error) {
	return p.publishAs(ctx, p.id, &m, false)
}

// publishAs is PublishAsync for a message that carries the given publisher ID. Awaited says that its goroutine waits for the confirm.
func (p *Publisher) publishAs(ctx context.Context, id []byte, m *Outgoing, awaited bool) (Receipt, error) {
	block, err := p.encode(ctx, m, make([]byte, scratchSize))
	if err != nil {
		return Receipt{}, err
	}
	encoded := newMessage{
		block: block, key: m.Key, id: id, payload: m.Payload,
		batchKind: batchKind{withReceipt: true, delayed: m.isDelayed()}, hasID: m.ID != "", awaited: awaited,
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	b, err := p.add(ctx, &encoded)
	if err != nil {
		return Receipt{}, err
	}
	return Receipt{b.outcome, b.messages.Count - 1}, nil
}

// publishAndWait is PublishAndWait for a message that carries the given publisher ID.
func (p *Publisher) publishAndWait(ctx context.Context, id []byte, m Outgoing) (Place, error) {
	if ctx.Err() != nil { // The caller would get an error for a message that then arrives.
		return Place{}, context.Cause(ctx)
	}
	receipt, err := p.publishAs(ctx, id, &m, true)
	if err != nil {
		return Place{}, err
	}
	receipt, isDone := receipt.await(ctx)
	if isDone {
		return receipt.Place(), receipt.outcome.err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return Place{}, fmt.Errorf("%w: %w", ErrInDoubt, errors.Join(context.Cause(ctx), p.delayCause(p.laneOf(m.Key))))
}

// add puts a message in the buffer once that has room, and returns its batch. The caller holds the lock.
func (p *Publisher) add(ctx context.Context, m *newMessage) (*batch, error) {
	if len(m.payload) > p.maxPayload || len(m.key) > maxKey {
		return nil, fmt.Errorf("%w: a payload may have %d bytes and a key %d, and these have %d and %d",
			ErrTooLarge, p.maxPayload, maxKey, len(m.payload), len(m.key))
	}
	if p.router != nil {
		m.point = p.router.pointOf(m.key)
	}
	needsFlush := func() bool { return !m.withReceipt && p.failures.holdsBack(m.point) }
	if p.memory.isFull(p.config.BufferBytes) {
		if err := p.changed.Until(ctx, &p.mu, func() bool {
			return !p.memory.isFull(p.config.BufferBytes) || needsFlush() || p.ended != nil
		}); err != nil {
			return nil, fmt.Errorf("the publisher's buffer is full: %w", errors.Join(err, p.delayCause(p.oldestLane())))
		}
	}
	if needsFlush() {
		return nil, new(*p.failures.unreported) // This is a copy, because the original may still grow.
	}
	if p.ended != nil {
		return nil, p.ended
	}
	l := p.lanes[0]
	if p.router != nil {
		l = p.router.routes.find(m.point).to
	}
	p.next++
	return l.buffer.add(m, p.next-1), nil
}

// Flush waits until every message published so far is confirmed or given up. It reports those that
// were given up as a [*DeliveryError]. If ctx ends first, the publisher keeps trying.
//
// A failure is reported to the next Flush, to every Flush that was waiting for one of its messages,
// and to the next Flush of each goroutine that published one. They get the same error, each once.
func (p *Publisher) Flush(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	end, goroutine := p.next, goid.Get()
	p.failures.flushing[goroutine] = end
	defer delete(p.failures.flushing, goroutine)
	if err := p.changed.Until(ctx, &p.mu, func() bool { return p.firstUnconfirmed() >= end }); err != nil {
		return fmt.Errorf("messages %d to %d are not confirmed yet: %w", p.firstUnconfirmed(), end-1, errors.Join(err, p.delayCause(p.oldestLane())))
	}
	return p.failures.reportTo(goroutine)
}

// Close refuses further messages, waits like Flush, and frees the publisher.
func (p *Publisher) Close() error {
	p.mu.Lock()
	p.ended = cmp.Or(p.ended, ErrClosed)
	p.changed.Broadcast()
	p.mu.Unlock()
	err := p.Flush(context.Background()) // The delivery timeout bounds this wait, or else Abort ends it.
	p.stop()
	p.goroutines.Wait()
	p.removeCloser()
	return err
}

// Abort is Close without the wait: what is not confirmed yet is given up, and reported.
func (p *Publisher) Abort() error {
	p.end(ErrClosed)
	return p.Close()
}

// end gives up on every unconfirmed message, and refuses new ones.
func (p *Publisher) end(cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ended = cmp.Or(p.ended, cause)
	for _, l := range slices.Backward(p.lanes) { // A key's held messages are its latest.
		p.giveUp(l, everyBatch, cause)
	}
}

// Err returns why the publisher takes no more messages, or nil while it does.
func (p *Publisher) Err() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.ended
}

// Durable reports whether the queue stores what it confirms.
func (p *Publisher) Durable() bool { return p.tracker.view().queue.Storage != nil }

// MaxPayload returns the size of the largest payload that the queue takes.
func (p *Publisher) MaxPayload() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.maxPayload
}
