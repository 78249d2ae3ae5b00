// Package relay lets the many connections of a front end share one Go client: one publisher for each
// queue that they publish to, and one subscriber for each queue that they read. It knows nothing of the
// front end's protocol. The client may do everything, so the front end must check its users' rights.
package relay

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/backoff"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/notify"
)

// Config describes a relay.
type Config struct {
	// Client connects when it is first needed.
	Client client.Config
	Memory *memory.Budget
	// DropWhenSlow makes a sink with a full buffer lose messages, and not slow the publishers.
	DropWhenSlow bool
	// OnFailure is called for the messages that a publisher gives up.
	OnFailure func(queue string, failure *client.DeliveryError)
	Log       *slog.Logger
}

// Relay is a client with its shared publishers and feeds. It is safe for concurrent use.
type Relay struct {
	// Publishers give a message up after the client's delivery timeout. RetryingPublishers keep trying
	// while the queue exists, and are for senders that cannot be told of a failure.
	Publishers, RetryingPublishers *Publishers
	// Out counts the messages that were written to sinks, Gaps the gaps in those, and Dropped the
	// messages in the gaps whose size is known.
	Out, Gaps, Dropped atomic.Int64

	config Config
	// running counts the feeds and the watch of the topology, which all end with ctx.
	running sync.WaitGroup
	ctx     context.Context
	stop    context.CancelFunc
	// connecting is a lock that guards client. Unlike with a mutex, the wait for it can be cancelled.
	connecting *semaphore.Weighted
	client     *client.Client

	mu              sync.Mutex
	topologyChanged notify.Cond
	sharedFeeds     map[string]*feed // by queue
}

// New returns a relay, which must be closed.
func New(config Config) *Relay {
	r := &Relay{config: config, connecting: semaphore.NewWeighted(1), sharedFeeds: map[string]*feed{}}
	r.ctx, r.stop = context.WithCancel(context.Background())
	r.Publishers, r.RetryingPublishers = newPublishers(r, false), newPublishers(r, true)
	return r
}

// Client returns the relay's client, and connects it at the first call.
func (r *Relay) Client(ctx context.Context) (*client.Client, error) {
	if err := r.connecting.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer r.connecting.Release(1)
	if r.client == nil {
		c, err := r.config.Client.Connect(memory.WithBudget(ctx, r.config.Memory))
		if err != nil {
			return nil, err
		}
		r.client = c
		r.running.Go(func() { r.watchTopology(c) })
	}
	return r.client, nil
}

func (r *Relay) watchTopology(c *client.Client) {
	for topology, err := range c.WatchTopology(r.ctx) {
		if err != nil {
			r.config.Log.Debug("the gateway has lost the topology", "cause", err)
			continue
		}
		r.Publishers.retireAbsent(topology)
		r.RetryingPublishers.retireAbsent(topology)
		r.mu.Lock()
		r.topologyChanged.Broadcast()
		r.mu.Unlock()
	}
}

// NextChange returns a channel that is closed when queues may have come or gone. Call it before a
// lookup, so that no change is missed.
func (r *Relay) NextChange() <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.topologyChanged.Next()
}

// Retry calls attempt until ctx ends, and passes each of its errors to failed. It tries again after
// growing pauses, and at each change of the topology.
func (r *Relay) Retry(ctx context.Context, attempt func(*client.Client) error, failed func(error)) {
	pause := backoff.Backoff{Min: 50 * time.Millisecond, Max: 5 * time.Second}
	for ctx.Err() == nil {
		change, began := r.NextChange(), time.Now()
		c, err := r.Client(ctx)
		if err == nil {
			err = attempt(c)
		}
		if ctx.Err() != nil {
			return
		}
		failed(err)
		if time.Since(began) > pause.Max {
			pause.Reset()
		}
		pause.WaitOr(ctx, change)
	}
}

// CountGap counts and logs a gap that this many sinks have. The log attributes say which they are.
func (r *Relay) CountGap(gap *client.Gap, sinks int, attrs ...any) {
	r.Gaps.Add(int64(sinks))
	r.Dropped.Add(int64(sinks) * gap.Dropped)
	r.config.Log.Warn("a subscriber of the gateway has missed messages", append(attrs, "sockets", sinks, "cause", gap)...)
}

// ClosePublishers refuses new messages, and gives up those that are not confirmed within timeout.
func (r *Relay) ClosePublishers(timeout time.Duration) {
	var closing sync.WaitGroup
	closing.Go(func() { r.RetryingPublishers.close(timeout) })
	r.Publishers.close(timeout)
	closing.Wait()
}

// Close must follow ClosePublishers, and the end of all other uses.
func (r *Relay) Close() error {
	r.stop()
	r.running.Wait()
	if r.client == nil {
		return nil
	}
	return r.client.Close()
}

// IsAbsent reports whether err means that a queue does not exist, or is stopped.
func IsAbsent(err error) bool {
	return errors.Is(err, client.ErrNoQueue) || errors.Is(err, client.ErrQueueStopped)
}
