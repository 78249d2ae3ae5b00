package client

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/internal/ident"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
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

	// The reader's own: what is left of the delivery at hand.
	hand   delivery
	layout zmtp.Layout
	// spent is the memory of the delivery before, which the program may still be reading.
	spent *loan
	// position lies before what is left in hand. It is zero on a transient queue.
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
	t, err := c.newTracker(ctx, config.Queue, wire.MonitorSubscriber, ident.New())
	if err != nil {
		return nil, err
	}
	var from origin
	if config.From != nil {
		from = config.From.origin()
	}
	if err := from.check(t.latest().queue); err != nil {
		return nil, queueError(config.Queue, err)
	}
	running, stop := context.WithCancelCause(c.ctx)
	s := &Subscriber{merger: newMerger(t, config), stop: stop, done: make(chan struct{})}
	if t.durable {
		s.merger.beginAt(from, t.latest())
	}
	untrack, err := c.track(s.Close)
	if err != nil {
		stop(nil)
		return nil, err
	}
	go func() {
		defer close(s.done)
		defer untrack()
		s.merger.run(running)
	}()
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	if s.position, err = s.merger.awaitAttached(ctx); err != nil {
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
		defer s.merger.meter.share()
		for ctx.Err() == nil && !s.closed.Load() {
			switch hand := &s.hand; {
			case len(hand.messages) > 0:
				var m Message
				if hand.messages, hand.err = m.cut(&s.layout, hand.messages, hand.sent); hand.err != nil {
					continue
				}
				hand.count--
				s.merger.meter.count(m.Sent, len(hand.messages) == 0)
				if !yield(m, nil) {
					return
				}
			case hand.err != nil:
				err := hand.err
				hand.err = nil
				if !yield(Message{}, err) || !isGap(err) {
					return
				}
			default:
				s.dropHand()
				d, ok := s.merger.next(ctx)
				if !ok {
					return
				}
				s.take(d)
			}
		}
	}
}

// take replaces the delivery at hand, which is used up.
func (s *Subscriber) take(d delivery) {
	s.dropHand()
	s.advance()
	if s.hand.loan != nil {
		s.spent.repay()
		s.spent = s.hand.loan
	}
	s.hand = d
	s.merger.meter.startDelivery(time.Now())
}

// dropHand lets go of the memory of the delivery at hand, which is used up.
func (s *Subscriber) dropHand() {
	s.merger.window.Done(s.hand.size)
	s.hand.messages, s.hand.size = nil, 0
}

// advance moves the position over what has been yielded of the delivery at hand.
func (s *Subscriber) advance() {
	d := &s.hand
	if !s.merger.tracker.durable || d.err != nil {
		return
	}
	if d.epoch != 0 {
		// A delivery that has not been begun leaves the position in the history before it.
		if d.count == 0 || d.offset-d.count != s.position.offsets[d.epoch] {
			s.position.histories[d.epoch] = d.history
		}
		s.position.offsets[d.epoch] = d.offset - d.count
	}
	for _, epoch := range d.finishes {
		s.position.offsets[epoch] = finished
	}
	if len(d.finishes) > 0 {
		s.position = s.position.compact()
	}
}

func isGap(err error) bool {
	_, gap := errors.AsType[*Gap](err)
	return gap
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
	for s.hand.isBare() && len(s.merger.deliveries) > 0 {
		s.take(<-s.merger.deliveries)
	}
	return !s.hand.isBare()
}

// KeepAlive tells the Exchanges of a transient queue that the program is still busy with what it has
// read. Called twice a second, it keeps them slowing the publishers, where they would take the
// subscriber for stalled and drop its messages. Any goroutine may call it.
func (s *Subscriber) KeepAlive() { s.merger.busy.Store(true) }

// Position tells the reading goroutine where it is in a durable queue: a subscriber that starts
// there gets just what this one has not yielded yet. It is still valid after Close. On a transient
// queue it is zero.
func (s *Subscriber) Position() Position {
	s.Buffered() // takes in the offsets that streams have reached with nothing to deliver
	s.advance()
	return s.position.compact()
}

// Durable reports whether the queue stores its messages, so that the subscriber has a [Position].
func (s *Subscriber) Durable() bool { return s.merger.tracker.durable }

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
