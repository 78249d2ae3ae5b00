package faults

import (
	"context"
	"errors"
	"fmt"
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
	groupName   = "packers"
	workerCount = 3
	concurrency = 32
	longestLife = 4 * time.Second
	poisonEvery = 1000
)

func groupConfig() client.GroupConfig {
	return client.GroupConfig{Queue: queueName, Name: groupName, AckTimeout: 5 * time.Second}
}

// workers is the group's workers, which keep being replaced.
type workers struct {
	*cluster
	stop func()

	mu   sync.Mutex
	done []message
	// highestBulk is the highest number of a bulk message that is done.
	highestBulk atomic.Int64
}

func (l *load) startWorkers() *workers {
	w := &workers{cluster: l.cluster}
	w.stop = l.startEach(workerCount, func(ctx context.Context, i int) {
		random := rand.New(rand.NewPCG(l.Seed, uint64(GCMCount+1+i))) // The admins have the lower streams.
		for l.workersPaused.wait(ctx, 50*time.Millisecond) {
			length, cutOff := time.Duration(random.Int64N(int64(longestLife))), random.IntN(2) == 0
			if err := w.runWorker(ctx, length, cutOff); err != nil && ctx.Err() == nil {
				l.Logf("  worker %d: %v", i, err) // A fault may be the cause. The checker says if a job was lost.
				l.workersPaused.wait(ctx, 500*time.Millisecond)
			}
		}
	})
	return w
}

// runWorker runs one worker for so long. It ends cleanly, or with cutOff as in a crash: its handlers stall, and
// its connections close with those jobs unanswered.
func (w *workers) runWorker(ctx context.Context, length time.Duration, cutOff bool) error {
	c, err := w.connect(ctx, w.gcms()...)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var stalled atomic.Bool
	ended := make(chan error, 1)
	go func() {
		defer cancel()
		config := client.WorkerConfig{GroupConfig: groupConfig(), Concurrency: concurrency}
		ended <- c.Work(ctx, config, func(connected context.Context, job *client.Job) ([]byte, error) {
			if stalled.Load() {
				<-connected.Done()
				return nil, errors.New("cut off")
			}
			return nil, w.handle(parseMessage(job.Payload, w.Unit))
		})
	}()
	if clock.Sleep(ctx, length) != nil || !cutOff {
		cancel()
		return errors.Join(<-ended, c.Close())
	}
	stalled.Store(true)
	time.Sleep(20 * time.Millisecond)
	err = c.Close()
	cancel()
	<-ended //nolint:errcheck // it can only complain of the closed client
	return err
}

func (w *workers) handle(m message) error {
	// A large dead job would not be copied aside, and so would hold the log for good.
	if m.Publisher != bulkPublisher && m.Number%poisonEvery == poisonEvery-1 {
		return errors.New("poison")
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.done = append(w.done, m)
	if m.Publisher == bulkPublisher {
		w.highestBulk.Store(max(w.highestBulk.Load(), int64(m.Number)))
	}
	return nil
}

// finish lets the workers empty the group, and returns what became of its jobs.
func (w *workers) finish() *jobs {
	left, err := w.awaitNoJobs()
	w.report(err)
	w.stop()
	j := &jobs{Done: w.done, Left: left}
	w.report(w.poll(awaitLimit, "the dead jobs are listed", func(ctx context.Context) error {
		dead, err := w.client.DeadJobs(ctx, queueName, groupName)
		j.Dead = nil
		for _, job := range dead {
			j.Dead = append(j.Dead, parseMessage(job.Payload, w.Unit))
		}
		return err
	}))
	return j
}

// awaitNoJobs waits until no job is waiting or in flight. If that fails, it returns how many are left.
func (c *cluster) awaitNoJobs() (left int64, err error) {
	err = c.poll(awaitLimit, "the group has no job left", func(ctx context.Context) error {
		stats, err := c.client.Stats(ctx, queueName)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(stats.Groups, func(g bsonproto.GroupStats) bool { return g.Name == groupName })
		if i < 0 {
			return errors.New("the queue's figures lack the group")
		}
		left = stats.Groups[i].Waiting + stats.Groups[i].InFlight
		if left > 0 {
			return fmt.Errorf("it has %d", left)
		}
		return nil
	})
	return left, err
}
