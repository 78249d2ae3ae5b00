package client

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// SubscriberConfig describes a subscriber. Only Queue is needed.
type SubscriberConfig struct {
	Queue string
	// Prefixes select messages by the start of their key, and Patterns as [CheckPattern] describes. Without
	// either, all are selected.
	Prefixes, Patterns []string
	// Sample above 1 has each Exchange send one matching message in so many. It implies Lossy.
	Sample int
	// Lossy makes a subscriber that falls behind get gaps, and never slow the publishers.
	Lossy bool
	// From is where to begin in a durable queue. Without it, that is now.
	From Start
	// Borrow makes a message's bytes valid only until the next is asked for. Their memory is then
	// used again, which spares a busy subscriber the garbage collector.
	Borrow bool
	// UntilEnd ends [Subscriber.Messages] after what a durable queue had stored when the subscriber opened.
	UntilEnd bool

	// Name makes a durable queue keep the subscriber's position, so that the next one of that name goes on
	// from there. From counts only if the name is new. A message counts as handled when the program asks for
	// the next, commits, or closes the subscriber.
	//
	// One subscriber at a time reads under a name. Any other is a standby: it opens, and yields nothing until
	// it has taken over. One that loses its name, as by being frozen, becomes a standby too.
	Name string
	// OnStandby, if set, is called the first time that the subscriber has to wait for its name. It must
	// return soon, and must not close the subscriber.
	OnStandby func()
	// ManualCommit makes only [Subscriber.Commit] count messages as handled, for a program that buffers its output.
	ManualCommit bool
	// Remote takes the place of ManualCommit for a subscriber that reads ahead of another program.
	Remote *Remote
}

// Subscriber receives a queue's messages from all its Exchanges, each publisher's in order. One
// goroutine at a time may read it, and any may close it.
type Subscriber struct {
	tracker *tracker
	named   *namedReader // nil without a name
	trimmed bool
	stop    context.CancelCauseFunc
	done    chan struct{} // closed when the merger has ended
	closed  atomic.Bool
	reading atomic.Bool

	// Only the goroutine that reads uses the other fields.
	// merger is replaced at each turn of a named subscriber, and else never.
	merger *merger
	// current is the delivery that is being yielded. Its messages.Count is the number that are left.
	current delivery
	decoder message.Reader // of current.messages
	// previous is the buffer of the delivery before, which the program may still be reading.
	previous *pooledBuffer
	// position catches up with current only when that is used up, or Position is called.
	position Position
	// A name needs to know whether there was another delivery or a gap since it last looked, and whether
	// anything was yielded since the last Commit.
	moved, uncommitted bool
}

// Subscribe opens a subscriber to the keys that start with one of prefixes, or to all keys. Every
// message published after it returns will arrive, or be reported in a [Gap]. The context bounds only
// the opening.
func (c *Client) Subscribe(ctx context.Context, queue string, prefixes ...string) (*Subscriber, error) {
	return c.SubscribeWith(ctx, SubscriberConfig{Queue: queue, Prefixes: prefixes})
}

