package relay

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/backoff"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/notify"
)

const (
	maxPublishers = 1024
	// publisherBuffer is how many unconfirmed bytes a queue may have before its senders wait.
	publisherBuffer = 4 << 20
	// idleTimeout is how long a publisher stays open without messages.
	idleTimeout = time.Minute
	// openTimeout is how long senders wait for a queue that exists, or may exist, and cannot be reached.
	openTimeout = time.Minute
	// FailureLifetime is how long a failure to open a publisher is cached, unless the topology changes first.
	FailureLifetime = time.Second
	maxFailures     = 4096
)

// ErrStopping means that [Relay.ClosePublishers] was called.
var ErrStopping = errors.New("the gateway is shutting down: send it again")

// Publishers has at most one [Publisher] for each queue. The next one opens only when the last has
// closed, which keeps each sender's messages in order.
type Publishers struct {
	relay      *Relay
	limit      int
	keepTrying bool

	// A shutdown ends accepting at its start, and aborted when the unconfirmed messages must be given up.
	accepting, aborted context.Context
	retireAll, abort   context.CancelFunc
	running            sync.WaitGroup
	uses               atomic.Int64

	mu       sync.Mutex
	byQueue  map[string]*Publisher
	failures map[string]openFailure // by queue
}

// openFailure is a recent failure to open a queue's publisher.
type openFailure struct {
	err             error
	at              time.Time
	topologyChanged <-chan struct{}
}

func (f openFailure) isFresh() bool {
	select {
	case <-f.topologyChanged:
		return false
	default:
		return time.Since(f.at) < FailureLifetime
	}
}

func newPublishers(r *Relay, keepTrying bool) *Publishers {
	all := &Publishers{relay: r, limit: maxPublishers, keepTrying: keepTrying, byQueue: map[string]*Publisher{}, failures: map[string]openFailure{}}
	all.accepting, all.retireAll = context.WithCancel(context.Background())
	all.aborted, all.abort = context.WithCancel(context.Background())
	return all
}

// Get returns a queue's publisher once it is open.
func (all *Publishers) Get(ctx context.Context, queue []byte) (*Publisher, error) {
	p, evicted, err := all.find(queue)
	for evicted != nil {
		if err := await(ctx, evicted.closed); err != nil {
			return nil, err
		}
		p, evicted, err = all.find(queue)
	}
	if err != nil {
		return nil, err
	}
	if err := await(ctx, p.opened); err != nil {
		return nil, err
	}
	if p.openErr != nil {
		return nil, p.openErr
	}
	return p, nil
}

// find returns the queue's publisher, and starts it if need be. At the limit it instead returns
// another publisher, which must close first to make room.
func (all *Publishers) find(queue []byte) (found, evicted *Publisher, err error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.accepting.Err() != nil {
		return nil, nil, ErrStopping
	}
	if p, ok := all.byQueue[string(queue)]; ok {
		return p, nil, nil
	}
	if failure, ok := all.failures[string(queue)]; ok && failure.isFresh() {
		return nil, nil, failure.err
	}
	if len(all.byQueue) >= all.limit {
		evicted = slices.MinFunc(slices.Collect(maps.Values(all.byQueue)), func(a, b *Publisher) int {
			return cmp.Compare(a.lastUsed.Load(), b.lastUsed.Load())
		})
		evicted.retire()
		return nil, evicted, nil
	}
	ctx, retire := context.WithCancel(all.accepting)
	p := &Publisher{Queue: string(queue), all: all, retire: retire, opened: make(chan struct{}), closed: make(chan struct{}), used: notify.NewSignal()}
	p.lastUsed.Store(inUse)
	all.byQueue[p.Queue] = p
	all.running.Go(func() { all.run(ctx, p) })
	return p, nil, nil
}

