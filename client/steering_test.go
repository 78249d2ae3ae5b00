package client_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/testkit/memnet"
)

// expectNone waits longer than any job would take to arrive.
func (s seen) expectNone(t *testing.T) {
	t.Helper()
	time.Sleep(3 * time.Second)
	if len(s) > 0 {
		t.Fatalf("got the job %s", (<-s).Key)
	}
}

// crashLeader kills the leader of the queue's first Exchange, and starts it again once another leads.
func crashLeader(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
	t.Helper()
	name := describe(t, c).Exchanges[0].Host
	leader := cluster.Hosts()[slices.IndexFunc(cluster.Hosts(), func(n *testkit.Node) bool { return n.Name() == name })]
	leader.Kill()
	deadIDs(t, c, client.JobID{}, 1)
	leader.Start()
}

func TestAPauseAndAPurgeOutliveTheirLeader(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{Hosts: 3, GCMs: 3}, client.Storage{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		ctx, s, other := t.Context(), newSeen(), newSeen()
		startWorker(t, c, client.WorkerConfig{}, s.ack)
		must(t, c.PauseGroup(ctx, queue, group))
		submit(t, c, "a", "b")
		if n, err := c.PurgeGroup(ctx, queue, group); n != 2 || err != nil {
			t.Fatalf("purged %d: %v", n, err)
		}
		crashLeader(t, cluster, c)
		submit(t, c, "c")
		s.expectNone(t)

		startWorker(t, c, with(client.GroupConfig{Name: "other"}), other.ack)
		other.expect(t, "a#1", "b#1", "c#1")
		must(t, c.ResumeGroup(ctx, queue, group))
		s.expect(t, "c#1")
		s.expectNone(t)
	})
}

func TestAPurgeLeavesRunningAndDeadJobs(t *testing.T) {
	t.Parallel()
	simulateJobs(t, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		s, release := newSeen(), make(chan struct{})
		submit(t, c, "job.dead", "job.retrying", "job.running", "job.fresh", "no job")
		config := with(client.GroupConfig{Prefixes: []string{"job."}, MinBackoff: time.Minute})
		startWorker(t, c, config, func(ctx context.Context, job *client.Job) ([]byte, error) {
			switch string(job.Key) {
			case "job.dead":
				return nil, client.Permanent(errors.New("for good"))
			case "job.retrying":
				return nil, errors.New("for now")
			}
			return s.hold(t, release)(ctx, job)
		})
		s.expect(t, "job.running#1")
		if n, err := c.PurgeGroup(t.Context(), queue, group); n != 2 || err != nil {
			t.Errorf("purged %d: %v", n, err)
		}
		awaitGroup(t, c, "one job runs, and one is dead", func(g client.GroupStats) bool { return g.Waiting == 0 && g.InFlight == 1 && g.Dead == 1 })
		close(release)
		awaitJobsDone(t, c, 1)
		s.expectNone(t)
	})
}

func TestARewindGoesToAnyStart(t *testing.T) {
	t.Parallel()
	simulateJobs(t, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		ctx, s := t.Context(), newSeen()
		submit(t, c, "a")
		time.Sleep(time.Second)
		beforeB := time.Now()
		submit(t, c, "b")
		beforeC := subscribe(t, c, client.SubscriberConfig{}).sub.Position()
		must(t, c.AddExchange(ctx, queue, ""))
		submit(t, c, "c")
		startWorker(t, c, client.WorkerConfig{}, s.ack)
		s.expect(t, "a#1", "b#1", "c#1")
		rewind := func(to client.Start, want ...string) {
			t.Helper()
			awaitJobsDone(t, c, 0)
			must(t, c.RewindGroup(ctx, queue, group, to))
			s.expect(t, want...)
			s.expectNone(t)
		}
		rewind(client.FromStart, "a#1", "b#1", "c#1")
		rewind(client.FromTime(beforeB), "b#1", "c#1")
		rewind(beforeC, "c#1")

		must(t, c.PauseGroup(ctx, queue, group))
		submit(t, c, "skipped")
		must(t, c.RewindGroup(ctx, queue, group, nil))
		cluster.Node(0).Kill()
		cluster.Node(0).Start()
		must(t, c.ResumeGroup(ctx, queue, group))
		submit(t, c, "d")
		s.expect(t, "d#1")

		var foreign client.Position
		must(t, foreign.UnmarshalText([]byte("another/0")))
		expectError(t, c.RewindGroup(ctx, queue, group, foreign), "belongs to another queue")
		expectError(t, c.RewindGroup(ctx, queue, group, client.FromTime(time.Now().Add(time.Minute))), "in the future")
		s.expectNone(t)
	})
}

