package client_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

func expectError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

func expectIs(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("got %v, want %v", err, want)
	}
}

func TestWithNoFaultsEachJobRunsOnce(t *testing.T) {
	t.Parallel()
	const jobs = 100_000
	simulateDurableQueue(t, testkit.Options{Hosts: 2}, client.Storage{}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		r := newRuns(jobs)
		var workers []runningWorker
		for _, concurrency := range []int{1, 50, 1000} {
			workers = append(workers, startWorker(t, c, client.WorkerConfig{Concurrency: concurrency}, r.handle))
		}
		spread(t, c, 3, jobs)
		r.await(t, jobs)
		awaitJobsDone(t, c, 0)
		for _, w := range workers {
			w.stopAndWait(t)
		}
		for n := range r.each {
			if count := r.each[n].Load(); count != 1 {
				t.Fatalf("job %d ran %d times", n, count)
			}
		}
	})
}

func TestEachGroupGetsItsOwnJobs(t *testing.T) {
	t.Parallel()
	simulateJobs(t, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		submit(t, c, "eu.old", "us.old")
		must(t, c.CreateGroup(t.Context(), client.GroupConfig{Queue: queue, Name: "new", FromNow: true}))
		must(t, c.CreateGroup(t.Context(), client.GroupConfig{Queue: queue, Name: "eu", Prefixes: []string{"eu."}}))
		submit(t, c, "us.new", "eu.new")
		for name, want := range map[string][]string{
			"all": {"eu.old#1", "us.old#1", "us.new#1", "eu.new#1"},
			"eu":  {"eu.old#1", "eu.new#1"},
			"new": {"us.new#1", "eu.new#1"},
		} {
			s := newSeen()
			w := startWorker(t, c, with(client.GroupConfig{Name: name}), s.ack)
			s.expect(t, want...)
			w.stopAndWait(t)
			if len(s) > 0 {
				t.Errorf("group %s also got %s", name, (<-s).Key)
			}
		}
	})
}

func TestAPoisonJobDiesAndHoldsNothingUp(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{}, client.Storage{}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		s := newSeen()
		submit(t, c, "poison", "a", "b")
		startWorker(t, c, with(client.GroupConfig{MaxAttempts: 2}), func(_ context.Context, job *client.Job) ([]byte, error) {
			s <- *job
			switch {
			case string(job.Key) != "poison":
				return nil, nil
			case job.Attempt == 1:
				panic("at first")
			}
			return nil, errors.New("at last")
		})
		expectDead := func(want string) {
			t.Helper()
			dead, err := c.DeadJobs(t.Context(), queue, group)
			must(t, err)
			var got string
			for _, d := range dead {
				got += fmt.Sprintf("%s %s %d %s", d.Key, d.Payload, d.Attempts, d.Error)
			}
			if got != want {
				t.Fatalf("the dead jobs are %q, want %q", got, want)
			}
		}
		s.expect(t, "poison#1", "a#1", "b#1", "poison#2")
		awaitJobsDone(t, c, 1)
		expectDead("poison poison 2 at last")
		if n, err := c.RetryDead(t.Context(), queue, group); n != 1 || err != nil {
			t.Fatalf("retried %d: %v", n, err)
		}
		s.expect(t, "poison#1", "poison#2")
		testkit.Eventually(t, "it is dead again", func() bool {
			dead, err := c.DeadJobs(t.Context(), queue, group)
			return err == nil && len(dead) == 1
		})
		if n, err := c.PurgeDead(t.Context(), queue, group); n != 1 || err != nil {
			t.Fatalf("purged %d: %v", n, err)
		}
		expectDead("")
	})
}

func TestANackedJobWaitsOutItsDelay(t *testing.T) {
	t.Parallel()
	const delay = 2 * time.Second // well over the first back-off
	simulateDurableQueue(t, testkit.Options{}, client.Storage{}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		times := make(chan time.Time, 2)
		submit(t, c, "a")
		startWorker(t, c, client.WorkerConfig{}, func(_ context.Context, job *client.Job) ([]byte, error) {
			times <- time.Now()
			if job.Attempt == 1 {
				return nil, client.RetryAfter(delay, errors.New("busy"))
			}
			return nil, nil
		})
		if first, second := receive(t, times), receive(t, times); second.Sub(first) < delay {
			t.Errorf("it came back after %v", second.Sub(first))
		}
	})
}

func TestASlowJobIsExtendedEvenWhileItsWorkerStops(t *testing.T) {
	t.Parallel()
	const timeout = time.Second
	simulateDurableQueue(t, testkit.Options{}, client.Storage{}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		s, release := newSeen(), make(chan struct{})
		submit(t, c, "slow")
		slow := startWorker(t, c, with(client.GroupConfig{AckTimeout: timeout}), s.hold(t, release))
		s.expect(t, "slow#1")
		startWorker(t, c, client.WorkerConfig{}, s.ack)
		slow.stop()
		awaitGroup(t, c, "the job has outlived three timeouts", func(g client.GroupStats) bool {
			return g.OldestMillis > 3*timeout.Milliseconds() || len(s) > 0
		})
		close(release)
		must(t, slow.result())
		awaitJobsDone(t, c, 0)
		if len(s) > 0 {
			t.Errorf("the job ran again: %+v", <-s)
		}
	})
}

