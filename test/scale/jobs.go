package main

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/notify"
)

const (
	jobQueue, jobGroup = "jobs", "workers"
	// Each of workerCount clients runs so many jobs at a time.
	workerCount, workerSlots = 3, 64
	// mostUnstarted keeps the workers busy, and yet lets no backlog build up.
	mostUnstarted = 2000
)

// jobLoad is a queue with three replicas, whose numbered jobs are published as fast as they are started.
type jobLoad struct {
	*rig

	mu      sync.Mutex
	changed notify.Cond
	// runs has, for each job, how often a handler was called with it. started counts the jobs that have had a run.
	runs    []int32
	started int
}

func newJobLoad(r *rig, maxBytes int64, group client.GroupConfig) *jobLoad {
	l := &jobLoad{rig: r}
	r.createQueue(client.QueueConfig{Name: jobQueue, NoPlainPorts: true, Storage: &bsonproto.Storage{Replicas: 3, MaxBytes: maxBytes}})
	group.Queue, group.Name = jobQueue, jobGroup
	r.Must(r.client.CreateGroup(r.Context(), group))
	l.awaitVoters(jobQueue)
	return l
}

// startWorkers fails the run if a worker ends with an error, as when it could not deliver its acks.
func (l *jobLoad) startWorkers(handle func(*client.Job) error) (stop func()) {
	config := client.WorkerConfig{GroupConfig: client.GroupConfig{Queue: jobQueue, Name: jobGroup}, Concurrency: workerSlots}
	var stops []func()
	for range workerCount {
		c := l.connect()
		stops = append(stops, l.Background(func(ctx context.Context) {
			l.Must(c.Work(ctx, config, func(_ context.Context, job *client.Job) ([]byte, error) { return nil, handle(job) }))
		}))
	}
	return func() {
		for _, stop := range stops {
			stop()
		}
	}
}

// noteRun counts a run of the job with this number.
func (l *jobLoad) noteRun(number int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.runs[number]++
	if l.runs[number] > 1 {
		return
	}
	l.started++
	if l.started%(mostUnstarted/10) == 0 {
		l.changed.Broadcast()
	}
}

// publishJobs returns when more says that there are enough jobs, and all are confirmed.
func (l *jobLoad) publishJobs(size int, more func(published int) bool) {
	pub, key := l.publisher(jobQueue), []byte("job")
	for number := 0; more(number); number++ {
		l.Must(l.admit())
		l.Must(pub.Publish(l.Context(), key, numbered(number, size)))
	}
	l.Must(pub.Close())
}

// admit waits until the workers are ready for one more job, and makes room to count its runs.
func (l *jobLoad) admit() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.runs = append(l.runs, 0)
	if len(l.runs)-l.started <= mostUnstarted {
		return nil
	}
	ctx, cancel := context.WithTimeout(l.Context(), timeout)
	defer cancel()
	if err := l.changed.Until(ctx, &l.mu, func() bool { return len(l.runs)-l.started < mostUnstarted }); err != nil {
		return fmt.Errorf("the workers have stalled after %d jobs: %w", l.started, err)
	}
	return nil
}

func (l *jobLoad) startedJobs() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.started
}

// expectRuns fails the run unless each job has had so many. The workers must have stopped.
func (l *jobLoad) expectRuns(want int32) {
	wrong := func(runs int32) bool { return runs != want }
	if first := slices.IndexFunc(l.runs, wrong); first >= 0 {
		right := len(slices.DeleteFunc(slices.Clone(l.runs), wrong))
		l.Errorf("%d of %d jobs did not run %d times; job %d ran %d times", len(l.runs)-right, len(l.runs), want, first, l.runs[first])
	}
}

// awaitGroup waits until the group's figures pass a check.
func (l *jobLoad) awaitGroup(what string, check func(bsonproto.GroupStats) bool) {
	l.await(what, func(ctx context.Context) error {
		stats, err := l.client.Stats(ctx, jobQueue)
		if err == nil && (stats.Unknown || len(stats.Groups) != 1 || !check(stats.Groups[0])) {
			return fmt.Errorf("the figures are %+v", stats.Groups)
		}
		return err
	})
}
