package client

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/protocol/wire"
)

const (
	// shortestFetch lets a group that had no worker read its jobs, and offer them.
	shortestFetch = 250 * time.Millisecond
	// fetchLinger is how long a fetch that has a job waits for more.
	fetchLinger = 20 * time.Millisecond
)

// FetchConfig describes a call of [Client.FetchJobs].
type FetchConfig struct {
	Queue, Group string
	// MaxJobs is how many jobs to take at most. The default is 1.
	MaxJobs int
	// Wait is how long to wait for the first job, once connected. It is at least 250 ms.
	Wait time.Duration
	// Accept, if set, is asked about each job, one at a time. After false the job goes back unstarted, and the fetch ends.
	Accept func(Message) bool
}

// FetchedJob is a job that no connection holds.
type FetchedJob struct {
	Message
	// Token names this attempt to [Client.AckJob], [Client.NackJob] and [Client.ExtendJob], of any client. It is no secret.
	Token string
	// Attempt counts from 1.
	Attempt int
	// Deadline is the earliest time at which the attempt can fail for want of an answer, by this process's clock.
	Deadline time.Time
}

// fetch collects the jobs of one call of FetchJobs.
type fetch struct {
	config FetchConfig
	// stop ends the worker in good order.
	stop func()
	// accepting is a lock that guards refused. It is a channel, because Accept may wait.
	accepting chan struct{}
	refused   bool

	mu   sync.Mutex
	jobs []FetchedJob
	// timer calls stop. It is nil until the worker is connected.
	timer *time.Timer
}

// FetchJobs takes some of a durable group's jobs, for a program that cannot stay connected as [Client.Work] does. It
// returns none if none comes in time. Nothing extends a fetched job by itself: unless some client answers for it within
// the group's ack timeout, the attempt fails. Like Work, it creates a group that is new, and publishes the dead jobs.
func (c *Client) FetchJobs(ctx context.Context, config FetchConfig) ([]FetchedJob, error) {
	if err := c.checkMayFetch(ctx, config.Queue); err != nil {
		return nil, err
	}
	limiter := c.memory.Pool(memory.GatewaySubscribe).ReadLimiter()
	defer limiter.Close()
	working, stop := context.WithCancel(memory.WithReadLimiter(ctx, limiter))
	defer stop()
	f := &fetch{config: config, stop: stop, accepting: make(chan struct{}, 1)}
	most := max(config.MaxJobs, 1)
	err := c.Work(working, WorkerConfig{
		GroupConfig: GroupConfig{Queue: config.Queue, Name: config.Group}, Concurrency: most, MaxJobs: most, Ready: f.beginWait,
	}, f.take)
	if f.timer != nil {
		f.timer.Stop()
	}
	if errors.Is(err, ErrAcksLost) && !errors.Is(err, ErrRefused) {
		err = bsonproto.Failf(ReasonUnavailable, "the Exchange did not record the fetch, so its jobs will come again: ask again")
	}
	if err != nil {
		return nil, err
	}
	return f.jobs, nil
}

// checkMayFetch refuses a queue whose Exchanges would take back a job when its connection ends.
func (c *Client) checkMayFetch(ctx context.Context, queue string) error {
	t, err := c.newTracker(ctx, queue, wire.MonitorSubscriber)
	if err != nil {
		return err
	}
	if t.view().queue.Storage == nil {
		return queueError(queue, fmt.Errorf("%w, and keeps a job only for a worker that stays connected: use a durable queue", ErrTransient))
	}
	if err := c.checkLevelIfKnown(ctx); err != nil {
		return fmt.Errorf("cannot fetch jobs: %w", err)
	}
	return nil
}

func (f *fetch) beginWait() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.jobs) == 0 {
		f.stopAfter(max(f.config.Wait, shortestFetch))
	}
}

// stopAfter replaces the timer. The caller holds the lock.
func (f *fetch) stopAfter(d time.Duration) {
	if f.timer != nil {
		f.timer.Stop()
	}
	f.timer = time.AfterFunc(d, f.stop)
}

func (f *fetch) accepts(m Message) bool {
	f.accepting <- struct{}{}
	defer func() { <-f.accepting }()
	f.refused = f.refused || f.config.Accept != nil && !f.config.Accept(m)
	return !f.refused
}

// take is the worker's handler.
func (f *fetch) take(_ context.Context, job *Job) ([]byte, error) {
	w := job.task.worker
	defer w.readLimiter.Done(len(job.Payload))
	if !f.accepts(job.Message) {
		f.stop()
		return nil, ErrNotStarted
	}
	deadline := time.Now().Add(job.AckTimeout)
	if err := job.Detach(); err != nil {
		w.stopWith(err)
		return nil, ErrNotStarted
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.jobs) == 0 {
		f.stopAfter(fetchLinger)
	}
	f.jobs = append(f.jobs, FetchedJob{Message: job.Message, Token: job.Token(), Attempt: job.Attempt, Deadline: deadline})
	return nil, nil
}