// run is the life of a publisher: it opens it, serves it, and forgets it.
func (all *Publishers) run(ctx context.Context, p *Publisher) {
	defer close(p.closed)
	defer p.retire()
	change := all.relay.NextChange()
	p.publisher, p.openErr = all.open(p.Queue)
	if p.openErr == nil {
		close(p.opened)
		p.serve(ctx)
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	delete(all.byQueue, p.Queue)
	if p.openErr != nil {
		if len(all.failures) >= maxFailures {
			clear(all.failures)
		}
		all.failures[p.Queue] = openFailure{err: p.openErr, at: time.Now(), topologyChanged: change}
		close(p.opened)
	}
}

// open keeps trying through an election or a failover, so that the messages that wait are not lost.
func (all *Publishers) open(queue string) (publisher *client.Publisher, _ error) {
	ctx, cancel := context.WithTimeout(all.accepting, openTimeout)
	defer cancel()
	config := client.PublisherConfig{
		Queue: queue, BufferBytes: publisherBuffer, KeepTrying: all.keepTrying,
		OnFailure: func(failure *client.DeliveryError) { all.relay.config.OnFailure(queue, failure) },
	}
	for pause := backoff.Reconnect(); ; {
		c, err := all.relay.Client(ctx)
		if err == nil {
			publisher, err = c.PublisherWith(ctx, config)
		}
		switch {
		case err == nil || IsAbsent(err):
			return publisher, err
		case pause.Wait(ctx):
		case all.accepting.Err() != nil:
			return nil, ErrStopping
		default:
			return nil, err
		}
	}
}

// retireAbsent retires the publishers of queues that are gone. If the topology is out of date, the
// only cost is that a publisher closes and opens again.
func (all *Publishers) retireAbsent(topology client.Topology) {
	all.mu.Lock()
	defer all.mu.Unlock()
	absent := maps.Clone(all.byQueue)
	for _, queue := range topology.Queues {
		delete(absent, queue.Name)
	}
	for _, p := range absent {
		p.retire()
	}
}

func (all *Publishers) close(timeout time.Duration) {
	all.mu.Lock()
	all.retireAll()
	all.mu.Unlock()
	defer time.AfterFunc(timeout, all.abort).Stop()
	all.running.Wait()
	all.abort()
}

func await(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// ErrRetired means that a [Publisher] has closed without taking the message. The caller should get the
// queue's next publisher, and publish the message there.
var ErrRetired = errors.New("the publisher is closed")

// inUse is the lastUsed of a publisher that is opening or has unconfirmed messages, and so would be slow to evict.
const inUse = math.MaxInt64

// Publisher is the one publisher that all connections share for a queue.
type Publisher struct {
	Queue string
	all   *Publishers
	// opened is closed once publisher or openErr is set.
	opened    chan struct{}
	publisher *client.Publisher
	openErr   error

	// used is notified of every message. While a notification is pending, that costs only a load.
	used notify.Signal
	// lastUsed orders the publishers for eviction. Its values come from the uses counter of all.
	lastUsed atomic.Int64
	// retire asks the publisher to close. Once its messages are confirmed or given up, closed is closed,
	// and the queue's next publisher may open.
	retire context.CancelFunc
	closed chan struct{}
}

// Publish hands a message to the client, and blocks while the publisher's buffer is full. One that the queue
// cannot have fails alone.
func (p *Publisher) Publish(ctx context.Context, m client.Outgoing) (client.Receipt, error) {
	if len(m.Payload) > memory.Large {
		lease := p.all.relay.config.Memory.Pool(memory.GatewayPublish).Lease() // It covers the payload until the client counts its copy.
		defer lease.Release()
		if err := lease.Wait(ctx, len(m.Payload)); err != nil {
			return client.Receipt{}, err
		}
	}
	receipt, err := p.publisher.PublishAsync(ctx, m)
	if err == nil || errors.Is(err, client.ErrTooLarge) || ctx.Err() != nil || p.publisher.Err() == nil {
		p.used.Notify()
		return receipt, err
	}
	p.retire() // The publisher is closing, or its queue is gone, though a new queue may have the name.
	return receipt, cmp.Or(await(ctx, p.closed), ErrRetired)
}

// serve keeps lastUsed up to date until the publisher is retired or idle, and then closes the publisher.
func (p *Publisher) serve(ctx context.Context) {
	defer context.AfterFunc(p.all.aborted, func() { _ = p.publisher.Abort() })() // OnFailure reports what is given up.
	for idle := time.NewTimer(idleTimeout); ctx.Err() == nil; idle.Reset(idleTimeout) {
		p.lastUsed.Store(p.all.uses.Add(1))
		select {
		case <-p.used:
			p.lastUsed.Store(inUse)
			_ = p.publisher.Flush(ctx) // The receipts and OnFailure report the outcome.
		case <-idle.C:
			p.retire()
		case <-ctx.Done():
		}
	}
	_ = p.publisher.Close() // The receipts and OnFailure report the outcome.
}
