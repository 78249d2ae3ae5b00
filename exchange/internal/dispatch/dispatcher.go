package dispatch

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/roq-go/roq/exchange/internal/calls"
	"github.com/roq-go/roq/exchange/internal/jobs"
	"github.com/roq-go/roq/exchange/internal/msglog"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/notify"
	"github.com/roq-go/roq/internal/storage/commitlog"
)

const (
	// tickInterval is how often deadlines and back-offs are checked.
	tickInterval = 50 * time.Millisecond
	// lazyTicks is how many ticks apart a cursor is recorded that has only passed messages which do not match.
	lazyTicks = 10
	// maxCopiedBytes bounds an Exchange's copies of dead jobs, which are part of every checkpoint.
	maxCopiedBytes = 8 << 20
	loadsPerTick   = 4096
)

// Dispatcher serves one group during one leadership. It feeds the group's scheduler from the log, and
// records the scheduler's progress there. Its lock is taken before the store's.
type Dispatcher struct {
	all   *Dispatchers
	group *msglog.Group
	// filter holds the group's prefixes. A group without any gets all messages.
	filter message.Filter[struct{}]
	ready  chan struct{} // closed once there is a scheduler

	mu        sync.Mutex
	scheduler *jobs.Scheduler // nil before it is ready, and after it has ended
	wantsMore notify.Cond
	ahead     readAhead
	// copiedBytes is this group's share of all.copiedBytes.
	copiedBytes int64
}

// Context returns a context that ends with the leadership, or when the group is removed.
func (d *Dispatcher) Context() context.Context { return d.group.Context }

// Do calls change with the scheduler and the time. It then makes the offers that follow, and has the
// change recorded. After the dispatcher has ended, it does nothing.
func (d *Dispatcher) Do(change func(s *jobs.Scheduler, now int64)) {
	d.inspect(func(s *jobs.Scheduler, now int64) {
		change(s, now)
		d.ahead.update(s)
		s.MakeOffers(now)
		d.all.copiedBytes.Add(s.CopiedBytes - d.copiedBytes)
		d.copiedBytes = s.CopiedBytes
		if s.WantsMore() {
			d.wantsMore.Broadcast()
		}
	})
	d.group.Changed.Notify()
}

// inspect calls use with the scheduler and the time, under the lock, if there is a scheduler.
func (d *Dispatcher) inspect(use func(s *jobs.Scheduler, now int64)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.scheduler != nil {
		use(d.scheduler, d.all.Clock.Now().UnixMicro())
	}
}

func (d *Dispatcher) run() {
	state, err := d.group.Resume()
	if err != nil {
		d.group.Stop(err)
		return
	}
	d.mu.Lock()
	d.scheduler = jobs.NewScheduler(d.group.Config, state, d.all.Clock.Now().UnixMicro(), d.all.OnOutcome)
	d.mu.Unlock()
	close(d.ready)

	var feeder sync.WaitGroup
	feeder.Go(func() {
		if err := d.feed(d.all.Store.NewCursor(state.Cursor, memory.Jobs)); err != nil {
			d.group.Stop(err)
		}
	})
	d.group.Stop(d.tickAndRecord())
	feeder.Wait()

	d.mu.Lock()
	defer d.mu.Unlock()
	d.all.copiedBytes.Add(-d.copiedBytes)
	d.ahead.count(0, 0)
	d.scheduler = nil
}

// tickAndRecord handles deadlines and retries, and records progress, until the group's context ends.
// It has one record in flight at a time, so the next covers all the acks that came during an fsync.
func (d *Dispatcher) tickAndRecord() error {
	// A tick must not wait for memory, so the lease keeps waiting from one tick to the next.
	lease := d.ahead.pool.Lease()
	defer lease.Release()
	noWait, cancel := context.WithCancel(d.Context())
	cancel()
	var tick <-chan time.Time
	for ticks := 0; ; {
		lazy := true
		select {
		case <-d.group.Changed:
		case <-tick:
			ticks++
			tick, lazy = nil, ticks%lazyTicks != 0
			d.inspect(func(s *jobs.Scheduler, _ int64) { d.ahead.tick(s) })
			if err := d.loadDue(noWait, &lease); err != nil {
				return err
			}
		case <-d.Context().Done():
			return nil
		}
		if !d.group.Recording() {
			if err := d.record(lazy); err != nil {
				return err
			}
		}
		d.inspect(func(s *jobs.Scheduler, _ int64) {
			if tick == nil && !s.Idle() {
				tick = time.After(tickInterval)
			}
		})
	}
}

