package client_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

func TestAGroupSurvivesARestart(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{}, client.Storage{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		must(t, c.SetValue(t.Context(), queue, "rule", []byte("kept")))
		submit(t, c, "done", "poison")
		w := startWorker(t, c, with(client.GroupConfig{MaxAttempts: 1}), shout)
		awaitJobsDone(t, c, 1)
		w.stopAndWait(t)
		submit(t, c, "waiting")
		cluster.Node(0).Stop()
		cluster.Node(0).Start()

		s := newSeen()
		startWorker(t, c, client.WorkerConfig{}, s.ack)
		if job := receive(t, s); string(job.Key) != "waiting" || string(job.Values["rule"]) != "kept" {
			t.Errorf("got job %s with the values %s", job.Key, job.Values)
		}
		awaitJobsDone(t, c, 1)
		if dead, err := c.DeadJobs(t.Context(), queue, group); err != nil || len(dead) != 1 || dead[0].Error != "it tastes bad" || len(s) > 0 {
			t.Errorf("got the dead jobs %+v, %v, and %d more jobs", dead, err, len(s))
		}
	})
}

func TestAFullQueueKeepsUnfinishedJobsAndTakesAcks(t *testing.T) {
	t.Parallel()
	const most = 100_000
	simulateDurableQueue(t, testkit.Options{}, client.Storage{MaxBytes: 1 << 20}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		r := newRuns(most)
		startWorker(t, c, client.WorkerConfig{}, r.handle).stopAndWait(t) // so the Exchange knows the group
		p, err := c.Publisher(t.Context(), queue)
		must(t, err)
		key, stored := make([]byte, 1000), 0
		for ; stored < most && err == nil; stored++ {
			err = p.Publish(t.Context(), key, []byte(strconv.Itoa(stored)))
			if err == nil && stored%100 == 99 {
				err = p.Flush(t.Context())
			}
		}
		expectIs(t, err, client.ErrNoRoom)
		failure, ok := err.(*client.DeliveryError) //nolint:errorlint // a publisher returns it as it is
		if !ok {
			t.FailNow()
		}
		stored = int(failure.First - 1)
		startWorker(t, c, client.WorkerConfig{Concurrency: 100}, r.handle)
		r.await(t, stored)
		awaitJobsDone(t, c, 0)
		testkit.Eventually(t, "the queue has room again", func() bool {
			published := p.Publish(t.Context(), key, []byte("0"))
			return p.Flush(t.Context()) == nil && published == nil
		})
	})
}

func TestNoJobIsLostWithWorkersAndHostsKilled(t *testing.T) {
	t.Parallel()
	const jobs, rounds, poisonEvery = 100_000, 6, 10_000
	random := rand.New(rand.NewPCG(6, 1))
	simulateDurableQueue(t, testkit.Options{Hosts: 3, SeparateGCM: true}, client.Storage{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		spread(t, c, 2, jobs)
		awaitReplicas(t, c, 3)

		// The workers stall after each round's share, so that every fault finds jobs in flight.
		r, permits := newRuns(jobs), make(chan struct{}, jobs)
		var started atomic.Int64
		handle := func(ctx context.Context, job *client.Job) ([]byte, error) {
			if n, err := strconv.Atoi(string(job.Payload)); err != nil || n%poisonEvery == 0 {
				panic("poison")
			}
			started.Add(1)
			select {
			case <-permits:
				return r.handle(ctx, job)
			case <-ctx.Done():
				return nil, ctx.Err()
			case <-t.Context().Done():
				return nil, t.Context().Err()
			}
		}
		workers := make([]*client.Client, 3)
		replace := func(i int) {
			workers[i] = connect(t, cluster)
			startWorker(t, workers[i], client.WorkerConfig{GroupConfig: client.GroupConfig{MaxAttempts: 5}, Concurrency: 200}, handle)
		}
		for i := range workers {
			replace(i)
		}
		for round := range rounds {
			for range jobs / (rounds + 1) {
				permits <- struct{}{}
			}
			testkit.Eventually(t, "the round is half over", func() bool { return len(permits) < jobs/rounds/2 })
			host, worker := cluster.Node(random.IntN(3)), random.IntN(len(workers))
			if round == 0 {
				host = cluster.Node(0) // it surely leads an Exchange
			}
			host.Kill()
			must(t, workers[worker].Close())
			replace(worker)
			testkit.Eventually(t, "the round is over", func() bool { return len(permits) == 0 })
			host.Start()
		}
		close(permits)

		var dead []client.DeadJob
		testkit.Eventually(t, "each job is done or dead", func() bool {
			var err error
			dead, err = c.DeadJobs(t.Context(), queue, group)
			if err != nil {
				return false
			}
			isDead := map[string]bool{}
			for _, d := range dead {
				isDead[string(d.Payload)] = true
			}
			for n := range r.each {
				if r.each[n].Load() == 0 && !isDead[strconv.Itoa(n)] {
					return false
				}
			}
			return true
		})
		awaitJobsDone(t, c, int64(len(dead)))
		t.Logf("%d jobs were done in %d attempts, and %d are dead", r.distinct.Load(), started.Load(), len(dead))
	})
}

