package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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
	// GroupConfig creates the group if it is new. Otherwise its settings must be zero, or the group's,
	// unless [Client.SetGroup] has changed those.
	GroupConfig
	// Concurrency is how many jobs may run at once. The default is 1.
	Concurrency int
	// MaxJobs, if it is not 0, makes Work take at most so many jobs, finish them and return nil. A job
	// that goes back with [ErrNotStarted] does not count.
	MaxJobs int
	// NoCreate makes Work fail with [ErrNoGroup] instead of creating the group.
	NoCreate bool
	// OnGroup, if set, gets the group before the first job, and before each change of it takes effect, one
	// call at a time. After an error Work stops as if its context had ended, and returns that error.
	OnGroup func(Group) error
	// OnValues, if set, gets the queue's shared values before the first job and after each change, one
	// call at a time. No jobs arrive while it runs. It must not change the values.
	OnValues func(map[string][]byte)
	// Ready, if set, is called once, when the worker is connected.
	Ready func()
}

// worker runs the jobs of one call of Work. A goroutine for each Exchange receives them, runners
// handle them, and one goroutine sends the answers and the requests for more, unless one of those does so itself.
type worker struct {
	client  *Client
	config  WorkerConfig
	handler jobHandler
	leaders leaderConns
	values  workerValues
	// transient says that the queue stores nothing, so that a job ends with its connection.
	transient bool
	// group is as checkQueue last saw it. Once the worker runs, other goroutines use only groupID.
	group   Group
	groupID int64
	// readLimiter bounds the payloads that roqd's gateway has yet to pass on. In other workers it is nil.
	readLimiter *memory.ReadLimiter
	// leases is nil unless the group is ordered.
	leases *leases
	// ctx ends when the worker fails or has finished. It is the handlers' context.
	ctx context.Context
	// taking ends, with Work's context or by stopTaking, when the worker is to start no more jobs.
	taking     context.Context
	stopTaking context.CancelFunc
	// needSend is notified when an outbox or the slots have changed.
	needSend, needKeepAlive notify.Signal
	goroutines              sync.WaitGroup
	began                   time.Time
	writer                  workerWriter

	mu sync.Mutex
	// changed is broadcast when a connection opens or ends, and while stopping, at every needSend.
	changed    notify.Cond
	slots      slots
	outboxes   map[int64]*outbox // by the Exchange's epoch
	pool       runnerPool
	ahead      fetchedAhead
	outputs    *outputs
	ackTimeout time.Duration
	// stopErr is what Work returns after the worker has stopped in good order.
	stopErr error
}

// Work handles a group's jobs, up to config.Concurrency at a time, and extends their deadlines while
// they run. A nil error acks the job. A result that is not empty goes to the job's caller, and is
// stored in the group's Results queue before the ack. An error or a panic has the job tried again
// until it is dead; see [RetryAfter], [Permanent] and [ErrNotStarted]. After a fault, a job may run more
// than once, but a planned change of leader repeats none. Work follows changes of the group's settings.
//
// While the handler is quick, Work fetches about 3 ms of jobs ahead. It gives back those that have not begun after
// 10 ms, and they keep their attempt even if the worker is lost.
//
// When ctx ends, Work gives back the jobs that have not begun, lets the running handlers finish, and
// returns nil once their acks are recorded. If that takes over 5 s, it returns [ErrAcksLost].
//
// It fails with [ErrNoGroup], [ErrNoQueue], [ErrRefused] or [ErrClosed] if the group, the queue, the user
// or the client goes, and then cancels the handlers' context. It needs the right to subscribe,
// and to publish to the group's Results and DeadTo queues.
//
// In an ordered group, a handler's context is also cancelled, with [ErrJobLost], if its job cannot be extended within
// the ack timeout, or claimed within 4 s of a broken connection. The handler must then stop at once, or it may overlap
// with its key's next job.
//
// On a transient queue a group lasts only while it has workers, and a job runs at most once: one that
// fails, or loses its worker, is gone.
func (c *Client) Work(ctx context.Context, config WorkerConfig, handler func(ctx context.Context, job *Job) (result []byte, err error)) error {
	if config.Concurrency < 0 || config.MaxJobs < 0 || handler == nil {
		return errors.New("a worker needs a handler, and its concurrency and its number of jobs cannot be negative")
	}
	config.Concurrency = cmp.Or(config.Concurrency, 1)
	w, err := c.newWorker(ctx, config, handler)
	if err != nil {
		if ctx.Err() != nil {
			return nil //nolint:nilerr // The worker was told to stop before it had begun.
		}
		return err
	}
	w.taking, w.stopTaking = context.WithCancel(ctx)
	defer w.stopTaking()
	running, end := context.WithCancelCause(context.WithoutCancel(ctx))
	defer context.AfterFunc(c.ctx, func() { end(ErrClosed) })()
	w.ctx = running
	w.goroutines.Go(func() { w.leaders.tracker.run(running) })
	w.goroutines.Go(func() { end(w.leaders.run(running)) })
	w.goroutines.Go(w.send)
	if w.leases != nil {
		w.goroutines.Go(w.watchLeases)
	}

	err = w.work(ctx)
	end(err)
	w.mu.Lock()
	w.pool.closed = true
	w.pool.wake.Broadcast()
	w.mu.Unlock()
	w.goroutines.Wait()
	w.outputs.close()
	err = cmp.Or(w.stopErr, err)
	lost := w.lostAnswers()
	if err != nil && lost != nil {
		return fmt.Errorf("%w; %w", err, lost)
	}
	return cmp.Or(err, lost)
}

