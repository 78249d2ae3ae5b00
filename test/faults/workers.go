package faults

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/clock"
)

const (
	// The packers get every message, and keep their dead jobs. The auditors get those of auditPublisher,
	// and move their dead jobs to deadQueueName.
	packersName, auditorsName = "packers", "auditors"
	auditPublisher            = 3
	// A group's limit on attempts always lies between these two.
	fewestAttempts, mostAttempts = 4, 6

	ackTimeout  = 5 * time.Second
	concurrency = 32
)

func groupConfigs() []client.GroupConfig {
	packers := client.GroupConfig{
		Queue: queueName, Name: packersName, AckTimeout: ackTimeout,
		MaxAttempts: fewestAttempts, MinBackoff: 200 * time.Millisecond, MaxBackoff: time.Second,
	}
	auditors := packers
	auditors.Name, auditors.Patterns, auditors.DeadTo = auditorsName, auditPatterns, deadQueueName
	return []client.GroupConfig{packers, auditors}
}

// workers is one group's workers, which keep being replaced.
type workers struct {
	*cluster
	group string
	stop  func()
	// started counts the workers, and so numbers them.
	started atomic.Int64
	// highestBulk is the highest number of a bulk message that has had a run.
	highestBulk atomic.Int64

	mu  sync.Mutex
	log groupLog
	// finished has each job that has had a run, and says whether it is done or was moved.
	finished map[message]bool
}

// startWorkers keeps count workers going. Each draws from a random stream of its own, from firstStream on.
func (l *load) startWorkers(group string, count, firstStream int) *workers {
	w := &workers{cluster: l.cluster, group: group, log: groupLog{Name: group}, finished: map[message]bool{}}
	w.stop = l.startEach(count, func(ctx context.Context, i int) {
		random := rand.New(rand.NewPCG(l.Seed, uint64(firstStream+i)))
		for l.workersPaused.wait(ctx, 50*time.Millisecond) {
			length, crashes := time.Duration(random.Int64N(int64(l.longestLife))), random.IntN(3) == 0
			if err := w.runWorker(ctx, length, crashes); err != nil && ctx.Err() == nil {
				l.Logf("  worker %d of the %s: %v", i, group, err) // A fault may be the cause. The checker says if a job has suffered.
				l.workersPaused.wait(ctx, 500*time.Millisecond)
			}
		}
	})
	return w
}

// runWorker runs one worker for so long. It ends cleanly, or as in a crash: its handlers stall, and its
// connections close with those jobs unanswered.
func (w *workers) runWorker(ctx context.Context, length time.Duration, crashes bool) error {
	c, err := w.connect(ctx, w.gcms()...)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	id, ended := w.started.Add(1), make(chan error, 1)
	var stalled atomic.Bool
	go func() {
		defer cancel()
		config := client.WorkerConfig{GroupConfig: client.GroupConfig{Queue: queueName, Name: w.group}, Concurrency: concurrency, NoCreate: true}
		ended <- c.Work(ctx, config, func(connected context.Context, job *client.Job) ([]byte, error) {
			return nil, w.handle(connected, job, id, stalled.Load())
		})
	}()
	if clock.Sleep(ctx, length) != nil || !crashes {
		cancel()
		return errors.Join(<-ended, c.Close())
	}
	began := w.now()
	stalled.Store(true)
	time.Sleep(20 * time.Millisecond)
	err = c.Close()
	cancel()
	<-ended //nolint:errcheck // it can only complain of the closed client
	w.update(func(log *groupLog) { log.Crashes = append(log.Crashes, crash{id, span{began, w.now()}}) })
	return err
}

func (w *workers) handle(connected context.Context, job *client.Job, worker int64, stalled bool) error {
	r := run{message: w.identify(job.Message), Worker: worker, Attempt: job.Attempt, span: span{Began: w.now()}}
	switch {
	case stalled:
		<-connected.Done()
	case r.behaviour() == slow:
		_ = clock.Sleep(connected, slowJob) // A worker that has crashed is noticed below.
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	finished, hasRun := w.finished[r.message]
	r.Ended, r.Result = w.now(), r.resultOf(r.Attempt, !hasRun)
	if connected.Err() != nil {
		r.Result = cutOff
	}
	w.log.Runs = append(w.log.Runs, r)
	w.finished[r.message] = finished || r.Result == succeeded
	if r.Publisher == bulkPublisher {
		w.highestBulk.Store(max(w.highestBulk.Load(), int64(r.Number)))
	}
	return r.answer()
}

// update changes the log under its lock.
func (w *workers) update(change func(*groupLog)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change(&w.log)
}

// followMoved notes the jobs that arrive in the queue for dead jobs, until the run ends.
func (w *workers) followMoved() {
	sub, err := w.client.SubscribeWith(w.scope.Context(), client.SubscriberConfig{Queue: deadQueueName, From: client.FromStart})
	w.must(err)
	w.scope.Background(func(ctx context.Context) {
		defer sub.Close()
		for received, err := range sub.Messages(ctx) {
			if ctx.Err() != nil {
				return
			}
			w.report(err)
			m := w.identifyDeadLetter(received)
			w.update(func(log *groupLog) { log.Moved, w.finished[m] = append(log.Moved, m), true })
		}
	})
}

// listDead returns the group's dead jobs, and adds them to its log.
func (w *workers) listDead(ctx context.Context) (listing, error) {
	l := listing{span: span{Began: w.now()}}
	for job, err := range w.client.DeadJobsAfter(ctx, queueName, w.group, client.JobID{}, 0) {
		if err != nil {
			return l, err
		}
		id := client.JobID{Exchange: job.Exchange, Offset: job.Offset}
		l.Jobs = append(l.Jobs, deadJob{w.identify(job.Message), id, job.Attempts, job.Error})
	}
	l.Ended = w.now()
	w.update(func(log *groupLog) { log.Listings = append(log.Listings, l) })
	return l, nil
}

// finish lets the workers empty the group, and returns what became of its jobs.
func (w *workers) finish() (finished groupLog) {
	left, err := w.awaitNoJobs()
	for before := int64(math.MaxInt64); err != nil && 0 < left && left < before; { // Faults in a row leave an ordered group far behind.
		before = left
		left, err = w.awaitNoJobs()
	}
	w.report(err)
	w.stop()
	w.report(w.poll(awaitLimit, "the dead jobs are listed", func(ctx context.Context) error {
		_, err := w.listDead(ctx)
		return err
	}))
	w.update(func(log *groupLog) { finished = *log })
	finished.Left = left
	return finished
}

// awaitNoJobs waits until no job is waiting, in flight or yet to be moved. If that fails, it returns how many are left.
func (w *workers) awaitNoJobs() (left int64, err error) {
	const statsAge = 2 * time.Second
	var emptySince time.Time
	err = w.poll(awaitLimit, "the "+w.group+" have no job left", func(ctx context.Context) error {
		since := emptySince
		emptySince = time.Time{}
		stats, err := w.client.Stats(ctx, queueName)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(stats.Groups, func(g bsonproto.GroupStats) bool { return g.Name == w.group })
		if i < 0 || stats.Unknown {
			return errors.New("the queue's figures are not known")
		}
		g := stats.Groups[i]
		left = g.Waiting + g.InFlight
		if w.group == auditorsName {
			left += g.Dead
		}
		if left > 0 {
			return fmt.Errorf("they have %+v", g)
		}
		emptySince = cmp.Or(since, time.Now())
		if time.Since(emptySince) < statsAge {
			return errors.New("the figures may be older than the last job")
		}
		return nil
	})
	return left, err
}
