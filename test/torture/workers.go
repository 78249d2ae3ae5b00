package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
)

const (
	groupName    = "packers"
	workerCount  = 3
	concurrency  = 32
	longestShift = 4 * time.Second
	poisonEvery  = 1000
)

func groupConfig() client.GroupConfig {
	return client.GroupConfig{Queue: queueName, Name: groupName, AckTimeout: 5 * time.Second}
}

// crew is the group's workers, which keep being replaced.
type crew struct {
	gcms    string
	user    *client.Credentials
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu   sync.Mutex
	done []message
	// highestBulk is the highest number of a bulk message that is done.
	highestBulk int
}

func startCrew(ctx context.Context, c *cluster, seed uint64) (*crew, error) {
	err := await(ctx, "the group is created", func(ctx context.Context) error { return c.client.CreateGroup(ctx, groupConfig()) })
	if err != nil {
		return nil, err
	}
	w := &crew{gcms: strings.Join(c.gcms, ","), user: c.admin}
	ctx, w.cancel = context.WithCancel(ctx)
	for i := range workerCount {
		random := rand.New(rand.NewPCG(seed, uint64(gcmCount+1+i))) // the admins have the lower streams
		w.running.Go(func() {
			for pause(ctx, 50*time.Millisecond) {
				length, cutOff := time.Duration(random.Int64N(int64(longestShift))), random.IntN(2) == 0
				if err := w.shift(ctx, length, cutOff); err != nil && ctx.Err() == nil {
					log.Printf("  worker %d: %v", i, err) // a fault may excuse it, and the checker says if jobs suffered
					pause(ctx, 500*time.Millisecond)
				}
			}
		})
	}
	return w, nil
}

// shift is the life of one worker. It ends in good order, or as in a crash: its handlers stall, and
// its connections close with those jobs unanswered.
func (w *crew) shift(ctx context.Context, length time.Duration, cutOff bool) error {
	c, err := client.ConnectAs(ctx, w.gcms, w.user)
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
			return nil, w.handle(parseMessage(job.Payload))
		})
	}()
	if !pause(ctx, length) || !cutOff {
		cancel()
		return errors.Join(<-ended, c.Close())
	}
	stalled.Store(true)
	pause(ctx, 20*time.Millisecond)
	err = c.Close()
	cancel()
	<-ended //nolint:errcheck // it can only complain of the closed client
	return err
}

func (w *crew) handle(m message) error {
	// A large dead job would not be copied aside, and so would hold the log for good.
	if m.Publisher != bulkPublisher && m.Number%poisonEvery == poisonEvery-1 {
		return errors.New("poison")
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.done = append(w.done, m)
	if m.Publisher == bulkPublisher {
		w.highestBulk = max(w.highestBulk, m.Number)
	}
	return nil
}

func (w *crew) bulkDone() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.highestBulk
}

// finish lets the workers empty the group, and returns what became of its jobs.
func (w *crew) finish(ctx context.Context, c *client.Client) (*jobs, error) {
	var j jobs
	emptyErr := await(ctx, "the group has no job left", func(ctx context.Context) (err error) {
		if j.Left, err = jobsLeft(ctx, c); err == nil && j.Left > 0 {
			return fmt.Errorf("it has %d", j.Left)
		}
		return err
	})
	w.stop()
	j.Done = w.done
	deadErr := await(ctx, "the dead jobs are listed", func(ctx context.Context) error {
		dead, err := c.DeadJobs(ctx, queueName, groupName)
		j.Dead = nil
		for _, job := range dead {
			j.Dead = append(j.Dead, parseMessage(job.Payload))
		}
		return err
	})
	return &j, errors.Join(emptyErr, deadErr)
}

func jobsLeft(ctx context.Context, c *client.Client) (int64, error) {
	stats, err := c.Stats(ctx, queueName)
	if err != nil {
		return 0, err
	}
	i := slices.IndexFunc(stats.Groups, func(g bsonproto.GroupStats) bool { return g.Name == groupName })
	if i < 0 {
		return 0, errors.New("the queue's figures lack the group")
	}
	return stats.Groups[i].Waiting + stats.Groups[i].InFlight, nil
}

func (w *crew) stop() {
	w.cancel()
	w.running.Wait()
}