func TestNackGivesAJobBackAndKeepsItsSlot(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{}, client.Storage{}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		must(t, c.CreateQueue(t.Context(), client.QueueConfig{Name: "results", Storage: &client.Storage{}}))
		s, release := newSeen(), make(chan struct{})
		submit(t, c, "stuck", "next")
		startWorker(t, c, with(client.GroupConfig{MaxAttempts: 1, Results: "results"}), func(ctx context.Context, job *client.Job) ([]byte, error) {
			if string(job.Key) == "stuck" {
				job.Nack(errors.New("it takes too long"))
				job.Nack(errors.New("a second answer"))
			}
			_, err := s.hold(t, release)(ctx, job)
			return job.Key, err
		})
		s.expect(t, "stuck#1")
		time.Sleep(10 * time.Second)
		if dead, err := c.DeadJobs(t.Context(), queue, group); err != nil || len(dead) != 1 || dead[0].Error != "it takes too long" || len(s) > 0 {
			t.Fatalf("while the handler runs, got the dead jobs %+v, %v, and %d more jobs", dead, err, len(s))
		}
		close(release)
		s.expect(t, "next#1")
		awaitJobsDone(t, c, 1)
		results, err := c.SubscribeWith(t.Context(), client.SubscriberConfig{Queue: "results", From: client.FromStart})
		must(t, err)
		expectNext(t, results, "next")
	})
}

func TestALostWorkersJobIsSentAgain(t *testing.T) {
	t.Parallel()
	simulateJobs(t, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		s, doomed := newSeen(), connect(t, cluster)
		submit(t, c, "a")
		w := startWorker(t, doomed, with(client.GroupConfig{AckTimeout: time.Hour}), s.hold(t, nil))
		s.expect(t, "a#1")
		must(t, doomed.Close())
		expectIs(t, w.result(), client.ErrClosed)
		startWorker(t, c, client.WorkerConfig{}, s.ack)
		s.expect(t, "a#2")
	})
}

func TestOneSlotStarvesNoExchangeAndHoardsNoJob(t *testing.T) {
	t.Parallel()
	const jobs = 400
	simulateJobs(t, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		spread(t, c, 4, jobs)
		s, step, r := newSeen(), make(chan struct{}), newRuns(jobs)
		startWorker(t, c, client.WorkerConfig{}, s.hold(t, step))
		testkit.Eventually(t, "the worker has reached every Exchange", func() bool {
			stats, err := c.Stats(t.Context(), queue)
			lacksIt := func(x client.ExchangeStats) bool { return len(x.Groups) == 0 || x.Groups[0].Workers == 0 }
			return err == nil && len(stats.Exchanges) == 4 && !slices.ContainsFunc(stats.Exchanges, lacksIt)
		})
		taken := 0
		for served := map[int]bool{}; ; step <- struct{}{} {
			served[receive(t, s).Exchange] = true
			taken++
			if len(served) == 4 {
				break
			}
			if taken == jobs/8 {
				t.Fatalf("%d jobs came from only %v", taken, served)
			}
		}
		// The first worker is stuck in one job, and all the others must be free to go elsewhere.
		startWorker(t, c, client.WorkerConfig{}, r.handle)
		r.await(t, jobs-taken)
	})
}

// An offer that is not answered within 100 ms goes to others too, so a stall may send a job astray.
// By chance or by turns, the largest worker would get a third.
func TestJobsGoToTheWorkerWithTheMostRoom(t *testing.T) {
	t.Parallel()
	const jobs = 40
	simulateDurableQueue(t, testkit.Options{}, client.Storage{}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		for _, concurrency := range []int{2, 10, 3} {
			startWorker(t, c, client.WorkerConfig{Concurrency: concurrency}, func(context.Context, *client.Job) ([]byte, error) {
				return fmt.Append(nil, concurrency), nil
			})
		}
		awaitGroup(t, c, "there are three workers", func(g client.GroupStats) bool { return g.Workers == 3 })
		served := map[string]int{}
		for range jobs {
			by, err := c.Call(t.Context(), queue, []byte("k"), nil)
			must(t, err)
			served[string(by)]++
		}
		t.Logf("jobs by concurrency: %v", served)
		if served["10"] < jobs*3/4 {
			t.Error("the largest worker got too few")
		}
	})
}

