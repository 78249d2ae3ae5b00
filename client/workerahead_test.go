package client_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/testkit/memnet"
)

// A quickWorker has long been fetching ahead when it reaches the job at the offset trap, of aheadJobs in all.
const aheadJobs, trap = 600, 300

// quickWorker is a worker with one slot and a client of its own. Its handler takes no time, except for the trap.
type quickWorker struct {
	runningWorker
	client *client.Client
	// received counts the jobs that have reached it. Once silent is set, nothing leaves it.
	received atomic.Int64
	silent   atomic.Bool
	// trapped is closed when its handler has reached the trap, which holds it until release is closed.
	trapped, release chan struct{}
}

// runLog has the attempts of each job's runs, by offset, and the offsets in the order of the runs.
type runLog struct {
	mu       sync.Mutex
	attempts map[int64][]int
	order    []int64
}

func (l *runLog) handle(_ context.Context, job *client.Job) ([]byte, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.attempts[job.Offset], l.order = append(l.attempts[job.Offset], job.Attempt), append(l.order, job.Offset)
	return nil, nil
}

func (l *runLog) distinct() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.attempts)
}

// expect checks the trap's attempts, and that every other job has had only its first. Those after the trap have run once.
func (l *runLog) expect(t *testing.T, ofTrap ...int) {
	t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	if !slices.Equal(l.attempts[trap], ofTrap) {
		t.Errorf("the trap had the attempts %v, want %v", l.attempts[trap], ofTrap)
	}
	for offset := int64(1); offset <= aheadJobs; offset++ {
		got := l.attempts[offset]
		if offset != trap && (len(got) == 0 || slices.Max(got) != 1 || offset > trap && len(got) > 1) {
			t.Fatalf("job %d had the attempts %v", offset, got)
		}
	}
}

const aheadKey = "a job to count"

// fillForAhead publishes aheadJobs copies of a message.
func fillForAhead(t *testing.T, c *client.Client, m client.Outgoing) *runLog {
	t.Helper()
	p, err := c.Publisher(t.Context(), queue)
	must(t, err)
	m.Key = []byte(aheadKey)
	for range aheadJobs {
		must(t, p.PublishWith(t.Context(), m))
	}
	must(t, p.Close())
	return &runLog{attempts: map[int64][]int{}}
}

// startTrapped returns once the worker has been in the trap for a microsecond.
func startTrapped(t *testing.T, cluster *testkit.Cluster, config client.WorkerConfig, handle handler) *quickWorker {
	t.Helper()
	w := &quickWorker{trapped: make(chan struct{}), release: make(chan struct{})}
	w.client = connectTapped(t, cluster, func() func([]byte, bool) error {
		return func(data []byte, written bool) error {
			if written && w.silent.Load() {
				return syscall.EPIPE
			}
			w.received.Add(int64(bytes.Count(data, []byte(aheadKey))))
			return nil
		}
	})
	var jobs atomic.Int64
	spring := sync.OnceFunc(func() { close(w.trapped) })
	w.runningWorker = startWorker(t, w.client, config, func(ctx context.Context, job *client.Job) ([]byte, error) {
		if ctx.Err() != nil { // A process that was killed would not have begun it.
			return nil, ctx.Err()
		}
		result, err := handle(ctx, job)
		if job.Offset == trap || job.Time.IsZero() && jobs.Add(1) == trap {
			spring()
			select {
			case <-w.release:
			case <-ctx.Done():
			case <-t.Context().Done():
			}
		}
		return result, err
	})
	t.Cleanup(func() { w.kill(t) }) // A silent worker cannot stop in good order.
	receive(t, w.trapped)
	time.Sleep(time.Microsecond)
	return w
}

func (w *quickWorker) expectAhead(t *testing.T, want bool) {
	t.Helper()
	if got := w.received.Load(); got > trap != want {
		t.Fatalf("%d jobs have reached a worker that is at job %d", got, trap)
	}
}

func (w *quickWorker) kill(t *testing.T) {
	t.Helper()
	w.silent.Store(true)
	must(t, w.client.Close())
}

func TestJobsFetchedAheadLeaveAWorkerThatBlocks(t *testing.T) {
	t.Parallel()
	simulateJobs(t, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		log := fillForAhead(t, c, client.Outgoing{})
		w := startTrapped(t, cluster, client.WorkerConfig{}, log.handle)
		w.expectAhead(t, true)
		startWorker(t, c, client.WorkerConfig{}, log.handle)
		time.Sleep(20 * time.Millisecond)
		log.expect(t, 1)
		w.kill(t)
		awaitJobsDone(t, c, 0)
		log.expect(t, 1, 2)
	})
}

