package gateway

import (
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/notify"
)

// errRetired tells a sender to ask for the queue's next outlet.
var errRetired = errors.New("the publisher is closed")

// inUse is the lastUsed of an outlet that is opening or flushing, and so would be slow to evict.
const inUse = math.MaxInt64

// outlet is the one publisher that all connections share for a queue.
type outlet struct {
	queue  string
	counts *counts
	pool   *memory.Pool
	// abort ends when what is not confirmed must be given up.
	abort context.Context
	// opened is closed once publisher or openErr is set.
	opened    chan struct{}
	publisher *client.Publisher
	openErr   error

	work     notify.Signal // rings when a round gets its first message
	retire   context.CancelFunc
	done     chan struct{} // closed when all is flushed, and the next outlet may open
	lastUsed atomic.Int64  // in rounds of all outlets

	mu     sync.Mutex
	closed bool
	taken  int64  // the number that the publisher gave the last message
	round  *round // that new messages join, or nil
}

// round is the messages that one Flush answers for.
type round struct {
	done chan struct{}
	// err is set if the messages from number first on were given up. It holds none of their bytes.
	err   error
	first int64
}

// receipt tells what has become of one message.
type receipt struct {
	round  *round
	number int64
}

func (r receipt) isSettled() bool {
	select {
	case <-r.round.done:
		return true
	default:
		return false
	}
}

// await returns nil once the message is confirmed.
func (r receipt) await(ctx context.Context) error {
	select {
	case <-r.round.done:
	case <-ctx.Done():
		return ctx.Err()
	}
	if r.number >= r.round.first {
		return r.round.err
	}
	return nil
}

// publish blocks while the publisher's buffer is full.
func (o *outlet) publish(ctx context.Context, key, payload []byte) (receipt, error) {
	if len(payload) > memory.Large {
		room := o.pool.Lease() // It covers the payload until the publisher counts its copy.
		defer room.Release()
		if err := room.Wait(ctx, len(payload)); err != nil {
			return receipt{}, err
		}
	}
	for {
		r, err := o.offer(key, payload)
		if err == nil {
			return r, nil
		}
		if _, earlier := errors.AsType[*client.DeliveryError](err); !earlier {
			return receipt{}, err
		}
		// The publisher takes nothing until a Flush has reported the earlier messages.
		select {
		case <-r.round.done:
		case <-ctx.Done():
			return receipt{}, ctx.Err()
		}
	}
}

func (o *outlet) offer(key, payload []byte) (receipt, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return receipt{}, errRetired
	}
	err := o.publisher.Publish(o.abort, key, payload)
	switch _, earlier := errors.AsType[*client.DeliveryError](err); {
	case err == nil:
		o.taken++
	case earlier:
	case errors.Is(err, client.ErrTooLarge) || o.abort.Err() != nil:
		return receipt{}, err
	default: // the queue is gone, though another may have its name
		o.retire()
		return receipt{}, errRetired
	}
	if o.round == nil {
		o.round = &round{done: make(chan struct{})}
		o.work.Notify()
	}
	return receipt{round: o.round, number: o.taken}, err
}

// confirm settles round after round, until the outlet is retired or idle. Then it closes the publisher.
func (o *outlet) confirm(ctx context.Context, idleLimit time.Duration, clock *atomic.Int64) {
	flush := func() error {
		err := o.publisher.Flush(o.abort) // the delivery timeout bounds it, or else the shutdown
		if _, reported := errors.AsType[*client.DeliveryError](err); err == nil || reported {
			return err
		}
		return o.publisher.Abort()
	}
	o.lastUsed.Store(clock.Add(1))
	idle := time.NewTimer(idleLimit)
	defer idle.Stop()
	for ctx.Err() == nil {
		select {
		case <-o.work:
			o.lastUsed.Store(inUse)
			o.settle(flush)
			o.lastUsed.Store(clock.Add(1))
			idle.Reset(idleLimit)
		case <-idle.C:
			o.retire()
		case <-ctx.Done():
		}
	}
	o.mu.Lock()
	o.closed = true
	o.mu.Unlock()
	o.settle(flush)
	o.settle(o.publisher.Close)
}

// settle ends the present round with the outcome of flush.
func (o *outlet) settle(flush func() error) {
	rounds := []*round{o.endRound()}
	failure, failed := errors.AsType[*client.DeliveryError](flush())
	if failed {
		// A failure is reported once, and may reach into the messages that came during the flush.
		rounds = append(rounds, o.endRound())
		o.counts.undeliverable(len(failure.InDoubt)+len(failure.Unsent), failure, "queue", o.queue)
	}
	for _, r := range rounds {
		if r != nil {
			if failed {
				r.first, r.err = failure.First, errors.New(failure.Error())
			}
			close(r.done)
		}
	}
}

func (o *outlet) endRound() *round {
	o.mu.Lock()
	defer o.mu.Unlock()
	r := o.round
	o.round = nil
	return r
}
