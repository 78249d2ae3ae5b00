package client

import (
	"context"
	"errors"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/internal/notify"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// groupLookupTimeout bounds the time that a call spends on asking the GCM for the queue's groups.
const groupLookupTimeout = time.Second

// caller is the publisher and the connections for results that all calls to one queue share.
type caller struct {
	// opened is closed once publisher and durable are set, and done once err is.
	opened, done chan struct{}
	publisher    *Publisher
	durable      bool
	err          error
	// lookingUp is a lock that is held during a lookup, and lookups counts those that have begun.
	lookingUp chan struct{}
	lookups   atomic.Int64
	filter    groupFilter

	mu         sync.Mutex
	lastNumber int64
	waiting    map[int64]chan<- callOutcome // by the number of the call
	// lostUpTo has, by an Exchange's epoch, the lastNumber at which a connection to it last ended.
	lostUpTo map[int64]int64
	// changed is broadcast when the queue has changed, or a connection has ended.
	changed notify.Cond
}

// callerOf returns a queue's caller, and starts one if need be. A caller lasts until it fails, or the client closes.
func (c *Client) callerOf(queue string) (*caller, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closing {
		return nil, ErrClosed
	}
	if k := c.callers[queue]; k != nil {
		return k, nil
	}
	k := &caller{
		opened: make(chan struct{}), done: make(chan struct{}), lookingUp: make(chan struct{}, 1),
		waiting: map[int64]chan<- callOutcome{}, lostUpTo: map[int64]int64{},
	}
	ctx, stop := context.WithCancelCause(c.ctx)
	closer := func() error { //nolint:unparam // Every closer returns an error.
		stop(ErrClosed)
		<-k.done
		return nil
	}
	c.callers[queue], c.closers[&closer] = k, struct{}{}
	go func() {
		defer close(k.done)
		defer stop(nil)
		k.err = k.run(ctx, c, queue)
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.callers, queue)
		delete(c.closers, &closer)
	}()
	return k, nil
}

// run opens the publisher, and receives results until the caller cannot go on.
func (k *caller) run(ctx context.Context, c *Client, queue string) (err error) {
	k.publisher, err = c.Publisher(ctx, queue)
	if err != nil {
		return err
	}
	defer func() {
		k.publisher.end(err)
		_ = k.publisher.Close() // Each call's receipt reports on its message.
	}()
	k.durable = k.publisher.Durable()
	close(k.opened)
	results := leaderConns{
		// A tracker of its own would count as a second publisher, or need the right to subscribe.
		tracker: k.publisher.tracker, hello: wire.Hello{Service: wire.Results},
		serve: k.receiveResults, checkQueue: k.noteQueue,
	}
	return results.run(ctx)
}

func (k *caller) receiveResults(x Exchange, frames *leaderFrames) error {
	defer k.noteLost(x.Epoch)
	for {
		frame, err := frames.next()
		if err != nil {
			return err
		}
		n, outcome, err := outcomeOf(frame)
		if err != nil {
			return err
		}
		if call := k.unregister(n); call != nil { // Otherwise it was answered before, or has given up.
			call <- outcome
		}
	}
}

// noteQueue wakes the calls, and forgets the Exchanges that have gone.
func (k *caller) noteQueue(queue Queue) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	view := queueView{queue: queue}
	maps.DeleteFunc(k.lostUpTo, func(epoch, _ int64) bool {
		_, listed := view.exchange(epoch)
		return !listed
	})
	k.changed.Broadcast()
	return nil
}

// noteLost records that the outcomes of the calls so far may have been lost with a connection.
func (k *caller) noteLost(epoch int64) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.lostUpTo[epoch] = k.lastNumber
	k.changed.Broadcast()
}

// watch returns a channel that is closed at the next change, and an Exchange's entry in lostUpTo.
func (k *caller) watch(epoch int64) (changed <-chan struct{}, lostUpTo int64) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.changed.Next(), k.lostUpTo[epoch]
}

// register returns the number of a new call, whose result is to be sent to outcome.
func (k *caller) register(outcome chan<- callOutcome) int64 {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.lastNumber++
	k.waiting[k.lastNumber] = outcome
	return k.lastNumber
}

// unregister returns the channel of call n, or nil if that no longer waits.
func (k *caller) unregister(n int64) chan<- callOutcome {
	k.mu.Lock()
	defer k.mu.Unlock()
	outcome := k.waiting[n]
	delete(k.waiting, n)
	return outcome
}

// groups returns the queue's groups, with any that this client has just created.
func (k *caller) groups() []Group {
	t := k.publisher.tracker
	t.applyCached()
	return t.view().queue.Groups
}

// lookUp brings the view up to date, if a GCM answers soon. Calls that wait together share one lookup.
func (k *caller) lookUp(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, groupLookupTimeout)
	defer cancel()
	before := k.lookups.Load()
	select {
	case k.lookingUp <- struct{}{}:
		defer func() { <-k.lookingUp }()
	case <-ctx.Done():
		return
	}
	if k.lookups.CompareAndSwap(before, before+1) {
		k.publisher.tracker.refresh(ctx)
	}
}

// awaitExchange waits until the publisher is connected to the Exchange for a key, and returns its lane and its host's level.
func (p *Publisher) awaitExchange(ctx context.Context, key []byte) (_ *lane, hostLevel int, _ error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	ready := func() bool { return p.ended != nil || p.laneOf(key).isConnected() }
	if !ready() {
		ctx, cancel := context.WithTimeoutCause(ctx, p.config.DeliveryTimeout, ErrDeliveryTimeout)
		defer cancel()
		if err := p.changed.Until(ctx, &p.mu, ready); err != nil {
			return nil, 0, errors.Join(err, p.delayCause(p.laneOf(key)))
		}
	}
	if p.ended != nil {
		return nil, 0, p.ended
	}
	l := p.laneOf(key)
	return l, level.Of(l.stream.conn.welcome.Level), nil
}