func TestARewindPastRetentionSaysSo(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{}, client.Storage{MaxAgeMillis: 60_000}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		s, began := newSeen(), time.Now()
		position := subscribe(t, c, client.SubscriberConfig{}).sub.Position()
		startWorker(t, c, client.WorkerConfig{}, s.ack)
		submit(t, c, "old")
		time.Sleep(65 * time.Second)
		submit(t, c, "new")
		s.expect(t, "old#1", "new#1")
		for _, test := range []struct {
			to   client.Start
			want error
		}{{client.FromTime(began), client.ErrTrimmed}, {position, client.ErrTrimmed}, {client.FromStart, nil}} {
			s.expectNone(t)
			expectIs(t, c.RewindGroup(t.Context(), queue, group, test.to), test.want)
			s.expect(t, "new#1")
		}
	})
}

func TestDeadJobsArePagedAndChosen(t *testing.T) {
	t.Parallel()
	const jobs = 2*wire.MaxChosen + 100 // Each Exchange has more than one request can choose.
	simulateJobs(t, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		ctx := t.Context()
		spread(t, c, 2, jobs)
		config := client.WorkerConfig{GroupConfig: client.GroupConfig{MaxAttempts: 1}, Concurrency: 100}
		failing := startWorker(t, c, config, func(context.Context, *client.Job) ([]byte, error) { return nil, errors.New("no") })
		awaitJobsDone(t, c, jobs)
		failing.stopAndWait(t)

		all := deadIDs(t, c, client.JobID{}, 0)
		var paged []client.JobID
		for page := deadIDs(t, c, client.JobID{}, 400); len(page) > 0; page = deadIDs(t, c, page[len(page)-1], 400) {
			if paged = append(paged, page...); len(page) != 400 && len(paged) != jobs {
				t.Fatalf("a page has %d jobs", len(page))
			}
		}
		if len(all) != jobs || !slices.Equal(paged, all) {
			t.Fatalf("the list has %d jobs, and its pages have %d or others", len(all), len(paged))
		}
		for _, err := range c.DeadJobsAfter(ctx, queue, group, client.JobID{}, 0) {
			must(t, err)
			break // The list must end without another call of this body.
		}

		_, err := c.PurgeDeadJobs(ctx, queue, group, []client.JobID{all[0], {Exchange: 9, Offset: 1}})
		expectError(t, err, "no Exchange 9")
		for _, chosen := range [][]client.JobID{nil, {{Exchange: 1, Offset: jobs}}} {
			if n, err := c.PurgeDeadJobs(ctx, queue, group, chosen); n != 0 || err != nil {
				t.Errorf("of %v, purged %d: %v", chosen, n, err)
			}
		}
		if n, err := c.PurgeDeadJobs(ctx, queue, group, []client.JobID{all[0], all[0]}); n != 1 || err != nil {
			t.Errorf("purged %d: %v", n, err)
		}
		if n, err := c.RetryDeadJobs(ctx, queue, group, all[:jobs-1]); n != jobs-2 || err != nil {
			t.Errorf("retried %d: %v", n, err)
		}
		r := newRuns(jobs)
		startWorker(t, c, config, r.handle)
		r.await(t, jobs-2)
		if left := deadIDs(t, c, client.JobID{}, 0); !slices.Equal(left, all[jobs-1:]) {
			t.Errorf("the dead jobs are %v", left)
		}
	})
}