func TestJobsFetchedAheadKeepTheirAttempt(t *testing.T) {
	t.Parallel()
	type fault = func(*testing.T, *testkit.Cluster, *quickWorker)
	for name, test := range map[string]struct {
		fault  fault
		ofTrap []int
	}{
		"the worker is killed":    {func(t *testing.T, _ *testkit.Cluster, w *quickWorker) { w.kill(t) }, []int{1, 1}},
		"the worker falls silent": {func(_ *testing.T, _ *testkit.Cluster, w *quickWorker) { w.silent.Store(true) }, []int{1, 1}},
		"the leader dies with it": {func(t *testing.T, cluster *testkit.Cluster, w *quickWorker) {
			w.silent.Store(true)
			time.Sleep(time.Second) // The log then has the jobs.
			cluster.Node(0).Kill()
			w.kill(t)
			cluster.Node(0).Start()
		}, []int{1, 1}},
		"the worker stops": {func(t *testing.T, _ *testkit.Cluster, w *quickWorker) {
			w.stop()
			close(w.release)
			must(t, w.result())
		}, []int{1}},
		"the leader restarts": {func(_ *testing.T, cluster *testkit.Cluster, w *quickWorker) {
			cluster.Node(0).Stop()
			cluster.Node(0).Start()
			time.Sleep(10 * time.Second)
			close(w.release)
		}, []int{1}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			simulateJobs(t, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
				log := fillForAhead(t, c, client.Outgoing{})
				w := startTrapped(t, cluster, with(client.GroupConfig{AckTimeout: 5 * time.Second}), log.handle)
				w.expectAhead(t, true)
				test.fault(t, cluster, w)
				startWorker(t, c, client.WorkerConfig{}, log.handle)
				testkit.Eventually(t, "all jobs have run", func() bool { return log.distinct() == aheadJobs })
				awaitJobsDone(t, c, 0)
				log.expect(t, test.ofTrap...)
			})
		})
	}
}

func TestAJobThatKillsQuickWorkersDiesAlone(t *testing.T) {
	t.Parallel()
	for maxAttempts, ofTrap := range map[int][]int{1: {1}, 2: {1, 1, 2}} {
		t.Run(strconv.Itoa(maxAttempts), func(t *testing.T) {
			t.Parallel()
			simulateJobs(t, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
				log := fillForAhead(t, c, client.Outgoing{})
				for range ofTrap {
					startTrapped(t, cluster, with(client.GroupConfig{MaxAttempts: maxAttempts}), log.handle).kill(t)
				}
				startWorker(t, c, client.WorkerConfig{}, log.handle)
				awaitJobsDone(t, c, 1)
				log.expect(t, ofTrap...)
			})
		})
	}
}

func TestSteeringReachesJobsFetchedAhead(t *testing.T) {
	t.Parallel()
	purge := func(ctx context.Context, c *client.Client, w *quickWorker) error {
		n, err := c.PurgeGroup(ctx, queue, group)
		if err == nil && n != aheadJobs-trap && !w.silent.Load() {
			err = fmt.Errorf("it purged %d jobs", n)
		}
		return err
	}
	for name, steer := range map[string]func(context.Context, *client.Client, *quickWorker) error{
		"pause": func(ctx context.Context, c *client.Client, _ *quickWorker) error {
			defer time.Sleep(time.Millisecond) // The worker then has the notice.
			return c.PauseGroup(ctx, queue, group)
		},
		"purge": purge,
		"purge with a silent worker": func(ctx context.Context, c *client.Client, w *quickWorker) error {
			w.silent.Store(true)
			return purge(ctx, c, w)
		},
		"rewind to now": func(ctx context.Context, c *client.Client, _ *quickWorker) error {
			return c.RewindGroup(ctx, queue, group, client.Position{})
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			simulateJobs(t, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
				log := fillForAhead(t, c, client.Outgoing{})
				w := startTrapped(t, cluster, with(client.GroupConfig{AckTimeout: time.Second}), log.handle)
				w.expectAhead(t, true)
				must(t, steer(t.Context(), c, w))
				close(w.release)
				startWorker(t, c, client.WorkerConfig{}, log.handle)
				time.Sleep(3 * time.Second)
				if got := log.distinct(); got != trap {
					t.Errorf("%d jobs have run", got)
				}
			})
		})
	}
}

func TestSomeJobsAndWorkersNeedASlot(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		config  client.WorkerConfig
		message client.Outgoing
		takes   time.Duration
	}{
		"a slow handler":   {takes: 4 * time.Millisecond},
		"a number of jobs": {config: client.WorkerConfig{MaxJobs: aheadJobs}},
		"one attempt":      {config: with(client.GroupConfig{MaxAttempts: 1})},
		"a short TTL":      {message: client.Outgoing{TTL: 499 * time.Millisecond}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			simulateJobs(t, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
				fillForAhead(t, c, test.message)
				startTrapped(t, cluster, test.config, func(context.Context, *client.Job) ([]byte, error) {
					time.Sleep(test.takes)
					return nil, nil
				}).expectAhead(t, false)
			})
		})
	}
}

