package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/petermattis/goid"

	"github.com/roq-go/roq/internal/ident"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/notify"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// ErrTooLarge means that a message is over a limit, and was not taken.
var ErrTooLarge = errors.New("the message is too large")

// ErrNoRoom is the cause of a [DeliveryError] for messages that a durable queue has no room for.
// None of them was stored, and the publisher can go on once Flush has reported them.
var ErrNoRoom = errors.New("the queue refused the messages")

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
	// Compress sends batches compressed where that pays. The Exchange decompresses them.
	Compress bool
	// Heartbeat, if set, gets the publisher's Stats every 5 s. A slow one delays only the next call
	// and Close, which waits for it: it must not close the publisher or the client itself.
	Heartbeat func(PublisherStats)
}

func (c *PublisherConfig) complete() error {
	const longest = wire.PublisherMemory / 2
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
// calls. It is safe for concurrent use.
type Publisher struct {
	config  PublisherConfig
	id      []byte
	tracker *tracker
	work    notify.Signal // wakes the sender
	stop    context.CancelFunc
	workers sync.WaitGroup
	untrack func()
	route   route // the sender's own

	mu       sync.Mutex
	changed  notify.Cond
	backlog  backlog
	trail    trail
	meter    meter
	link     *link // nil between attempts
	welcome  wire.Welcome
	heard    time.Time      // when an Exchange last confirmed, or said why it does not
	lastErr  error          // why the last connection failed
	failure  *DeliveryError // what no Flush has reported yet
	losses   losses
	flushing map[int64]int64 // by goroutine, the number of the first message that its Flush does not wait for
	awaited  map[int64]error // the messages that store waits for, and why each was given up
	closed   error           // why Publish is refused for good
	shutDown sync.Once
}

// Publisher opens a publisher with the default settings. The context bounds only the opening.
func (c *Client) Publisher(ctx context.Context, queue string) (*Publisher, error) {
	return c.PublisherWith(ctx, PublisherConfig{Queue: queue})
}

// PublisherWith opens a publisher, and returns once it has reached an Exchange.
func (c *Client) PublisherWith(ctx context.Context, config PublisherConfig) (*Publisher, error) {
	if err := config.complete(); err != nil {
		return nil, err
	}
	id := ident.New()
	t, err := c.newTracker(ctx, config.Queue, wire.MonitorPublisher, id)
	if err != nil {
		return nil, err
	}
	p := &Publisher{
		config: config, id: []byte(id), tracker: t, work: notify.NewSignal(),
		backlog: backlog{next: 1, window: window, pool: c.memory.Pool(memory.GatewayPublish)}, meter: meter{opened: time.Now()}, awaited: map[int64]error{},
		flushing: map[int64]int64{},
	}
	if t.durable {
		p.backlog.window = durableWindow
	}
	if err := p.start(ctx, c); err != nil {
		return nil, err
	}
	return p, nil
}

func (p *Publisher) start(ctx context.Context, c *Client) (err error) {
	running, stop := context.WithCancel(c.ctx)
	p.stop = stop
	p.mu.Lock() // the client may call Close from the moment that it knows of p
	if p.untrack, err = c.track(p.Close); err != nil {
		p.mu.Unlock()
		stop()
		return err
	}
	p.workers.Go(func() { p.tracker.run(running) })
	p.workers.Go(func() { p.send(running) })
	p.workers.Go(func() { p.watchTimeouts(running) })
	if p.config.Heartbeat != nil {
		p.workers.Go(func() { p.beat(running) })
	}

	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	if err = p.changed.Until(ctx, &p.mu, func() bool { return p.welcome.MaxPayload > 0 || p.closed != nil }); err != nil {
		err = openingError(p.config.Queue, err, p.lastErr)
	}
	err = cmp.Or(err, p.closed)
	p.mu.Unlock()
	if err != nil {
		return errors.Join(err, p.Abort())
	}
	return nil
}

// Publish copies a message into the buffer, from which it is sent at once. It blocks only while the
// buffer is full. An error means that this message was not taken. Once the publisher has given up on
// earlier ones, Publish returns that [*DeliveryError] until Flush has reported it.
//
// A refusal, as when the user is removed, ends the publisher: it gives up on all that is unconfirmed,
// and every later Publish fails with [ErrRefused].
func (p *Publisher) Publish(ctx context.Context, key, payload []byte) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.add(ctx, key, p.id, payload); err != nil {
		return err
	}
	p.backlog.involve(goid.Get())
	return nil
}

