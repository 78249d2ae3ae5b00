package gateway

import (
	"cmp"
	"context"
	"errors"
	"maps"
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
	maxOutlets = 1024
	// outletBuffer is how many unconfirmed bytes a queue may have before its senders wait.
	outletBuffer = 4 << 20
	outletIdle   = time.Minute
	// openLimit is how long senders wait for a queue that exists, or may exist, and cannot be reached.
	openLimit = time.Minute
	// A failure to open is remembered for missMemory, or until the topology changes.
	missMemory = time.Second
	maxMisses  = 4096
)

var errStopping = errors.New("the gateway is shutting down: send it again")

// outlets has at most one outlet for each queue. The next opens only when the last has flushed,
// which keeps each sender's order.
type outlets struct {
	cluster   *cluster
	counts    *counts
	most      int
	idleLimit time.Duration
	// keepTrying is for senders that cannot be told of a failure.
	keepTrying bool

	open, abort       context.Context
	retireAll, giveUp context.CancelFunc
	running           sync.WaitGroup
	clock             atomic.Int64 // counts rounds

	mu      sync.Mutex
	byQueue map[string]*outlet
	misses  map[string]miss
}

// miss is a recent failure to open a queue.
type miss struct {
	err    error
	at     time.Time
	change <-chan struct{}
}

func (m miss) holds() bool {
	select {
	case <-m.change:
		return false
	default:
		return time.Since(m.at) < missMemory
	}
}

func newOutlets(cluster *cluster, counts *counts) *outlets {
	all := &outlets{
		cluster: cluster, counts: counts, most: maxOutlets, idleLimit: outletIdle,
		byQueue: map[string]*outlet{}, misses: map[string]miss{},
	}
	all.open, all.retireAll = context.WithCancel(context.Background())
	all.abort, all.giveUp = context.WithCancel(context.Background())
	return all
}

// get returns a queue's outlet once it is open.
func (all *outlets) get(ctx context.Context, queue []byte) (*outlet, error) {
	for {
		o, evicted, err := all.find(queue)
		if err != nil {
			return nil, err
		}
		if evicted != nil {
			if err := await(ctx, evicted.done); err != nil {
				return nil, err
			}
			continue
		}
		if err := await(ctx, o.opened); err != nil {
			return nil, err
		}
		if o.openErr != nil {
			return nil, o.openErr
		}
		return o, nil
	}
}

// find returns the queue's outlet, or another that must end first to make room.
func (all *outlets) find(queue []byte) (found, evicted *outlet, err error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.open.Err() != nil {
		return nil, nil, errStopping
	}
	if o, ok := all.byQueue[string(queue)]; ok {
		return o, nil, nil
	}
	if m, ok := all.misses[string(queue)]; ok && m.holds() {
		return nil, nil, m.err
	}
	if len(all.byQueue) >= all.most {
		evicted = slices.MinFunc(slices.Collect(maps.Values(all.byQueue)), func(a, b *outlet) int {
			return cmp.Compare(a.lastUsed.Load(), b.lastUsed.Load())
		})
		evicted.retire()
		return nil, evicted, nil
	}
	ctx, retire := context.WithCancel(all.open)
	o := &outlet{
		queue: string(queue), counts: all.counts, pool: all.cluster.memory.Pool(memory.GatewayPublish), abort: all.abort, retire: retire,
		opened: make(chan struct{}), done: make(chan struct{}), work: notify.NewSignal(),
	}
	o.lastUsed.Store(inUse)
	all.byQueue[o.queue] = o
	all.running.Go(func() { all.run(ctx, o) })
	return o, nil, nil
}

func (all *outlets) run(ctx context.Context, o *outlet) {
	defer close(o.done)
	defer o.retire()
	change := all.cluster.nextChange()
	if o.publisher, o.openErr = all.openPublisher(o.queue); o.openErr == nil {
		close(o.opened)
		o.confirm(ctx, all.idleLimit, &all.clock)
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	delete(all.byQueue, o.queue)
	if o.openErr != nil {
		if len(all.misses) >= maxMisses {
			clear(all.misses)
		}
		all.misses[o.queue] = miss{err: o.openErr, at: time.Now(), change: change}
		close(o.opened)
	}
}

// openPublisher waits out an election or a failover, rather than lose the messages that wait.
func (all *outlets) openPublisher(queue string) (publisher *client.Publisher, err error) {
	ctx, cancel := context.WithTimeout(all.open, openLimit)
	defer cancel()
	for pause := backoff.Reconnect(); ; {
		var c *client.Client
		if c, err = all.cluster.connect(ctx); err == nil {
			publisher, err = c.PublisherWith(ctx, client.PublisherConfig{Queue: queue, BufferBytes: outletBuffer, KeepTrying: all.keepTrying})
		}
		if err == nil || isAbsent(err) || !pause.Wait(ctx) {
			return publisher, err
		}
	}
}

// retireAbsent frees the outlets of queues that are gone. If the topology is behind, an outlet is
// only flushed and opened again.
func (all *outlets) retireAbsent(topology client.Topology) {
	all.mu.Lock()
	defer all.mu.Unlock()
	absent := maps.Clone(all.byQueue)
	for _, queue := range topology.Queues {
		delete(absent, queue.Name)
	}
	for _, o := range absent {
		o.retire()
	}
}

// close flushes all outlets, and gives up on what is not confirmed within limit.
func (all *outlets) close(limit time.Duration) {
	all.mu.Lock()
	all.retireAll()
	all.mu.Unlock()
	defer time.AfterFunc(limit, all.giveUp).Stop()
	all.running.Wait()
	all.giveUp()
}

func await(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