// SubscribeWith is Subscribe with more settings.
func (c *Client) SubscribeWith(ctx context.Context, config SubscriberConfig) (*Subscriber, error) {
	if err := config.check(); err != nil {
		return nil, err
	}
	t, err := c.newTracker(ctx, config.Queue, wire.MonitorSubscriber)
	if err != nil {
		return nil, err
	}
	s, err := newSubscriber(ctx, t, config)
	if err != nil {
		return nil, err
	}
	running, stop := context.WithCancelCause(c.ctx)
	s.stop = stop
	removeCloser, err := c.addCloser(s.Close)
	if err != nil {
		stop(nil)
		return nil, err
	}
	run := s.merger.run
	if s.named != nil {
		run = s.named.run
	}
	go func() {
		defer close(s.done)
		defer removeCloser()
		defer t.start()()
		run(running)
	}()
	if s.named != nil {
		err = s.named.awaitOpen(ctx)
	} else {
		var trimmed bool
		s.position, trimmed, err = s.merger.awaitReady(ctx)
		s.trimmed = s.trimmed || trimmed
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (config SubscriberConfig) check() error {
	switch {
	case config.Sample < 0:
		return fmt.Errorf("cannot sample one message in %d", config.Sample)
	case config.Name == "" && config.ManualCommit:
		return errors.New("only a subscriber with a name can commit: set its Name too")
	case config.Remote != nil && (config.Name == "" || config.ManualCommit):
		return errors.New("a subscriber with a Remote needs a Name, and cannot have ManualCommit")
	case config.Name != "" && config.Sample > 1:
		return errors.New("a named subscriber cannot sample, since its position would pass the messages that it was not sent")
	case config.Name != "":
		if err := bsonproto.CheckSubscriberName(config.Name); err != nil {
			return err
		}
	}
	return queueError(config.Queue, message.CheckPatterns(config.Patterns))
}

// newSubscriber finds out where a subscriber begins and ends, and creates its name if that is new.
func newSubscriber(ctx context.Context, t *tracker, config SubscriberConfig) (_ *Subscriber, err error) {
	if len(config.Patterns) > 0 { // An older host would ignore them. Without a GCM, the dial still hangs up on such a host.
		if err := t.client.checkLevelIfKnown(ctx); err != nil {
			return nil, queueError(t.name, fmt.Errorf("cannot subscribe by patterns: %w", err))
		}
	}
	if config.Remote != nil {
		if err := config.Remote.Resume.checkName(t.view().queue, config.Name); err != nil {
			return nil, err
		}
	}
	s := &Subscriber{tracker: t, done: make(chan struct{})}
	from := originOf(config.From)
	var until Position
	if config.UntilEnd {
		if !s.Durable() {
			return nil, queueError(t.name, fmt.Errorf("%w, and stores nothing that could be read to its end: use a durable queue", ErrTransient))
		}
		if until, _, err = t.locate(ctx, origin{}); err != nil {
			return nil, err
		}
		from.ends = until
	}
	switch {
	case config.Name != "":
		config.Prefixes, config.Patterns = slices.Clone(config.Prefixes), slices.Clone(config.Patterns)
		s.named = &namedReader{tracker: t, config: config, until: until}
		s.named.id, s.trimmed, err = t.ensureSubscriber(ctx, config.Name, from)
	case from.needsCut(t.view().queue):
		var cut Position
		cut, s.trimmed, err = t.locate(ctx, from)
		from = cut.origin()
	default:
		from, err = t.resolve(ctx, from)
	}
	s.merger = newMerger(t, config, from, until) // Under a name it never runs: each turn brings its own.
	return s, err
}

// Messages yields messages until ctx ends, the subscriber is closed, or it has reached the end that
// UntilEnd asks for. A [*Gap] arrives as an error, and the loop goes on. Any other error, such as
// [ErrNoQueue] or [ErrRefused], is the last thing yielded. After leaving a loop, a new one goes on with
// the next message.
func (s *Subscriber) Messages(ctx context.Context) iter.Seq2[Message, error] {
	return func(yield func(Message, error) bool) {
		if s.reading.Swap(true) {
			yield(Message{}, errors.New("another goroutine is reading this subscriber"))
			return
		}
		defer s.reading.Store(false)
		panics := true
		if s.named != nil {
			s.named.beginLoop()
			defer func() { s.named.endLoop(s, panics) }()
		}
		s.read(ctx, yield)
		s.merger.meter.shareCount()
		panics = false
	}
}

func (s *Subscriber) read(ctx context.Context, yield func(Message, error) bool) {
	for ctx.Err() == nil && !s.closed.Load() {
		if s.named != nil {
			if err := s.named.beforeNext(ctx, s); err != nil {
				if ctx.Err() == nil && !s.closed.Load() {
					yield(Message{}, err)
				}
				return
			}
		}
		switch d := &s.current; {
		case s.decoder.More():
			if !s.yieldMessages(ctx, yield) {
				return
			}
		case d.err != nil:
			err := d.err
			d.err, s.moved, s.uncommitted = nil, true, true
			_, isGap := errors.AsType[*Gap](err)
			if !yield(Message{}, err) || !isGap {
				return
			}
		default:
			s.releaseMessages()
			next, ok := s.merger.next(ctx)
			if !ok {
				return
			}
			s.setCurrent(next)
		}
	}
}

// yieldMessages yields some messages of the current delivery, and reports whether the program wants more. It fills one
// Message again and again, and without [Message.set], since each call costs about as much as decoding.
func (s *Subscriber) yieldMessages(ctx context.Context, yield func(Message, error) bool) bool {
	d, r, meter := &s.current, &s.decoder, &s.merger.meter
	m := Message{Exchange: d.exchange}
	for r.Next() {
		d.messages.Count--
		m.Key, m.Publisher, m.Payload, m.Sent, m.block = r.Key(), r.Publisher(), r.Payload(), d.sent, nil
		if !r.IsBare() {
			m.set(r, d.sent)
		}
		if d.epoch != 0 {
			m.Offset, m.Time = d.offset-d.messages.Count, d.stored
		} else if d.values != nil {
			m.setOrigin(&d.values[int64(len(d.values))-d.messages.Count-1].origin)
		}
		last := !r.More() // The program may then move on to another delivery, by calling Buffered.
		if meter.add(last) {
			meter.note(m.Sent, last)
		}
		s.uncommitted = true
		if !yield(m, nil) {
			return false
		}
		if last || s.named != nil || s.closed.Load() || ctx.Err() != nil {
			return true
		}
	}
	d.err = malformedError(r)
	return true
}

// restart drops what has not been yielded, and goes on with a merger that begins at start.
func (s *Subscriber) restart(m *merger, start Position) {
	s.setCurrent(delivery{})
	s.merger, s.position, s.uncommitted = m, start.compact(), false
}

// setCurrent replaces the current delivery, which is used up.
func (s *Subscriber) setCurrent(d delivery) {
	s.releaseMessages()
	s.position.advance(&s.current)
	if s.current.buffer != nil {
		s.previous.release()
		s.previous = s.current.buffer
	}
	s.current, s.moved = d, true
	s.decoder.Reset(d.messages)
	s.merger.meter.deliveredAt, s.merger.meter.awaitsLatency = time.Now(), true
}

// releaseMessages lets go of the messages of the current delivery, which is used up.
func (s *Subscriber) releaseMessages() {
	s.merger.readLimiter.Done(s.current.size())
	s.current.messages.Bytes = nil
	s.decoder.Reset(s.current.messages)
}

// Handle calls handler with each message or [*Gap], as Messages yields them. It returns nil when ctx
// ends or the subscriber is closed, and else the first error of the handler or of the subscription.
// Under a name, a message that has made the handler fail is not handled, and comes again.
func (s *Subscriber) Handle(ctx context.Context, handler func(Message, *Gap) error) error {
	for m, err := range s.Messages(ctx) {
		var gap *Gap
		if err != nil {
			if gap, _ = errors.AsType[*Gap](err); gap == nil {
				return err
			}
		}
		if err := handler(m, gap); err != nil {
			if s.named != nil {
				s.named.failed = true
			}
			return err
		}
	}
	return nil
}

// Buffered tells the reading goroutine whether more is ready without waiting, so that it can batch
// its own output.
func (s *Subscriber) Buffered() bool {
	if s.named != nil && !s.named.mayRead() {
		return false
	}
	for !s.decoder.More() && s.current.err == nil {
		if len(s.merger.deliveries) == 0 {
			return false
		}
		s.setCurrent(<-s.merger.deliveries)
	}
	return true
}

// KeepAlive tells the Exchanges of a transient queue that the program is still busy with what it has
// read. Called twice a second, it keeps them slowing the publishers, where they would take the
// subscriber for stalled and drop its messages. Any goroutine may call it.
func (s *Subscriber) KeepAlive() {
	if s.named == nil {
		s.merger.keptAlive.Store(true)
	}
}

// Position tells the reading goroutine where it is in a durable queue: a subscriber that starts
// there gets just what this one has not yielded yet. It is still valid after Close. On a transient
// queue it is zero, and so it is under a name until reading has begun.
func (s *Subscriber) Position() Position {
	s.Buffered() // Buffered consumes the deliveries that bring only a new offset, which the position needs.
	return s.yielded()
}

// yielded returns the position after the last message or gap that was yielded.
func (s *Subscriber) yielded() Position {
	s.position.advance(&s.current)
	return s.position.compact()
}

// Durable reports whether the queue stores its messages, so that the subscriber has a [Position].
func (s *Subscriber) Durable() bool { return s.tracker.view().queue.Storage != nil }

// Trimmed reports whether retention had passed the time that [FromTime] named, so that the subscriber
// began with a later message.
func (s *Subscriber) Trimmed() bool { return s.trimmed }

// Close frees the subscriber, and ends a loop that reads it.
//
// Under a name it also stores the position, and fails if it cannot. The last message counts as handled,
// unless the body of a loop is still busy with it, or has panicked. See also [Subscriber.Abort].
func (s *Subscriber) Close() error { return s.close(ErrClosed) }

func (s *Subscriber) close(cause error) error {
	s.closed.Store(true)
	s.stop(cause)
	<-s.done
	if s.named == nil {
		return nil
	}
	return s.named.closeErr
}
