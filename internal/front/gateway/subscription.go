package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/notify"
)

// This file keeps a library's subscriptions, and what each has sent and its program has yet to handle.

const (
	maxSubscriptions = 64
	// A subscription waits while this many messages, or bytes, are not handled.
	windowMessages, windowBytes = 1024, 1 << 20
	// stallCheck is how often a subscription whose program handles nothing looks whether others need its memory.
	stallCheck = 5 * time.Second
)

var (
	errTooManySubscriptions = fmt.Errorf("this socket has %d subscriptions: end one, or use another socket", maxSubscriptions)
	errTagInUse             = errors.New("a second subscription came with this tag, so both have ended")
	errUnsubscribed         = errors.New("the socket has unsubscribed")
	errStalled              = errors.New("the program has stopped reading, and the gateway needs the memory: subscribe again")
)

// subscription is a SUBSCRIBE or a KPIS, until its CLOSED or FAILED.
type subscription struct {
	tag   []byte
	named bool
	stop  context.CancelCauseFunc

	mu      sync.Mutex
	changed notify.Cond
	// subscriber is set once it is open.
	subscriber *client.Subscriber
	// unhandled has the messages and gaps that were sent after the first handled ones, and size is the sum of their sizes.
	handled   int64
	unhandled []sentMessage
	size      int
}

type sentMessage struct {
	size     int
	bookmark client.Bookmark
}

// startSubscription has run serve s until that is stopped, and then tells the socket how it has ended.
func (l *library) startSubscription(reading context.Context, s *subscription, run func(context.Context, *client.Client) error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if other := l.subscriptions[string(s.tag)]; other != nil {
		other.stop(errTagInUse) // The socket could not tell which of the two a FAILED is about.
		return nil
	}
	if len(l.subscriptions) >= maxSubscriptions {
		return errTooManySubscriptions
	}
	ctx, stop := context.WithCancelCause(reading)
	s.stop, l.subscriptions[string(s.tag)] = stop, s
	l.tasks.Go(func() {
		defer stop(nil)
		c, err := l.g.relay.Client(ctx)
		if err == nil {
			err = run(ctx, c)
		}
		if err == nil || errors.Is(err, context.Canceled) {
			err = cmp.Or(context.Cause(ctx), err, client.ErrClosed)
		}
		l.mu.Lock()
		delete(l.subscriptions, string(s.tag))
		l.mu.Unlock()
		switch {
		case errors.Is(err, errUnsubscribed):
			l.reply("CLOSED", s.tag)
		case reading.Err() == nil:
			l.fail(s.tag, untimedFailure(err))
		}
	})
	return nil
}

// subscriptionOf returns nil for one that has ended.
func (l *library) subscriptionOf(tag string) *subscription {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.subscriptions[tag]
}

func (l *library) unsubscribe(_ context.Context, tag []byte, _ [][]byte) error {
	if s := l.subscriptionOf(string(tag)); s != nil {
		s.stop(errUnsubscribed)
	}
	return nil
}

func (l *library) handled(_ context.Context, tag []byte, args [][]byte) error {
	s := l.subscriptionOf(string(tag))
	if s == nil {
		return nil
	}
	count, err := int64(0), errors.New("HANDLED takes a tag and a count")
	if len(args) == 1 {
		count, err = strconv.ParseInt(string(args[0][:min(len(args[0]), 32)]), 10, 64)
	}
	if err == nil {
		_, err = s.markHandled(count)
	}
	if err != nil {
		s.stop(malformed(err))
	}
	return nil
}

func (l *library) commit(ctx context.Context, tag []byte, args [][]byte) error {
	var r struct {
		Subscription string `json:"subscription"`
		Count        int64  `json:"count"`
	}
	if err := decodeOnly(args, &r); err != nil {
		return err
	}
	s := l.subscriptionOf(r.Subscription)
	if s == nil {
		return fmt.Errorf("the subscription %.64q has ended: %w", r.Subscription, client.ErrDisplaced)
	}
	subscriber, err := s.markHandled(r.Count)
	if !s.named || subscriber == nil {
		err = errors.New("only an open subscription with a name can commit")
	}
	if err != nil {
		return malformed(err)
	}
	return l.startRequest(ctx, tag, func(ctx context.Context, _ *client.Client) (reply, error) {
		return reply{}, doubtIfCutShort(subscriber.CommitHandled(ctx))
	})
}

// markHandled notes that the program has handled so many messages and gaps in all. The subscriber is nil until it is open.
func (s *subscription) markHandled(count int64) (*client.Subscriber, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if sent := s.handled + int64(len(s.unhandled)); count < 0 || count > sent {
		return nil, fmt.Errorf("%d messages cannot be handled, since %d were sent", count, sent)
	}
	if count <= s.handled {
		return s.subscriber, nil
	}
	done := s.unhandled[:count-s.handled]
	for _, m := range done {
		s.size -= m.size
	}
	s.subscriber.MarkHandled(done[len(done)-1].bookmark)
	s.subscriber.KeepAlive()
	clear(done)
	s.handled, s.unhandled = count, s.unhandled[len(done):]
	s.changed.Broadcast()
	return s.subscriber, nil
}

// noteSent must come before the message is written. It reports whether another may follow at once.
func (s *subscription) noteSent(m sentMessage) (hasRoom bool) {
	if !s.named {
		m.bookmark = client.Bookmark{} // Only a name needs it, and it may take more memory than its message.
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unhandled, s.size = append(s.unhandled, m), s.size+m.size
	return s.hasRoom()
}

// hasRoom needs the lock.
func (s *subscription) hasRoom() bool {
	return len(s.unhandled) < windowMessages && s.size < windowBytes
}

// awaitRoom waits until another message may be sent. What the subscriber has read ahead takes memory meanwhile, so it
// gives up on a program that handles nothing while memoryIsShort.
func (s *subscription) awaitRoom(ctx context.Context, memoryIsShort func() bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for !s.hasRoom() && ctx.Err() == nil {
		before := s.handled
		step, cancel := context.WithTimeout(ctx, stallCheck)
		err := s.changed.Until(step, &s.mu, func() bool { return s.handled != before })
		cancel()
		if err != nil && ctx.Err() == nil && memoryIsShort() {
			return errStalled
		}
	}
	return ctx.Err()
}
