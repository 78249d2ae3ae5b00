package client

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/internal/ident"
	"github.com/roq-go/roq/internal/wire"
	"github.com/roq-go/roq/internal/zmtp"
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
	rest   []byte
	sent   time.Time
	layout zmtp.Layout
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
	running, stop := context.WithCancelCause(c.ctx)
	s := &Subscriber{merger: newMerger(t, config), stop: stop, done: make(chan struct{})}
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
	if err := s.merger.awaitAttached(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Messages yields messages until ctx ends or the subscriber is closed. A [*Gap] arrives as an error,
// and the loop goes on. Any other error, such as [ErrNoQueue], is the last thing yielded. After
// leaving a loop, a new one goes on with the next message.
func (s *Subscriber) Messages(ctx context.Context) iter.Seq2[Message, error] {
	return func(yield func(Message, error) bool) {
		if s.reading.Swap(true) {
			yield(Message{}, errors.New("another goroutine is reading this subscriber"))
			return
		}
		defer s.reading.Store(false)
		for ctx.Err() == nil && !s.closed.Load() {
			var m Message
			var err error
			if len(s.rest) > 0 {
				if m, s.rest, err = nextMessage(&s.layout, s.rest, s.sent); err == nil {
					s.merger.meter.count(m.Sent)
				}
			} else if d, ok := s.merger.next(ctx); !ok {
				break
			} else if s.rest, s.sent, err = d.messages, d.sent, d.err; err == nil {
				continue
			}
			if !yield(m, err) || err != nil && !isGap(err) {
				return
			}
		}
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
		if gap, ok := errors.AsType[*Gap](err); ok || err == nil {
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
func (s *Subscriber) Buffered() bool { return len(s.rest) > 0 || len(s.merger.deliveries) > 0 }

// Close frees the subscriber, and ends a loop that reads it.
func (s *Subscriber) Close() error {
	s.closed.Store(true)
	s.stop(ErrClosed)
	<-s.done
	return nil
}
