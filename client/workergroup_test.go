package client_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/testkit"
)

// createOutput creates a durable queue, and returns a check of all that it has got since the last check. Each
// message is written as KEY=PAYLOAD, with "dead " before a dead job's error.
func createOutput(t *testing.T, c *client.Client, name string) (expect func(want ...string)) {
	t.Helper()
	must(t, c.CreateQueue(t.Context(), client.QueueConfig{Name: name, Storage: &client.Storage{}}))
	sub, err := c.SubscribeWith(t.Context(), client.SubscriberConfig{Queue: name, From: client.FromStart})
	must(t, err)
	return func(want ...string) {
		t.Helper()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		var got []string
		must(t, sub.Handle(ctx, func(m client.Message, _ *client.Gap) error {
			text := fmt.Sprintf("%s=%s", m.Key, m.Payload)
			if string(m.Publisher) == client.DeadJobPublisher {
				text = "dead " + text
			}
			got = append(got, text)
			return nil
		}))
		slices.Sort(got)
		if !slices.Equal(got, want) {
			t.Errorf("queue %s got %.40q, want %.40q", name, got, want)
		}
	}
}

// shoutOrNothing is shout, with an empty result for the key "quiet".
func shoutOrNothing(ctx context.Context, job *client.Job) ([]byte, error) {
	if string(job.Key) == "quiet" {
		return nil, nil
	}
	return shout(ctx, job)
}

func TestARunningWorkerFollowsItsGroupsOutputs(t *testing.T) {
	t.Parallel()
	simulateJobs(t, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		first, second, dead := createOutput(t, c, "first"), createOutput(t, c, "second"), createOutput(t, c, "dead")
		config := with(client.GroupConfig{Queue: queue, Name: group, MaxAttempts: 1, Results: "first"})
		w := startWorker(t, c, config, shoutOrNothing)
		change := func(change client.GroupChange, keys ...string) {
			t.Helper()
			must(t, c.SetGroup(t.Context(), queue, group, change))
			time.Sleep(2 * time.Second)
			submit(t, c, keys...)
		}
		submit(t, c, "a", "quiet")
		first("a=A")

		change(client.GroupChange{Results: new("second"), AllResults: new(true)}, "b", "quiet", "poison")
		second("b=B", "dead poison=it tastes bad", "quiet=")
		awaitJobsDone(t, c, 1)
		_, err := c.PurgeDead(t.Context(), queue, group)
		must(t, err)

		change(client.GroupChange{Results: new(""), AllResults: new(false), DeadTo: new("dead")}, "c", "poison")
		dead("poison=poison")
		awaitJobsDone(t, c, 0)

		first()
		second()

		w.stopAndWait(t)
		startWorker(t, c, config, shout) // Its settings are those from before the changes.
	})
}

func TestARunningJobFollowsAShorterAckTimeout(t *testing.T) {
	t.Parallel()
	simulateJobs(t, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		s, step := newSeen(), make(chan struct{})
		submit(t, c, "a", "b")
		startWorker(t, c, with(client.GroupConfig{MaxAttempts: 1, AckTimeout: time.Hour}), s.hold(t, step))
		s.expect(t, "a#1")
		must(t, c.SetGroup(t.Context(), queue, group, client.GroupChange{AckTimeout: new(time.Second)}))
		time.Sleep(3 * time.Second)
		step <- struct{}{}
		if job := receive(t, s); job.AckTimeout != time.Second {
			t.Errorf("the next job has the ack timeout %v", job.AckTimeout)
		}
		time.Sleep(3 * time.Second)
		awaitGroup(t, c, "the job still runs", func(g client.GroupStats) bool { return g.InFlight == 1 && g.Dead == 0 })
		close(step)
		awaitJobsDone(t, c, 0)
	})
}

func TestDeadJobsAreMovedWithoutCountingOrHoldingMemory(t *testing.T) {
	t.Parallel()
	simulateJobs(t, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		results, dead := createOutput(t, c, "results"), createOutput(t, c, "dead")
		config := client.WorkerConfig{GroupConfig: client.GroupConfig{
			Queue: queue, Name: group, MaxAttempts: 1, Results: "results", AllResults: true, DeadTo: "dead",
		}, MaxJobs: 2}
		limiter := memory.NewBudget(1<<30, 16<<20).Pool(memory.GatewaySubscribe).ReadLimiter()
		defer limiter.Close()
		ended := inBackground(func() error {
			return c.Work(memory.WithReadLimiter(t.Context(), limiter), config, func(ctx context.Context, job *client.Job) ([]byte, error) {
				limiter.Done(len(job.Payload))
				return shout(ctx, job)
			})
		})
		p, err := c.Publisher(t.Context(), queue)
		must(t, err)
		large := make([]byte, memory.Large+1) // The limiter lets nothing follow it until it is subtracted.
		must(t, errors.Join(p.Publish(t.Context(), []byte("poison"), large), p.Close()))
		dead("poison=" + string(large))
		awaitJobsDone(t, c, 0)
		submit(t, c, "a")
		must(t, receive(t, ended))
		results("a=A", "dead poison=it tastes bad")
	})
}

func TestADeadJobWaitsForItsQueueAndHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	simulateJobs(t, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		dead := createOutput(t, c, "dead")
		must(t, c.CreateGroup(t.Context(), client.GroupConfig{Queue: queue, Name: group, MaxAttempts: 1, DeadTo: "dead"}))
		must(t, c.StopQueue(t.Context(), "dead"))
		startWorker(t, c, client.WorkerConfig{}, shout)
		submit(t, c, "poison")
		time.Sleep(2 * time.Second)
		expectShout(t, c)
		if jobs, err := c.DeadJobs(t.Context(), queue, group); err != nil || len(jobs) != 1 || jobs[0].Error != "it tastes bad" {
			t.Errorf("got the dead jobs %+v, %v", jobs, err)
		}
		must(t, c.StartQueue(t.Context(), "dead"))
		awaitJobsDone(t, c, 0)
		dead("poison=poison")
	})
}

func TestDeadJobsHoldUpNoOtherWhileTheirQueueIsSilent(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{Hosts: 2}, client.Storage{Replicas: 1}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		must(t, c.CreateQueue(t.Context(), client.QueueConfig{Name: "dead", Host: cluster.Node(1).Name(), Storage: &client.Storage{Replicas: 1}}))
		startWorker(t, c, with(client.GroupConfig{MaxAttempts: 1, DeadTo: "dead"}), shout)
		cluster.Node(1).Freeze()
		began := time.Now()
		submit(t, c, slices.Repeat([]string{"poison"}, 10)...)
		expectShout(t, c)
		if took := time.Since(began); took > 10*time.Second {
			t.Errorf("a healthy job has waited %v of simulated time", took)
		}
		cluster.Node(1).Thaw()
		time.Sleep(time.Minute)
		awaitJobsDone(t, c, 0)
	})
}

func TestOnGroupCanRefuseAGroupOrAChange(t *testing.T) {
	t.Parallel()
	simulateJobs(t, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		s, release, refusal := newSeen(), make(chan struct{}), errors.New("too many attempts")
		told := make(chan int, 10)
		config := client.WorkerConfig{GroupConfig: client.GroupConfig{Queue: queue, Name: group}, NoCreate: true, OnGroup: func(g client.Group) error {
			told <- g.MaxAttempts
			if g.MaxAttempts > 1 {
				return refusal
			}
			return nil
		}}
		submit(t, c, "a", "b")
		expectIs(t, c.Work(t.Context(), config, s.ack), client.ErrNoGroup)
		must(t, c.CreateGroup(t.Context(), client.GroupConfig{Queue: queue, Name: group, MaxAttempts: 1}))
		w := startWorker(t, c, config, s.hold(t, release))
		s.expect(t, "a#1")
		must(t, c.SetValue(t.Context(), queue, "unrelated", nil))
		must(t, c.SetGroup(t.Context(), queue, group, client.GroupChange{MaxAttempts: new(2)}))
		if got := []int{receive(t, told), receive(t, told)}; !slices.Equal(got, []int{1, 2}) {
			t.Errorf("OnGroup was told of the attempts %v", got)
		}
		time.Sleep(time.Second)
		close(release)
		expectIs(t, w.result(), refusal)
		expectIs(t, c.Work(t.Context(), config, s.ack), refusal)
		startWorker(t, c, client.WorkerConfig{}, s.ack)
		s.expect(t, "b#1")
		awaitJobsDone(t, c, 0)
		if len(s) > 0 {
			t.Errorf("job %s ran again", (<-s).Key)
		}
	})
}

func TestAWorkerSaysWhichRightItLacks(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{Secure: true}, client.Storage{}, func(t *testing.T, cluster *testkit.Cluster, admin *client.Client) {
		must(t, admin.CreateQueue(t.Context(), client.QueueConfig{Name: "out", Storage: &client.Storage{}}))
		_, c := oneRightEach(cluster)
		for what, change := range map[string]client.GroupChange{"results": {Results: new("out")}, "dead jobs": {DeadTo: new("out")}} {
			config := with(client.GroupConfig{Queue: queue, Name: what[:4]})
			reason := fmt.Sprintf(`needs the right to publish to queue "out", which takes the %s of group %q`, what, config.Name)
			w := startWorker(t, c, config, shout)
			must(t, admin.SetGroup(t.Context(), queue, config.Name, change))
			expectDenial(t, "a running worker", receive(t, inBackground(w.result)), reason)
			expectDenial(t, "a new worker", c.Work(t.Context(), config, shout), reason)
		}
	})
}
