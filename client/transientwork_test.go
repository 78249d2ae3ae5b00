package client_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/testkit"
)

func TestACallOnATransientQueueNeedsAWorker(t *testing.T) {
	t.Parallel()
	simulateQueue(t, testkit.Options{Secure: true}, func(t *testing.T, cluster *testkit.Cluster, admin *client.Client) {
		publishing, subscribing := oneRightEach(cluster)
		expectRefusedCall(t, publishing, "", "k", client.ErrNoWorker, "has not run: no worker takes the job: none is connected")
		submit(t, admin, "before the worker")

		s := newSeen()
		w := startWorker(t, subscribing, client.WorkerConfig{}, func(ctx context.Context, job *client.Job) ([]byte, error) {
			s <- *job
			return shout(ctx, job)
		})
		expectShout(t, publishing)
		expectRefusedCall(t, publishing, "", "poison", client.ErrJobDead, "it tastes bad")
		submit(t, admin, "published")
		s.expect(t, "call#1", "poison#1", "published#1")
		awaitGroup(t, admin, "the failure shows", func(s client.GroupStats) bool { return s == client.GroupStats{Name: group, Workers: 1, Failed: 1} })

		_, err := subscribing.Call(t.Context(), queue, nil, nil)
		expectIs(t, err, client.ErrRefused)
		expectIs(t, publishing.Work(t.Context(), with(client.GroupConfig{Queue: queue, Name: group}), shout), client.ErrRefused)
		w.stopAndWait(t)
		expectRefusedCall(t, publishing, "", "k", client.ErrNoWorker, "none is connected")
		if len(s) > 0 {
			t.Errorf("job %s ran too", (<-s).Key)
		}
	})
}

func TestATransientGroupRefusesWhatItCannotKeep(t *testing.T) {
	t.Parallel()
	simulateQueue(t, testkit.Options{}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		work := func(config client.WorkerConfig) error {
			config.Queue = queue
			return c.Work(t.Context(), config, shout)
		}
		for _, config := range []client.WorkerConfig{
			with(client.GroupConfig{MaxAttempts: 2}), with(client.GroupConfig{MaxBackoff: time.Second}), with(client.GroupConfig{From: time.Now()}),
			with(client.GroupConfig{Results: "r"}), with(client.GroupConfig{DeadTo: "d"}), {NoCreate: true},
		} {
			config.Name = group
			err := work(config)
			expectIs(t, err, client.ErrTransient)
			expectError(t, err, "--durable")
		}
		startWorker(t, c, with(client.GroupConfig{Prefixes: []string{"a"}, MaxAttempts: 1, FromNow: true}), shout)
		expectError(t, work(with(client.GroupConfig{Name: group})), `have the prefixes ["a"]`)
		expectError(t, work(with(client.GroupConfig{Name: "no spaces"})), "invalid group name")
		expectError(t, work(with(client.GroupConfig{Name: "h", AckTimeout: -time.Second})), "ack timeout")
	})
}

func TestALostWorkerEndsItsCallOnATransientQueue(t *testing.T) {
	t.Parallel()
	simulateQueue(t, testkit.Options{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		s, other := newSeen(), connect(t, cluster)
		startWorker(t, other, with(client.GroupConfig{AckTimeout: time.Second}), s.hold(t, nil))
		time.Sleep(3 * time.Second) // An idle worker must not count as silent.
		running := callInBackground(t, c, "running", time.Minute)
		s.expect(t, "running#1")
		waiting := callInBackground(t, c, "waiting", time.Minute)
		submit(t, c, "published")
		time.Sleep(3 * time.Second) // Nor must a busy one.
		awaitGroup(t, c, "two jobs wait", func(s client.GroupStats) bool { return s.Waiting == 2 && s.InFlight == 1 && s.OldestMillis >= 2000 })

		must(t, other.Close())
		expectError(t, receive(t, running), "the job is dead")
		expectIs(t, receive(t, waiting), client.ErrNoWorker)
		testkit.Eventually(t, "the dropped jobs are counted", func() bool {
			stats, err := c.Stats(t.Context(), queue)
			return err == nil && len(stats.Groups) == 0 && stats.Exchanges[0].Total.Dropped > 0
		})
		if log := cluster.Node(0).Log(); !strings.Contains(log, "jobs of a transient queue were lost") {
			t.Errorf("the log does not tell of them: %s", log)
		}
	})
}