func (c *Client) newWorker(ctx context.Context, config WorkerConfig, handler jobHandler) (*worker, error) {
	t, err := c.newTracker(ctx, config.Queue, wire.MonitorSubscriber)
	if err != nil {
		return nil, err
	}
	group, hello, err := joinGroup(ctx, t, config)
	if err == nil && config.OnGroup != nil {
		err = config.OnGroup(group)
	}
	if err != nil {
		return nil, err
	}
	w := &worker{
		transient: t.view().queue.Storage == nil, client: c, config: config, handler: handler,
		group: group, groupID: group.ID, ackTimeout: ackTimeoutOf(group), outputs: newOutputs(c, group),
		values: workerValues{callback: config.OnValues, lock: make(chan struct{}, 1)}, readLimiter: memory.ReadLimiterOf(ctx),
		needSend: notify.NewSignal(), needKeepAlive: notify.NewSignal(), began: time.Now(),
		slots: slots{free: config.Concurrency, maxJobs: config.MaxJobs}, outboxes: map[int64]*outbox{},
	}
	w.pool.wake.L = &w.mu
	// The gateway's handler only passes jobs on, and its socket may be gone before the worker knows.
	w.ahead = fetchedAhead{allowed: !group.Ordered && config.MaxJobs == 0 && w.readLimiter == nil, check: time.NewTimer(aheadCheckInterval)}
	if group.Ordered {
		w.leases = &leases{shortened: notify.NewSignal()}
	}
	w.leaders = leaderConns{tracker: t, hello: hello, serve: w.receive, checkQueue: w.checkQueue}
	if err := w.openOutputs(ctx); err != nil {
		w.outputs.close()
		return nil, err
	}
	return w, nil
}

// work returns nil once the worker has stopped in good order.
func (w *worker) work(ctx context.Context) error {
	// either ends when the worker is to stop, or fails.
	either, cancel := context.WithCancel(w.taking)
	defer cancel()
	defer context.AfterFunc(w.ctx, cancel)()

	// A worker may have done its MaxJobs and disconnected before this goroutine looks.
	if w.await(either, openTimeout, func() bool { return w.connections() > 0 || w.slots.isDone() }) {
		w.await(either, otherExchangesWait, func() bool { return w.connections() >= len(w.leaders.tracker.view().queue.Exchanges) })
		if w.config.Ready != nil && ctx.Err() == nil && w.ctx.Err() == nil {
			w.config.Ready()
		}
		<-either.Done()
	}
	switch {
	case w.isStopping():
		w.stop()
		return nil
	case w.ctx.Err() != nil:
		return context.Cause(w.ctx)
	}
	return openingError(w.config.Queue, context.DeadlineExceeded, w.leaders.lastError())
}

// now is the worker's age, and is never 0.
func (w *worker) now() time.Duration { return time.Since(w.began) + 1 }

func (w *worker) isStopping() bool { return w.taking.Err() != nil }

// stopWith makes the worker stop in good order, and Work return err.
func (w *worker) stopWith(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stopErr = cmp.Or(w.stopErr, err)
	w.stopTaking()
}

// stop waits until the worker has answered all its jobs, and then until the Exchanges have recorded that.
func (w *worker) stop() {
	w.mu.Lock()
	w.needSend.Notify()
	// Nothing ends the connection to a silent transient Exchange, so its open takes are left to the wait that has a bound.
	isIdle := func() bool { return w.slots.idle() || w.transient && w.slots.busy == 0 }
	_ = w.changed.Until(w.ctx, &w.mu, isIdle) // If the worker fails instead, the next wait ends at once.
	w.mu.Unlock()
	w.await(w.ctx, lastAcksTimeout, func() bool {
		for _, o := range w.outboxes {
			if o.conn != nil || !o.answers.isEmpty() {
				return false
			}
		}
		return true
	})
}

// lostAnswers returns [ErrAcksLost] if a worker that has ended has answers left, for jobs that still exist.
func (w *worker) lostAnswers() error {
	lost := 0
	for _, o := range w.outboxes {
		lost += o.answers.jobs()
	}
	if cause := context.Cause(w.ctx); lost == 0 || errors.Is(cause, ErrNoGroup) || errors.Is(cause, ErrNoQueue) {
		return nil
	}
	return groupError(w.config.Queue, w.config.Name, fmt.Errorf("%w: %d of its jobs may run again", ErrAcksLost, lost))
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
