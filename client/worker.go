package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/roq-go/roq/internal/ident"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/notify"
	"github.com/roq-go/roq/internal/protocol/wire"
)

const (
	// stragglerWait is how long Ready waits for the other Exchanges once one is attached.
	stragglerWait = 2 * time.Second
	// farewellTimeout bounds the delivery of a stopping worker's last acks. It outlasts an election.
	farewellTimeout = 5 * time.Second
)

// WorkerConfig describes a worker.
type WorkerConfig struct {
	// GroupConfig creates the group if it is new. Otherwise its settings must be zero, or the group's.
	GroupConfig
	// Concurrency is how many jobs may run at once. The default is 1.
	Concurrency int
	// OnValues, if set, gets the queue's shared values before the first job and after each change, one
	// call at a time. No jobs arrive while it runs. It must not change the values.
	OnValues func(map[string][]byte)
	// Ready, if set, is called once, when the worker is attached.
	Ready func()
}

// worker runs the jobs of one call of Work. A goroutine for each Exchange receives them, runners
// handle them, and one goroutine sends all that the Exchanges are told.
type worker struct {
	config    WorkerConfig
	group     Group
	handle    jobHandler
	results   *Publisher // nil unless the group has a queue for them
	attendant attendant
	values    sharedValues
	window    *memory.Window // nil except in the gateway
	// alive ends when the worker fails or has finished. It is the handlers' context.
	alive   context.Context
	unsent  notify.Signal
	running sync.WaitGroup

	mu       sync.Mutex
	changed  notify.Cond // of connections, and of anything while stopping
	slots    slots
	sources  map[int64]*source // by epoch
	pool     pool
	stopping bool
}

// Work handles a group's jobs, up to config.Concurrency at a time, and extends their deadlines while
// they run. A nil error acks the job. A result that is not empty goes to the job's caller, and is
// stored in the group's Results queue before the ack. An error or a panic has the job tried again
// until it is dead; see [RetryAfter]. After a fault, a job may run more than once.
//
// When ctx ends, Work lets the running handlers finish, acks them and returns nil. It fails with
// [ErrNoGroup], [ErrNoQueue], [ErrRefused] or [ErrClosed] if the group, the queue, the user or the
// client goes, and only then is the handlers' context cancelled. It needs the right to subscribe, and
// to publish to the group's Results queue if there is one.
func (c *Client) Work(ctx context.Context, config WorkerConfig, handler func(ctx context.Context, job *Job) (result []byte, err error)) error {
	if config.Concurrency < 0 || handler == nil {
		return errors.New("a worker needs a handler, and its concurrency cannot be negative")
	}
	config.Concurrency = cmp.Or(config.Concurrency, 1)
	w, err := c.newWorker(ctx, config, handler)
	if err != nil {
		if ctx.Err() != nil {
			return nil //nolint:nilerr // it was told to stop before it had begun
		}
		return err
	}
	if w.results != nil {
		defer w.results.Abort() //nolint:errcheck // a result that was not stored has failed its job
	}
	alive, end := context.WithCancelCause(context.WithoutCancel(ctx))
	defer context.AfterFunc(c.ctx, func() { end(ErrClosed) })()
	w.alive = alive
	w.running.Go(func() { w.attendant.tracker.run(alive) })
	w.running.Go(func() { end(w.attendant.run(alive)) })
	w.running.Go(w.report)

	err = w.work(ctx)
	end(err)
	w.mu.Lock()
	w.pool.close()
	w.mu.Unlock()
	w.running.Wait()
	return err
}

func (c *Client) newWorker(ctx context.Context, config WorkerConfig, handle jobHandler) (*worker, error) {
	t, err := c.newTracker(ctx, config.Queue, wire.MonitorSubscriber, ident.New())
	if err != nil {
		return nil, err
	}
	group, err := findGroup(t.latest().queue, config.Name)
	if errors.Is(err, ErrNoGroup) {
		var queue Queue
		if queue, err = c.createGroup(ctx, config.GroupConfig); err == nil {
			t.take(wire.Notice{Queue: &queue})
			group, err = findGroup(queue, config.Name)
		}
	}
	if err = cmp.Or(err, config.agrees(group)); err != nil {
		return nil, err
	}
	w := &worker{
		config: config, group: group, handle: handle, values: sharedValues{notify: config.OnValues},
		window: memory.WindowOf(ctx), unsent: notify.NewSignal(), slots: slots{free: config.Concurrency}, sources: map[int64]*source{},
	}
	w.pool.roused.L = &w.mu
	w.attendant = attendant{
		tracker: t, changed: t.changed, hello: wire.Hello{Service: wire.Work, Group: group.Name}, serve: w.receive, review: w.review,
	}
	if group.Results != "" {
		if w.results, err = c.Publisher(ctx, group.Results); err != nil {
			return nil, fmt.Errorf("the results of group %q: %w", group.Name, err)
		}
	}
	return w, nil
}

// review ends the worker if its group has gone, and forgets the Exchanges that have.
func (w *worker) review(queue Queue) error {
	if group, err := findGroup(queue, w.group.Name); err != nil || group.ID != w.group.ID {
		return queueError(queue.Name, fmt.Errorf("group %q was removed: %w", w.group.Name, ErrNoGroup))
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.DeleteFunc(w.sources, func(epoch int64, _ *source) bool {
		return !slices.ContainsFunc(queue.Exchanges, func(x Exchange) bool { return x.Epoch == epoch })
	})
	w.changed.Broadcast()
	return nil
}

// work returns nil once ctx has ended and the worker has stopped in good order.
func (w *worker) work(ctx context.Context) error {
	wanted, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(w.alive, cancel)()

	if w.await(wanted, openTimeout, func() bool { return w.attached() > 0 }) {
		w.await(wanted, stragglerWait, func() bool { return w.attached() >= len(w.attendant.tracker.latest().queue.Exchanges) })
		if w.config.Ready != nil && wanted.Err() == nil {
			w.config.Ready()
		}
		<-wanted.Done()
	}
	switch {
	case ctx.Err() != nil:
		w.stop()
		return nil
	case w.alive.Err() != nil:
		return context.Cause(w.alive)
	}
	return openingError(w.config.Queue, context.DeadlineExceeded, w.attendant.trouble())
}

// stop takes no more jobs, finishes those that it has, and sees their acks off. Any that cannot be
// delivered in time have their jobs run again.
func (w *worker) stop() {
	w.mu.Lock()
	w.stopping = true
	w.unsent.Notify()
	_ = w.changed.Until(w.alive, &w.mu, w.slots.idle) // if the worker fails instead, nothing below waits
	w.mu.Unlock()
	w.await(w.alive, farewellTimeout, func() bool {
		for _, s := range w.sources {
			if s.conn != nil || s.owed() {
				return false
			}
		}
		return true
	})
}

// await reports whether done, which it calls with the lock held, came true in time.
func (w *worker) await(ctx context.Context, timeout time.Duration, done func() bool) bool {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.changed.Until(ctx, &w.mu, done) == nil
}

func (w *worker) attached() (n int) {
	for _, s := range w.sources {
		if s.conn != nil {
			n++
		}
	}
	return n
}