// store publishes one message and waits for it to be confirmed. Unlike Flush it reports on just that
// message, so goroutines that use nothing else can share a publisher.
func (p *Publisher) store(ctx context.Context, key, id, payload []byte) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.failure = nil // its messages' own calls report it
	if err := p.add(ctx, key, id, payload); err != nil {
		return err
	}
	n := p.backlog.next - 1
	p.awaited[n] = nil
	defer delete(p.awaited, n)
	if err := p.changed.Until(ctx, &p.mu, func() bool { return p.backlog.oldest() > n }); err != nil {
		return errors.Join(err, p.obstacle())
	}
	return p.awaited[n]
}

func (p *Publisher) add(ctx context.Context, key, id, payload []byte) error {
	if len(payload) > p.welcome.MaxPayload || len(key) > wire.MaxKey {
		return fmt.Errorf("%w: a payload may have %d bytes and a key %d, and these have %d and %d",
			ErrTooLarge, p.welcome.MaxPayload, wire.MaxKey, len(payload), len(key))
	}
	if p.backlog.isFull(p.config.BufferBytes) {
		if err := p.changed.Until(ctx, &p.mu, func() bool {
			return !p.backlog.isFull(p.config.BufferBytes) || p.failure != nil || p.closed != nil
		}); err != nil {
			return fmt.Errorf("the publisher's buffer is full: %w", errors.Join(err, p.obstacle()))
		}
	}
	if p.failure != nil {
		return new(*p.failure)
	}
	if p.closed != nil {
		return p.closed
	}
	if p.backlog.add(key, id, payload) {
		p.work.Notify()
	}
	return nil
}

// Flush waits until every message published so far is confirmed or given up. It reports those that
// were given up as a [*DeliveryError]. If ctx ends first, the publisher keeps trying.
//
// A failure is reported to the next Flush, to every Flush that was waiting for one of its messages,
// and to the next Flush of each goroutine that published one. They get the same error, each once.
func (p *Publisher) Flush(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	end, self := p.backlog.next, goid.Get()
	p.flushing[self] = end
	defer delete(p.flushing, self)
	if err := p.changed.Until(ctx, &p.mu, func() bool { return p.backlog.oldest() >= end }); err != nil {
		return fmt.Errorf("messages %d to %d are not confirmed yet: %w", p.backlog.oldest(), end-1, errors.Join(err, p.obstacle()))
	}
	own, unreported := p.losses.take(self), p.failure
	p.failure = nil
	switch {
	case own != nil && unreported != nil && own != unreported:
		return errors.Join(own, unreported)
	case own != nil || unreported != nil:
		return cmp.Or(own, unreported)
	}
	return nil
}

// Close refuses further messages, waits like Flush, and frees the publisher.
func (p *Publisher) Close() error {
	p.mu.Lock()
	p.closed = cmp.Or(p.closed, ErrClosed)
	p.changed.Broadcast()
	p.mu.Unlock()
	err := p.Flush(context.Background()) // the delivery timeout bounds it, or else Abort
	p.shutDown.Do(func() {
		p.stop()
		p.workers.Wait()
		p.untrack()
	})
	return err
}

// Abort is Close without the wait: what is not confirmed yet is given up, and reported.
func (p *Publisher) Abort() error {
	p.end(ErrClosed)
	return p.Close()
}

// end gives up on everything, for good.
func (p *Publisher) end(cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = cmp.Or(p.closed, cause)
	p.giveUp(func(*batch) bool { return true }, cause)
}

// fail gives up on the leading batches that are chosen. A publisher that keeps trying takes them
// for unsent instead.
func (p *Publisher) fail(chosen func(*batch) bool, cause error) {
	if !p.config.KeepTrying {
		p.giveUp(chosen, cause)
		return
	}
	for _, b := range p.backlog.batches {
		if chosen(b) {
			b.epoch = 0
		}
	}
}

// giveUp also ends the connection if it drops anything, since an Exchange takes no skipped numbers.
func (p *Publisher) giveUp(chosen func(*batch) bool, cause error) {
	oldest := p.backlog.oldest()
	p.failure = p.backlog.abandon(chosen, p.failure, cause, &p.losses)
	for goroutine, end := range p.flushing {
		if oldest < min(end, p.backlog.oldest()) {
			p.losses.owe(goroutine, p.failure)
		}
	}
	for n := range p.awaited {
		if oldest <= n && n < p.backlog.oldest() {
			p.awaited[n] = cause
		}
	}
	if p.link != nil && p.backlog.oldest() != oldest {
		p.link.cut(cause)
	}
	p.changed.Broadcast()
}

// Durable reports whether the queue stores what it confirms.
func (p *Publisher) Durable() bool { return p.tracker.durable }

// MaxPayload returns the size of the largest payload that the queue takes.
func (p *Publisher) MaxPayload() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.welcome.MaxPayload
}