func TestASilentWorkerOfATransientQueueIsDisconnected(t *testing.T) {
	t.Parallel()
	simulateQueue(t, testkit.Options{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		q := describe(t, c)
		conn, _, err := wire.Open(t.Context(), wire.Dialer{Socket: cluster.Dial}, q.Host, wire.Hello{
			Service: wire.Work, Queue: q.ID, Epoch: q.Exchanges[0].Epoch, Group: group, AckTimeout: 10 * time.Second,
		})
		must(t, err)
		defer conn.Close()
		must(t, wire.CapacityFrame{Free: 100}.Frame().Write(conn))
		startWorker(t, c, client.WorkerConfig{}, shout)
		expectShout(t, c) // The silent worker has the first offer.
		awaitGroup(t, c, "both workers show", func(s client.GroupStats) bool { return s.Workers == 2 })
		awaitGroup(t, c, "one worker is left", func(s client.GroupStats) bool { return s.Workers == 1 })
	})
}

func TestBusyWorkersHoldATransientQueuesPublisherBack(t *testing.T) {
	t.Parallel()
	simulateQueue(t, testkit.Options{}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		const jobs = 100
		r, release := newRuns(jobs), make(chan struct{})
		startWorker(t, c, with(client.GroupConfig{Prefixes: []string{"k"}}), func(ctx context.Context, job *client.Job) ([]byte, error) {
			<-release
			job.Payload = job.Key[1:]
			return r.handle(ctx, job)
		})
		startWorker(t, c, with(client.GroupConfig{Name: "other", Prefixes: []string{"call"}}), shout)
		p, err := c.PublisherWith(t.Context(), client.PublisherConfig{Queue: queue, ConfirmTimeout: 2 * time.Second, DeliveryTimeout: 5 * time.Second})
		must(t, err)
		for n := range jobs {
			must(t, p.Publish(t.Context(), fmt.Appendf(nil, "k%d", n), make([]byte, 64<<10)))
		}
		flushed := inBackground(p.Close)
		time.Sleep(6 * time.Second)
		if len(flushed) > 0 {
			t.Errorf("the publisher was not held back: %v", <-flushed)
		}
		expectShout(t, c)
		must(t, c.StopQueue(t.Context(), queue)) // The jobs that were held back are not in doubt after this.
		close(release)
		time.Sleep(time.Second)
		must(t, c.StartQueue(t.Context(), queue))
		must(t, receive(t, flushed))
		r.await(t, jobs)
		r.expectAtMostOnce(t)
	})
}

func (r *runs) expectAtMostOnce(t *testing.T) {
	t.Helper()
	for n := range r.each {
		if count := r.each[n].Load(); count > 1 {
			t.Errorf("job %d ran %d times", n, count)
		}
	}
}

// callSteadily makes numbered calls, a few at a time, until stop is called. That returns their errors.
func callSteadily(t *testing.T, c *client.Client, jobs int) (stop func() []error) {
	ctx, cancel := context.WithCancel(t.Context())
	var calls sync.WaitGroup
	errs := make([]error, jobs)
	calls.Go(func() {
		for n := 0; n < jobs && ctx.Err() == nil; n++ {
			calls.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				_, errs[n] = c.Call(ctx, queue, []byte("k"), []byte(strconv.Itoa(n)))
			})
			time.Sleep(50 * time.Millisecond)
		}
	})
	return func() []error {
		cancel()
		calls.Wait()
		return slices.DeleteFunc(errs, func(err error) bool { return err == nil })
	}
}

func (r *runs) handleSlowly(ctx context.Context, job *client.Job) ([]byte, error) {
	defer time.Sleep(700 * time.Millisecond)
	return r.handle(ctx, job)
}

