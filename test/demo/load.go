package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/sequence"
)

// Each publisher sends 2,000 messages of 1 kB a second.
const (
	payloadSize = 1000
	burstSize   = 20
	burstPeriod = 10 * time.Millisecond
	// finishTimeout bounds the wait for the last confirms, and that for the last messages.
	finishTimeout = 3 * time.Second
)

// load is publishers of numbered messages, and one subscriber that checks them.
type load struct {
	client *client.Client
	sent   atomic.Int64
	joined int64
	// publishers and stopReading each end one goroutine, and return its error.
	publishers  []func() error
	stopReading func() error

	mu     sync.Mutex
	ledger sequence.Ledger
	gaps   int64
}

// newLoad subscribes. The caller must call finish.
func newLoad(ctx context.Context, c *client.Client) (*load, error) {
	sub, err := c.Subscribe(ctx, queue, "")
	if err != nil {
		return nil, err
	}
	l := &load{client: c}
	l.stopReading = background(context.WithoutCancel(ctx), func(ctx context.Context) error {
		return errors.Join(sub.Handle(ctx, l.record), sub.Close())
	})
	return l, nil
}

// background runs work until stop is called, which waits for its result.
func background(ctx context.Context, work func(context.Context) error) (stop func() error) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan error, 1)
	go func() { done <- work(ctx) }()
	return func() error { cancel(); return <-done }
}

func (l *load) record(m client.Message, gap *client.Gap) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if gap != nil {
		l.gaps++
	} else {
		l.ledger.Note(m.Payload)
	}
	return nil
}

// join starts one more publisher.
func (l *load) join(ctx context.Context) error {
	p, err := l.client.Publisher(ctx, queue)
	if err != nil {
		return err
	}
	l.joined++
	id := l.joined
	l.publishers = append(l.publishers, background(ctx, func(ctx context.Context) error {
		err := l.publish(ctx, p, id)
		flushing, cancel := context.WithTimeout(context.WithoutCancel(ctx), finishTimeout)
		defer cancel()
		return errors.Join(err, p.Flush(flushing), p.Abort())
	}))
	return nil
}

func (l *load) publish(ctx context.Context, p *client.Publisher, id int64) error {
	key, payload := fmt.Appendf(nil, "publisher.%d", id), make([]byte, payloadSize)
	for number := int64(1); ; number++ {
		sequence.Stamp(payload, id, number)
		if err := p.Publish(ctx, key, payload); err != nil {
			return fmt.Errorf("publisher %d: %w", id, err)
		}
		l.sent.Add(1)
		if number%burstSize == 0 && clock.Sleep(ctx, burstPeriod) != nil {
			return nil //nolint:nilerr // Being stopped is how a publisher ends.
		}
	}
}

// leave ends the oldest publisher, once its messages are confirmed.
func (l *load) leave() error {
	stop := l.publishers[0]
	l.publishers = l.publishers[1:]
	return stop()
}

// finish ends the publishers, gives their last messages time to arrive, and counts.
func (l *load) finish() (tally, error) {
	var err error
	for len(l.publishers) > 0 {
		err = errors.Join(err, l.leave())
	}
	for deadline := time.Now().Add(finishTimeout); l.tally().lost() > 0 && time.Now().Before(deadline); {
		time.Sleep(burstPeriod)
	}
	err = errors.Join(err, l.stopReading())
	return l.tally(), err
}

func (l *load) tally() tally {
	l.mu.Lock()
	defer l.mu.Unlock()
	return tally{sent: l.sent.Load(), received: l.ledger.Received, outOfOrder: l.ledger.OutOfOrder, gaps: l.gaps}
}

// tally is the count of a load's messages. Only those that came in order count as received.
type tally struct{ sent, received, outOfOrder, gaps int64 }

func (t tally) lost() int64 { return t.sent - t.received }

func (t tally) String() string {
	return fmt.Sprintf("sent %d, received %d, lost %d, out of order %d", t.sent, t.received, t.lost(), t.outOfOrder)
}

func (t tally) check() error {
	if t.sent == 0 || t.lost() != 0 || t.outOfOrder != 0 || t.gaps != 0 {
		return fmt.Errorf("the counts are wrong: %v, gaps reported %d", t, t.gaps)
	}
	return nil
}