func TestAPlannedChangeOfLeaderRepeatsAndKillsNoJob(t *testing.T) {
	t.Parallel()
	const jobs, rounds = 6000, 3
	restart := func(_ *testing.T, host *testkit.Node, _ *client.Client) {
		host.Stop()
		time.Sleep(time.Second)
		host.Start()
	}
	for name, test := range map[string]struct {
		options testkit.Options
		change  func(*testing.T, *testkit.Node, *client.Client)
	}{
		"the only host restarts": {testkit.Options{}, restart},
		"the leader restarts":    {testkit.Options{Hosts: 3, SeparateGCM: true}, restart},
		"the leader is drained": {testkit.Options{Hosts: 4, SeparateGCM: true}, func(t *testing.T, host *testkit.Node, c *client.Client) {
			must(t, c.DrainHost(t.Context(), host.Name()))
			awaitReplicas(t, c, 3, host.Name())
			must(t, c.ResumeHost(t.Context(), host.Name()))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			simulateDurableQueue(t, test.options, client.Storage{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
				spread(t, c, 1, jobs)
				awaitReplicas(t, c, min(len(cluster.Hosts()), 3))
				delayClients(cluster)
				r := newRuns(jobs)
				var hurry atomic.Bool
				handle := func(ctx context.Context, job *client.Job) ([]byte, error) {
					switch {
					case hurry.Load():
					case job.Offset%500 == 0: // It outlasts the next leader's wait, so it must be claimed.
						time.Sleep(8 * time.Second)
					default:
						time.Sleep(time.Duration(job.Offset%200) * time.Millisecond)
					}
					return r.handle(ctx, job)
				}
				var workers []runningWorker
				for _, concurrency := range []int{1, 20} {
					workers = append(workers, startWorker(t, c, client.WorkerConfig{GroupConfig: client.GroupConfig{MaxAttempts: 1}, Concurrency: concurrency}, handle))
				}
				for range rounds {
					r.await(t, int(r.distinct.Load())+500)
					leader := describe(t, c).Exchanges[0].Host
					test.change(t, cluster.Node(slices.IndexFunc(cluster.Hosts(), func(n *testkit.Node) bool { return n.Name() == leader })), c)
				}
				hurry.Store(true)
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
		})
	}
}

func TestAnswersWaitOutARestartAlsoWhileTheirWorkerStops(t *testing.T) {
	t.Parallel()
	simulateJobs(t, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		s, release := newSeen(), make(chan struct{})
		submit(t, c, "done", "poison")
		config := client.WorkerConfig{GroupConfig: client.GroupConfig{MaxAttempts: 1}, Concurrency: 2}
		w := startWorker(t, c, config, func(ctx context.Context, job *client.Job) ([]byte, error) {
			_, _ = s.hold(t, release)(ctx, job) // Nothing cancels ctx here.
			return shout(ctx, job)
		})
		s.expect(t, "done#1", "poison#1")
		cluster.Node(0).Stop()
		w.stop()
		close(release)
		time.Sleep(time.Second)
		cluster.Node(0).Start()
		must(t, w.result())
		startWorker(t, c, client.WorkerConfig{}, s.ack)
		awaitJobsDone(t, c, 1)
		if dead, err := c.DeadJobs(t.Context(), queue, group); err != nil || len(dead) != 1 || dead[0].Error != "it tastes bad" || len(s) > 0 {
			t.Errorf("got the dead jobs %+v, %v, and %d more jobs", dead, err, len(s))
		}
	})
}

func TestResultsPastTheBoundOfUnrecordedAnswersAllArrive(t *testing.T) {
	t.Parallel()
	simulateJobs(t, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		result := make([]byte, 5<<20)
		startWorker(t, c, client.WorkerConfig{}, func(context.Context, *client.Job) ([]byte, error) { return result, nil })
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		for range 3 {
			if got, err := c.Call(ctx, queue, []byte("k"), nil); err != nil || len(got) != len(result) {
				t.Fatalf("got %d bytes, %v", len(got), err)
			}
		}
	})
}