func TestCallsOnATransientQueueOutlastPlannedChanges(t *testing.T) {
	t.Parallel()
	simulateQueue(t, threeHosts, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		delayClients(cluster)
		r := newRuns(2000)
		workers := []runningWorker{
			startWorker(t, c, client.WorkerConfig{Concurrency: 8}, r.handleSlowly), startWorker(t, c, client.WorkerConfig{Concurrency: 8}, r.handleSlowly),
		}
		stop := callSteadily(t, c, len(r.each))
		awaitCalls := func() { r.await(t, int(r.distinct.Load())+20) }
		awaitCalls()
		must(t, c.AddExchange(t.Context(), queue, cluster.Node(1).Name()))
		first := awaitExchanges(t, c, 2).Exchanges[0]
		awaitCalls()
		must(t, c.RemoveExchange(t.Context(), queue, first.ID))
		awaitExchanges(t, c, 1)
		awaitCalls()
		cluster.Node(1).Stop()
		awaitCalls()
		must(t, c.StopQueue(t.Context(), queue))
		time.Sleep(2 * time.Second) // A start would cut off the jobs that still run.
		must(t, c.StartQueue(t.Context(), queue))
		awaitCalls()
		must(t, errors.Join(stop()...))
		r.expectAtMostOnce(t)
		for _, w := range workers {
			w.stopAndWait(t)
		}
	})
}

func TestNoJobOfATransientQueueRunsTwiceAfterAFailover(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]fault{"killed": killing, "unplugged": freezing} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			simulateQueue(t, twoHosts, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
				r := newRuns(2000)
				w := startWorker(t, c, client.WorkerConfig{Concurrency: 32}, r.handleSlowly)
				stop := callSteadily(t, c, len(r.each))
				r.await(t, 20)
				fault.fail(cluster.Node(0))
				r.await(t, 60)
				errs := stop()
				if len(errs) == 0 {
					t.Error("no call has failed")
				}
				for _, err := range errs {
					expectError(t, err, "may or may not have run")
				}
				r.expectAtMostOnce(t)
				_, err := c.Call(t.Context(), queue, nil, []byte("1999"))
				must(t, err)
				w.stopAndWait(t)
				fault.revive(cluster.Node(0))
			})
		})
	}
}

// deafConn loses what it reads while deaf is set.
type deafConn struct {
	net.Conn
	deaf *atomic.Bool
}

func (c deafConn) Read(b []byte) (int, error) {
	for {
		if n, err := c.Conn.Read(b); err != nil || !c.deaf.Load() {
			return n, err
		}
	}
}

func TestAJobThatIsResentToAnotherTransientExchangeDoesNotRunAgain(t *testing.T) {
	t.Parallel()
	simulateQueue(t, twoHosts, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		var deaf atomic.Bool
		publishing := connect(t, cluster, func(config *client.Config) {
			config.Dial = func(ctx context.Context, addr string) (net.Conn, error) {
				conn, err := cluster.Dial(ctx, addr)
				return deafConn{conn, &deaf}, err
			}
		})
		s := newSeen()
		startWorker(t, c, client.WorkerConfig{}, s.ack)
		p, err := publishing.Publisher(t.Context(), queue)
		must(t, err)
		deaf.Store(true)
		must(t, p.Publish(t.Context(), []byte("unconfirmed"), nil))
		s.expect(t, "unconfirmed#1")
		synctest.Wait()
		cluster.Node(0).Kill()
		deaf.Store(false)
		must(t, p.Flush(t.Context()))
		must(t, p.Publish(t.Context(), []byte("next"), nil))
		s.expect(t, "next#1")
		awaitGroup(t, c, "the resent job counts as dropped", func(s client.GroupStats) bool { return s.Dropped == 1 })
	})
}

func BenchmarkCallOnATransientQueue(b *testing.B) {
	c := testkit.Start(b, testkit.Options{}).Client()
	must(b, c.CreateQueue(b.Context(), client.QueueConfig{Name: queue}))
	ctx, stop := context.WithCancel(b.Context())
	ready := make(chan struct{})
	ended := inBackground(func() error {
		return c.Work(ctx, client.WorkerConfig{GroupConfig: client.GroupConfig{Queue: queue, Name: group}, Ready: func() { close(ready) }}, shout)
	})
	<-ready
	for b.Loop() {
		_, err := c.Call(ctx, queue, []byte("k"), []byte("hello"))
		must(b, err)
	}
	stop()
	must(b, <-ended)
}