// record proposes the scheduler's changes, if it has any. Lazy is as for [jobs.Scheduler.Delta].
func (d *Dispatcher) record(lazy bool) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.scheduler == nil {
		return msglog.ErrNotLeader
	}
	if delta, changed := d.scheduler.Delta(lazy); changed {
		return d.group.Record(delta)
	}
	return nil
}

// Commit returns nil once all that the scheduler has done so far is replicated.
func (d *Dispatcher) Commit(ctx context.Context) error {
	if err := d.record(false); err != nil {
		return err
	}
	return d.group.AwaitRecorded(ctx)
}

// loadDue reads the messages of the jobs that are due to be retried or copied. If ctx ends before the
// lease has room for a large one, it reads none.
func (d *Dispatcher) loadDue(ctx context.Context, lease *memory.Lease) error {
	store := d.all.Store
	mayCopy := func() bool { return d.all.copiedBytes.Load() < maxCopiedBytes }
	var due []jobs.Job
	d.Do(func(s *jobs.Scheduler, now int64) {
		s.Expire(now)
		due = s.Due(now, loadsPerTick, mayCopy())
	})
	if len(due) > 0 && store.LargestBatch() > memory.Large && lease.Wait(ctx, store.ReadCost()) != nil {
		return nil
	}
	defer lease.Release()
	reader := jobReader{store: store}
	for _, job := range due {
		if job.Copy == nil && store.IsDamaged(job.Offset) {
			continue // It is due again at each tick, until the log is repaired.
		}
		m, err := reader.read(job)
		if errors.Is(err, commitlog.ErrTrimmed) || commitlog.IsHole(err) {
			continue // It was acked meanwhile, or it too waits for a repair.
		}
		if err != nil {
			return err
		}
		more := true
		d.Do(func(s *jobs.Scheduler, _ int64) { more = s.Load(m, mayCopy()) })
		if !more {
			break
		}
	}
	return nil
}

// EachDead calls use with each dead job and its message, oldest first, until that fails.
func (d *Dispatcher) EachDead(use func(jobs.Job, jobs.Message) error) error {
	var dead []jobs.Job
	d.inspect(func(s *jobs.Scheduler, _ int64) { dead = s.Dead() })
	reader := jobReader{store: d.all.Store}
	for _, job := range dead {
		m, err := reader.read(job)
		if errors.Is(err, commitlog.ErrTrimmed) {
			continue // It was purged meanwhile.
		}
		if err == nil {
			err = use(job, m)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// jobReader reads the messages of jobs that were sent before. It is quick for jobs in order of offset.
type jobReader struct {
	store *msglog.Store
	// batch is the rest of the batch that was read last. Its first message has the offset first.
	batch message.Batch
	first int64
}

// read returns a copy of a job's message.
func (r *jobReader) read(job jobs.Job) (_ jobs.Message, err error) {
	batch := message.Batch{Bytes: job.Copy}
	if job.Copy == nil {
		if skip := job.Offset - r.first; skip >= 0 && skip < r.batch.Count {
			r.batch = r.batch.Skip(skip)
		} else {
			r.batch, err = r.store.BatchFrom(job.Offset)
		}
		r.first, batch = job.Offset, r.batch
	}
	var messages message.Reader
	messages.Reset(batch)
	if !messages.Next() {
		return jobs.Message{}, cmp.Or(err, message.ErrMalformed)
	}
	return jobs.Message{Offset: job.Offset, Time: job.Time, Bytes: slices.Clone(messages.Encoded()), CallID: calls.ID(messages.Publisher())}, nil
}
