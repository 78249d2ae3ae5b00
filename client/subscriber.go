package client

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// SubscriberConfig describes a subscriber. Only Queue is needed.
type SubscriberConfig struct {
	Queue string
	// Prefixes select messages by the start of their key. None means all.
	Prefixes []string
	// Sample above 1 has each Exchange send one matching message in so many. It implies Lossy.
	Sample int
	// Lossy makes a subscriber that falls behind get gaps, and never slow the publishers.
	Lossy bool
	// From is where to begin in a durable queue. Without it, that is now.
	From Start
	// Borrow makes a message's bytes valid only until the next is asked for. Their memory is then
	// used again, which spares a busy subscriber the garbage collector.
	Borrow bool
}

// Subscriber receives a queue's messages from all its Exchanges, each publisher's in order. One
// goroutine at a time may read it, and any may close it.
type Subscriber struct {
	merger  *merger
	stop    context.CancelCauseFunc
	done    chan struct{} // closed when the merger has ended
	closed  atomic.Bool
	reading atomic.Bool

	// Only the goroutine that reads uses the other fields.
	// current is the delivery that is being yielded. Its messages.Count is the number that are left.
	current delivery
	decoder message.Reader // of current.messages
	// previous is the buffer of the delivery before, which the program may still be reading.
	previous *pooledBuffer
	// position catches up with current only when that is used up, or Position is called.
	position Position
}

// Subscribe opens a subscriber to the keys that start with one of prefixes, or to all keys. Every
// message published after it returns will arrive, or be reported in a [Gap]. The context bounds only
// the opening.
func (c *Client) Subscribe(ctx context.Context, queue string, prefixes ...string) (*Subscriber, error) {
	return c.SubscribeWith(ctx, SubscriberConfig{Queue: queue, Prefixes: prefixes})
}

// SubscribeWith is Subscribe with more settings.
func (c *Client) SubscribeWith(ctx context.Context, config SubscriberConfig) (*Subscriber, error) {
	if config.Sample < 0 {
		return nil, fmt.Errorf("cannot sample one message in %d", config.Sample)
	}
	t, err := c.newTracker(ctx, config.Queue, wire.MonitorSubscriber)
	if err != nil {
		return nil, err
	}
	var from origin
	if config.From != nil {
		from = config.From.origin()
	}
	if err := from.check(t.view().queue); err != nil {
		return nil, queueError(config.Queue, err)
	}
	running, stop := context.WithCancelCause(c.ctx)
	s := &Subscriber{merger: newMerger(t, config, from), stop: stop, done: make(chan struct{})}
	removeCloser, err := c.addCloser(s.Close)
	if err != nil {
		stop(nil)
		return nil, err
	}
	go func() {
		defer close(s.done)
		defer removeCloser()
		s.merger.run(running)
	}()
	s.position, err = s.merger.awaitReady(ctx)
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Messages yields messages until ctx ends or the subscriber is closed. A [*Gap] arrives as an error,
// and the loop goes on. Any other error, such as [ErrNoQueue] or [ErrRefused], is the last thing
// yielded. After leaving a loop, a new one goes on with the next message.
func (s *Subscriber) Messages(ctx context.Context) iter.Seq2[Message, error] {
	return func(yield func(Message, error) bool) {
		if s.reading.Swap(true) {
			yield(Message{}, errors.New("another goroutine is reading this subscriber"))
			return
		}
		defer s.reading.Store(false)
		defer s.merger.meter.shareCount()
		for ctx.Err() == nil && !s.closed.Load() {
			switch d := &s.current; {
			case s.decoder.More():
				if !s.decoder.Next() {
					d.err = malformedError(&s.decoder)
					continue
				}
				var m Message
				m.set(&s.decoder, d.sent)
				d.messages.Count--
				m.Exchange = d.exchange
				if d.epoch != 0 {
					m.Offset, m.Time = d.offset-d.messages.Count, d.stored
				}
				s.merger.meter.add(m.Sent, !s.decoder.More())
				if !yield(m, nil) {
					return
				}
			case d.err != nil:
				err := d.err
				d.err = nil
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
}

// setCurrent replaces the current delivery, which is used up.
func (s *Subscriber) setCurrent(d delivery) {
	s.releaseMessages()
	s.position.advance(&s.current)
	if s.current.buffer != nil {
		s.previous.release()
		s.previous = s.current.buffer
	}
	s.current = d
	s.decoder.Reset(d.messages)
	s.merger.meter.deliveredAt = time.Now()
}

// releaseMessages lets go of the messages of the current delivery, which is used up.
func (s *Subscriber) releaseMessages() {
	s.merger.readLimiter.Done(s.current.size())
	s.current.messages.Bytes = nil
	s.decoder.Reset(s.current.messages)
}

// Handle calls handler with each message or [*Gap], as Messages yields them. It returns nil when ctx
// ends or the subscriber is closed, and else the first error of the handler or of the subscription.
func (s *Subscriber) Handle(ctx context.Context, handler func(Message, *Gap) error) error {
	for m, err := range s.Messages(ctx) {
		if err == nil {
			err = handler(m, nil)
		} else if gap, ok := errors.AsType[*Gap](err); ok {
			err = handler(m, gap)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Buffered tells the reading goroutine whether more is ready without waiting, so that it can batch
// its own output.
func (s *Subscriber) Buffered() bool {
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
func (s *Subscriber) KeepAlive() { s.merger.keptAlive.Store(true) }

// Position tells the reading goroutine where it is in a durable queue: a subscriber that starts
// there gets just what this one has not yielded yet. It is still valid after Close. On a transient
// queue it is zero.
func (s *Subscriber) Position() Position {
	s.Buffered() // Buffered consumes the deliveries that bring only a new offset, which the position needs.
	s.position.advance(&s.current)
	return s.position.compact()
}

// Durable reports whether the queue stores its messages, so that the subscriber has a [Position].
func (s *Subscriber) Durable() bool { return s.merger.tracker.view().queue.Storage != nil }

// Trimmed reports whether retention had passed the time that [FromTime] named, so that the subscriber
// began with a later message.
func (s *Subscriber) Trimmed() bool {
	s.merger.mu.Lock()
	defer s.merger.mu.Unlock()
	return s.merger.trimmed
}

// Close frees the subscriber, and ends a loop that reads it.
func (s *Subscriber) Close() error {
	s.closed.Store(true)
	s.stop(ErrClosed)
	<-s.done
	return nil
}