func TestAFullQueueNamesTheGroupThatHoldsItsLog(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{}, client.Storage{MaxBytes: 1 << 20}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		startWorker(t, c, client.WorkerConfig{}, func(context.Context, *client.Job) ([]byte, error) { return nil, nil })
		must(t, c.CreateGroup(t.Context(), client.GroupConfig{Queue: queue, Name: "mistyped"}))
		w := newWriterWith(t, c, client.PublisherConfig{Queue: queue, DeliveryTimeout: 2 * time.Second}, 1, "k", 100<<10)
		var err error
		testkit.Eventually(t, "the queue is full", func() bool {
			err = errors.Join(w.publish(t.Context(), 1), w.Flush(t.Context()))
			return err != nil
		})
		expectIs(t, err, client.ErrNoRoom)
		testkit.Eventually(t, "its health says so", func() bool { return describe(t, c).Health == client.HealthFull })
		for _, text := range []string{err.Error(), describe(t, c).Reason} {
			if !strings.Contains(text, "group mistyped") || strings.Contains(text, "disk") {
				t.Errorf("got %q, want it to blame the group", text)
			}
		}
		_, err = c.PurgeGroup(t.Context(), queue, "mistyped")
		must(t, err)
		w.send(t, 1)
	})
}

func TestAQueueAtItsLimitTakesMessagesWhileGroupsComeAndMove(t *testing.T) {
	t.Parallel()
	const limit, size = 1 << 20, 1 << 10
	simulateDurableQueue(t, testkit.Options{Hosts: 3}, client.Storage{MaxBytes: limit}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		for i, a := range cluster.Hosts() { // Messages then arrive while a group's record is on its way.
			for _, b := range cluster.Hosts()[:i] {
				cluster.Network().SetLink(a.Machine().Addr, b.Machine().Addr, memnet.Link{Delay: 5 * time.Millisecond})
			}
		}
		ctx, w := t.Context(), newWriter(t, c, 1, "k", size)
		w.send(t, 2*limit/size)
		testkit.Eventually(t, "the queue is healthy", func() bool { return describe(t, c).Health == client.HealthOK })
		w.stream(t, 1, time.Millisecond)
		must(t, c.CreateGroup(ctx, client.GroupConfig{Queue: queue, Name: "now", FromNow: true}))
		must(t, c.CreateGroup(ctx, client.GroupConfig{Queue: queue, Name: "time", From: time.Now()}))
		must(t, c.RewindGroup(ctx, queue, "now", nil))
		finish(t, w)
	})
}

func TestOnTheDefaultsAJobOutlastsAnOutageAndACallDoesNot(t *testing.T) {
	t.Parallel()
	simulateJobs(t, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		ctx, s := t.Context(), newSeen()
		var down atomic.Bool
		down.Store(true)
		startWorker(t, c, client.WorkerConfig{}, func(ctx context.Context, job *client.Job) ([]byte, error) {
			if down.Load() {
				return nil, errors.New("down")
			}
			return s.ack(ctx, job)
		})
		expectCallToDie := func(attempts int) {
			t.Helper()
			_, err := c.Call(ctx, queue, []byte("call"), nil)
			expectIs(t, err, client.ErrJobDead)
			if dead, err := c.DeadJobs(ctx, queue, group); err != nil || len(dead) == 0 || dead[len(dead)-1].Attempts != attempts {
				t.Fatalf("the dead jobs are %+v, %v; want the last with %d attempts", dead, err, attempts)
			}
		}
		submit(t, c, "job")
		expectCallToDie(5)
		time.Sleep(45 * time.Second)
		down.Store(false)
		time.Sleep(45 * time.Second)
		if job := receive(t, s); string(job.Key) != "job" || job.Attempt <= 5 {
			t.Errorf("got the job %s in its attempt %d", job.Key, job.Attempt)
		}

		down.Store(true)
		must(t, c.SetGroup(ctx, queue, group, client.GroupChange{MaxAttempts: new(30), MinBackoff: new(time.Millisecond), MaxBackoff: new(time.Millisecond)}))
		expectCallToDie(30)
	})
}