func TestValuesComeBeforeTheFirstJobAndOnChange(t *testing.T) {
	t.Parallel()
	simulateJobs(t, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		must(t, c.SetValue(t.Context(), queue, "rule", []byte("old")))
		submit(t, c, "a")
		s, changes := newSeen(), make(chan string, 10)
		var told atomic.Bool
		startWorker(t, c, client.WorkerConfig{OnValues: func(values map[string][]byte) {
			changes <- fmt.Sprintf("%s", values)
			told.Store(true)
		}}, func(ctx context.Context, job *client.Job) ([]byte, error) {
			if !told.Load() {
				t.Error("a job came before the values")
			}
			return s.ack(ctx, job)
		})
		expect := func(want string) {
			t.Helper()
			change := receive(t, changes)
			submit(t, c, "next")
			listed, err := c.Values(t.Context(), queue)
			must(t, err)
			if got := fmt.Sprintf("%s %s %s", change, receive(t, s).Values, listed); got != want+" "+want+" "+want {
				t.Fatalf("the callback, the job and the list have %s, want %s", got, want)
			}
		}
		if first := receive(t, s); string(first.Values["rule"]) != "old" {
			t.Errorf("the first job has the values %s", first.Values)
		}
		expect("map[rule:old]")
		must(t, c.SetValue(t.Context(), queue, "rule", []byte("new")))
		expect("map[rule:new]")
		must(t, c.RemoveValue(t.Context(), queue, "rule"))
		expect("map[]")
		expectError(t, c.SetValue(t.Context(), queue, "big", make([]byte, client.MaxValueSize+1)), "65536")
	})
}

func TestWorkSaysWhyItCannotGoOn(t *testing.T) {
	t.Parallel()
	simulateJobs(t, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		ctx, ack := t.Context(), newSeen().ack
		must(t, c.CreateQueue(ctx, client.QueueConfig{Name: "transient"}))
		expectError(t, c.CreateGroup(ctx, client.GroupConfig{Queue: "transient", Name: group}), "--durable")
		_, err := c.DeadJobs(ctx, queue, group)
		expectIs(t, err, client.ErrNoGroup)
		expectIs(t, c.RemoveGroup(ctx, queue, group), client.ErrNoGroup)
		_, replayErr := c.SubscribeWith(ctx, client.SubscriberConfig{Queue: "transient", From: client.FromStart})
		_, deadErr := c.DeadJobs(ctx, "transient", group)
		for _, err := range []error{replayErr, deadErr, c.RemoveGroup(ctx, "transient", group), c.SetValue(ctx, "transient", "v", nil)} {
			expectError(t, err, "durable")
			if !errors.Is(err, client.ErrTransient) {
				t.Errorf("%v is not ErrTransient", err)
			}
		}

		first, second := startWorker(t, c, client.WorkerConfig{}, ack), startWorker(t, c, with(client.GroupConfig{Name: "second"}), ack)
		expectError(t, c.Work(ctx, with(client.GroupConfig{Queue: queue, Name: group, MaxAttempts: 9}), ack), "max attempts 20, not 9")
		must(t, c.RemoveGroup(ctx, queue, group))
		expectIs(t, first.result(), client.ErrNoGroup)
		must(t, c.RemoveQueue(ctx, queue))
		expectIs(t, second.result(), client.ErrNoQueue)
	})
}

// BenchmarkWork consumes and acks a backlog, with the server in the same process.
func BenchmarkWork(b *testing.B) { benchmarkWork(b, nil, func(int) int { return 0 }) }

// BenchmarkOrderedWork is BenchmarkWork for an ordered group.
func BenchmarkOrderedWork(b *testing.B) {
	const keys = 10_000
	random := rand.New(rand.NewPCG(1, 2))
	b.Run("in turn", func(b *testing.B) { benchmarkWork(b, &client.Keyed{}, func(n int) int { return n % keys }) })
	b.Run("at random", func(b *testing.B) { benchmarkWork(b, &client.Keyed{}, func(int) int { return random.IntN(keys) }) })
}

func benchmarkWork(b *testing.B, keyed *client.Keyed, keyOf func(n int) int) {
	b.Helper()
	c := testkit.Start(b, testkit.Options{}).Client()
	ctx, stop := context.WithCancel(b.Context())
	defer stop()
	must(b, c.CreateQueue(ctx, client.QueueConfig{Name: queue, Storage: &client.Storage{}, Keyed: keyed}))
	p, err := c.Publisher(ctx, queue)
	must(b, err)
	key, payload := []byte("k"), make([]byte, 100)
	for n := range b.N {
		key = strconv.AppendInt(key[:0], int64(keyOf(n)), 10)
		if err := p.Publish(ctx, key, payload); err != nil {
			b.Fatal(err)
		}
	}
	must(b, p.Close())
	var done atomic.Int64
	b.ResetTimer()
	config := client.WorkerConfig{GroupConfig: client.GroupConfig{Queue: queue, Name: group, Ordered: keyed != nil}, Concurrency: 1000}
	must(b, c.Work(ctx, config, func(context.Context, *client.Job) ([]byte, error) {
		if done.Add(1) == int64(b.N) {
			stop()
		}
		return nil, nil
	}))
	b.StopTimer()
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "jobs/s")
}
