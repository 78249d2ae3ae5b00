package client_test

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

const group = "g"

type handler = func(context.Context, *client.Job) ([]byte, error)

// runningWorker is a call of Work in the background.
type runningWorker struct {
	// stop ends the call's context, and result waits for it to return.
	stop   context.CancelFunc
	result func() error
}

// startWorker returns once the worker is attached. Its queue and group have defaults.
func startWorker(t *testing.T, c *client.Client, config client.WorkerConfig, handle handler) runningWorker {
	t.Helper()
	ctx, stop := context.WithCancel(t.Context())
	ready, ended := make(chan struct{}), make(chan error, 1)
	config.Queue, config.Name, config.Ready = queue, cmp.Or(config.Name, group), func() { close(ready) }
	go func() { ended <- c.Work(ctx, config, handle) }()
	select {
	case <-ready:
	case err := <-ended:
		t.Fatalf("the worker ended before it was ready: %v", err)
	}
	h := runningWorker{stop, sync.OnceValue(func() error { return <-ended })}
	t.Cleanup(func() { _ = h.result() }) // the tests that care have looked
	return h
}

func (h runningWorker) stopAndWait(t *testing.T) {
	t.Helper()
	h.stop()
	must(t, h.result())
}

func with(config client.GroupConfig) client.WorkerConfig {
	return client.WorkerConfig{GroupConfig: config}
}

// submit publishes a job for each key, which is also its payload.
func submit(t *testing.T, c *client.Client, keys ...string) {
	t.Helper()
	p, err := c.Publisher(t.Context(), queue)
	must(t, err)
	for _, key := range keys {
		must(t, p.Publish(t.Context(), []byte(key), []byte(key)))
	}
	must(t, p.Close())
}

// spread gives the queue so many Exchanges, and each an equal part of the jobs numbered from 0.
func spread(t *testing.T, c *client.Client, exchanges, jobs int) {
	t.Helper()
	for range exchanges - 1 {
		must(t, c.AddExchange(t.Context(), queue, ""))
	}
	for i, x := range awaitExchanges(t, c, exchanges).Exchanges {
		w := newWriter(t, c, 0, "k", 100)
		testkit.Eventually(t, "the publisher has moved", func() bool {
			w.MoveTo(x.Epoch)
			return w.Stats().Exchange == x.ID
		})
		for n := i; n < jobs; n += exchanges {
			must(t, w.Publish(t.Context(), w.key, strconv.AppendInt(nil, int64(n), 10)))
		}
		must(t, w.Close())
	}
}

// runs counts how often each numbered job has run.
type runs struct {
	each     []atomic.Int32
	distinct atomic.Int64
}

func newRuns(jobs int) *runs { return &runs{each: make([]atomic.Int32, jobs)} }

func (r *runs) handle(_ context.Context, job *client.Job) ([]byte, error) {
	n, err := strconv.Atoi(string(job.Payload))
	if err == nil && r.each[n].Add(1) == 1 {
		r.distinct.Add(1)
	}
	return nil, err
}

func (r *runs) await(t *testing.T, n int) {
	t.Helper()
	testkit.Eventually(t, fmt.Sprintf("%d jobs have run", n), func() bool { return r.distinct.Load() >= int64(n) })
}

// seen passes on the jobs that a worker gets.
type seen chan client.Job

func newSeen() seen { return make(seen, 100) }

func (s seen) ack(_ context.Context, job *client.Job) ([]byte, error) {
	s <- *job
	return nil, nil
}

// hold keeps each job until release is closed, or the worker is killed.
func (s seen) hold(t *testing.T, release <-chan struct{}) handler {
	return func(ctx context.Context, job *client.Job) ([]byte, error) {
		s <- *job
		select {
		case <-release:
		case <-t.Context().Done():
		case <-ctx.Done():
		}
		return nil, ctx.Err()
	}
}

func receive[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(30 * time.Second):
		t.Fatalf("no %T came", value)
	}
	return value
}

// expect takes the next jobs, which must be these in any order, each written as KEY#ATTEMPT.
func (s seen) expect(t *testing.T, want ...string) {
	t.Helper()
	missing := map[string]bool{}
	for _, name := range want {
		missing[name] = true
	}
	for range want {
		job := receive(t, s)
		name := fmt.Sprintf("%s#%d", job.Key, job.Attempt)
		if !missing[name] {
			t.Fatalf("got job %s, want each of %v once", name, want)
		}
		delete(missing, name)
	}
}

func awaitGroup(t *testing.T, c *client.Client, what string, holds func(client.GroupStats) bool) {
	t.Helper()
	testkit.Eventually(t, what, func() bool {
		stats, err := c.Stats(t.Context(), queue)
		return err == nil && len(stats.Groups) > 0 && holds(stats.Groups[0])
	})
}

// awaitJobsDone waits until the first group has a worker, so many dead jobs and no others.
func awaitJobsDone(t *testing.T, c *client.Client, dead int64) {
	t.Helper()
	awaitGroup(t, c, fmt.Sprintf("%d jobs are dead and the rest done", dead), func(s client.GroupStats) bool {
		return s.Workers > 0 && s.Waiting+s.InFlight == 0 && s.Dead == dead
	})
}

func simulateJobs(t *testing.T, test scenario) {
	t.Helper()
	simulateDurableQueue(t, testkit.Options{}, client.Storage{}, test)
}

// restartAll kills all hosts at once, and starts them again.
func restartAll(cluster *testkit.Cluster) {
	for _, step := range []func(*testkit.Node){(*testkit.Node).Kill, (*testkit.Node).Launch, (*testkit.Node).AwaitReady} {
		for _, n := range cluster.Hosts() {
			step(n)
		}
	}
}
