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

	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/notify"
	"github.com/roq-go/roq/internal/protocol/wire"
)

const (
	// otherExchangesWait is how long Ready waits for the other Exchanges once one is connected.
	otherExchangesWait = 2 * time.Second
	// lastAcksTimeout bounds the delivery of a stopping worker's last acks. It outlasts an election.
	lastAcksTimeout = 5 * time.Second
)

// WorkerConfig describes a worker.
type WorkerConfig struct {
	// GroupConfig creates the group if it is new. Otherwise its settings must be zero, or the group's.
	GroupConfig
	// Concurrency is how many jobs may run at once. The default is 1.
	Concurrency int
	// MaxJobs, if it is not 0, makes Work take at most so many jobs, finish them and return nil. A job
	// that goes back with [ErrNotStarted] does not count.
	MaxJobs int
	// NoCreate makes Work fail with [ErrNoGroup] instead of creating the group.
	NoCreate bool
	// OnGroup, if set, gets the group before the first job, and before each change of it takes effect, one
	// call at a time. An error ends Work.
	OnGroup func(Group) error
	// OnValues, if set, gets the queue's shared values before the first job and after each change, one
	// call at a time. No jobs arrive while it runs. It must not change the values.
	OnValues func(map[string][]byte)
	// Ready, if set, is called once, when the worker is connected.
	Ready func()
}

// worker runs the jobs of one call of Work. A goroutine for each Exchange receives them, runners
// handle them, and one goroutine sends the answers and the requests for more.
type worker struct {
	config  WorkerConfig
	group   Group
	handler jobHandler
	results *Publisher // nil unless the group has a queue for results
	leaders leaderConns
	values  workerValues
	// readLimiter bounds the payloads that roqd's gateway has yet to pass on. In other workers it is nil.
	readLimiter *memory.ReadLimiter
	// ctx ends when the worker fails or has finished. It is the handlers' context.
	ctx context.Context
	// needSend is notified when an outbox or the slots have changed.
	needSend   notify.Signal
	goroutines sync.WaitGroup

	mu sync.Mutex
	// changed is broadcast when a connection opens or ends, and while stopping, at every needSend.
	changed  notify.Cond
	slots    slots
	outboxes map[int64]*outbox // by the Exchange's epoch
	pool     runnerPool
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
			return nil //nolint:nilerr // The worker was told to stop before it had begun.
		}
		return err
	}
	if w.results != nil {
		defer w.results.Abort() //nolint:errcheck // A result that was not stored has failed its job.
	}
	running, end := context.WithCancelCause(context.WithoutCancel(ctx))
	defer context.AfterFunc(c.ctx, func() { end(ErrClosed) })()
	w.ctx = running
	w.goroutines.Go(func() { w.leaders.tracker.run(running) })
	w.goroutines.Go(func() { end(w.leaders.run(running)) })
	w.goroutines.Go(w.send)

	err = w.work(ctx)
	end(err)
	w.mu.Lock()
	w.pool.closed = true
	w.pool.wake.Broadcast()
	w.mu.Unlock()
	w.goroutines.Wait()
	return err
}

func (c *Client) newWorker(ctx context.Context, config WorkerConfig, handler jobHandler) (*worker, error) {
	t, err := c.newTracker(ctx, config.Queue, wire.MonitorSubscriber)
	if err != nil {
		return nil, err
	}
	queue := t.view().queue
	if _, err := findGroup(queue, config.Name); errors.Is(err, ErrNoGroup) && !config.NoCreate {
		queue, err = c.createGroup(ctx, config.GroupConfig)
		if err != nil {
			return nil, err
		}
		t.apply(wire.Notice{Queue: &queue})
	}
	group, err := findGroup(queue, config.Name)
	if err := cmp.Or(err, config.checkMatches(group)); err != nil {
		return nil, err
	}
	w := &worker{
		config: config, group: group, handler: handler, values: workerValues{callback: config.OnValues, lock: make(chan struct{}, 1)},
		readLimiter: memory.ReadLimiterOf(ctx), needSend: notify.NewSignal(), slots: slots{free: config.Concurrency}, outboxes: map[int64]*outbox{},
	}
	w.pool.wake.L = &w.mu
	w.leaders = leaderConns{tracker: t, hello: wire.Hello{Service: wire.Work, Group: group.Name}, serve: w.receive, checkQueue: w.checkQueue}
	if group.Results != "" {
		w.results, err = c.Publisher(ctx, group.Results)
		if err != nil {
			return nil, fmt.Errorf("the results of group %q: %w", group.Name, err)
		}
	}
	return w, nil
}

// checkQueue fails if the worker's group was removed, and drops the outboxes of Exchanges that were.
func (w *worker) checkQueue(queue Queue) error {
	if group, err := findGroup(queue, w.group.Name); err != nil || group.ID != w.group.ID {
		return queueError(queue.Name, fmt.Errorf("group %q was removed: %w", w.group.Name, ErrNoGroup))
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.DeleteFunc(w.outboxes, func(epoch int64, _ *outbox) bool {
		return !slices.ContainsFunc(queue.Exchanges, func(x Exchange) bool { return x.Epoch == epoch })
	})
	w.changed.Broadcast()
	return nil
}

// work returns nil once ctx has ended and the worker has stopped in good order.
func (w *worker) work(ctx context.Context) error {
	// either ends with ctx, or when the worker fails.
	either, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(w.ctx, cancel)()

	if w.await(either, openTimeout, func() bool { return w.connections() > 0 }) {
		w.await(either, otherExchangesWait, func() bool { return w.connections() >= len(w.leaders.tracker.view().queue.Exchanges) })
		if w.config.Ready != nil && either.Err() == nil {
			w.config.Ready()
		}
		<-either.Done()
	}
	switch {
	case ctx.Err() != nil:
		w.stop()
		return nil
	case w.ctx.Err() != nil:
		return context.Cause(w.ctx)
	}
	return openingError(w.config.Queue, context.DeadlineExceeded, w.leaders.lastError())
}

// stop takes no more jobs, finishes those that it has, and waits until the Exchanges have read
// their acks. A job whose ack does not arrive in time runs again.
func (w *worker) stop() {
	w.mu.Lock()
	w.stopping = true
	w.needSend.Notify()
	_ = w.changed.Until(w.ctx, &w.mu, w.slots.idle) // If the worker fails instead, the next wait ends at once.
	w.mu.Unlock()
	w.await(w.ctx, lastAcksTimeout, func() bool {
		for _, o := range w.outboxes {
			if o.conn != nil || o.hasAnswers() {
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

// connections counts the Exchanges that the worker is connected to. The caller holds the lock.
func (w *worker) connections() (n int) {
	for _, o := range w.outboxes {
		if o.conn != nil {
			n++
		}
	}
	return n
}