func TestOneWorkerKeepsTheOrderOfJobsThatItGivesBack(t *testing.T) {
	t.Parallel()
	simulateJobs(t, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		log := fillForAhead(t, c, client.Outgoing{})
		w := startTrapped(t, cluster, client.WorkerConfig{}, log.handle)
		w.expectAhead(t, true)
		time.Sleep(time.Second)
		close(w.release)
		awaitJobsDone(t, c, 0)
		log.expect(t, 1)
		if !slices.IsSorted(log.order) {
			t.Errorf("the jobs ran in the order %v", log.order)
		}
	})
}

// Over a slow link, an offer often crosses a take that waits. The job that the offer brings must not pass that take's.
func TestOneWorkerKeepsTheOrderOfJobsThatTrickleIn(t *testing.T) {
	t.Parallel()
	simulateJobs(t, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		cluster.Network().SetLink(cluster.ClientAddr(), cluster.Node(0).Machine().Addr, memnet.Link{Delay: 300 * time.Microsecond})
		log := &runLog{attempts: map[int64][]int{}}
		startWorker(t, c, client.WorkerConfig{}, log.handle)
		p, err := c.Publisher(t.Context(), queue)
		must(t, err)
		for i := range aheadJobs {
			must(t, p.PublishWith(t.Context(), client.Outgoing{Key: []byte(aheadKey)}))
			time.Sleep(time.Duration(i%7) * 200 * time.Microsecond)
		}
		must(t, p.Close())
		awaitJobsDone(t, c, 0)
		log.expect(t, 1)
		if !slices.IsSorted(log.order) {
			t.Errorf("the jobs ran in the order %v", log.order)
		}
	})
}

func TestARetryGetsASlotWhileAnotherExchangeSendsAhead(t *testing.T) {
	t.Parallel()
	const jobs = 4000
	simulateJobs(t, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		spread(t, c, 2, jobs)
		var ran, failedAt, retriedAt atomic.Int64
		startWorker(t, c, client.WorkerConfig{}, func(_ context.Context, job *client.Job) ([]byte, error) {
			time.Sleep(100 * time.Microsecond)
			switch n := ran.Add(1); {
			case n == trap:
				failedAt.Store(n)
				return nil, client.RetryAfter(time.Millisecond, errors.New("not now"))
			case job.Attempt == 2:
				retriedAt.Store(n)
			}
			return nil, nil
		})
		awaitJobsDone(t, c, 0)
		if between := retriedAt.Load() - failedAt.Load(); between < 0 || between > 100 {
			t.Errorf("%d jobs came before the retry", between)
		}
	})
}

func TestAQuickWorkerOfATransientQueueHoldsOnlyWhatItRuns(t *testing.T) {
	t.Parallel()
	testkit.Simulate(t, testkit.Options{}, func(t *testing.T, cluster *testkit.Cluster) {
		c := connect(t, cluster)
		must(t, c.CreateQueue(t.Context(), client.QueueConfig{Name: queue}))
		var filling sync.WaitGroup
		ack := func(context.Context, *client.Job) ([]byte, error) { return nil, nil }
		filling.Go(func() {
			awaitGroup(t, c, "the worker is there", func(g client.GroupStats) bool { return g.Workers == 1 })
			fillForAhead(t, c, client.Outgoing{})
		})
		w := startTrapped(t, cluster, client.WorkerConfig{}, ack)
		filling.Wait()
		w.expectAhead(t, false)
		close(w.release)
		time.Sleep(time.Millisecond)

		// Its last take waits, and is too old for a job by the time that a call comes.
		w.silent.Store(true)
		startWorker(t, c, client.WorkerConfig{}, ack)
		time.Sleep(10 * time.Millisecond)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		for range 2 {
			_, err := c.Call(ctx, queue, []byte("k"), nil)
			must(t, err)
		}
	})
}

func TestAWorkerStopsThoughATransientExchangeLeavesItsTakeOpen(t *testing.T) {
	t.Parallel()
	simulateQueue(t, testkit.Options{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		var filling sync.WaitGroup
		filling.Go(func() {
			awaitGroup(t, c, "the worker is there", func(g client.GroupStats) bool { return g.Workers == 1 })
			fillForAhead(t, c, client.Outgoing{})
		})
		w := startTrapped(t, cluster, client.WorkerConfig{}, func(context.Context, *client.Job) ([]byte, error) { return nil, nil })
		filling.Wait()
		cluster.Network().SetLink(cluster.ClientAddr(), cluster.Node(0).Machine().Addr, memnet.Link{Cut: true})
		close(w.release)
		synctest.Wait() // The worker has asked for its next job.
		w.stop()
		must(t, receive(t, inBackground(w.result)))
	})
}
