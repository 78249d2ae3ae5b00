package client_test

import (
	"bytes"
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/testkit/memnet"
)

// clientElsewhere returns a client on a machine of its own, and a function that cuts that off from the hosts, or joins it again.
func clientElsewhere(t *testing.T, cluster *testkit.Cluster) (_ *client.Client, setCut func(bool)) {
	t.Helper()
	addr := cluster.ClientAddr().Prev()
	c := connect(t, cluster, func(config *client.Config) { config.Dial = cluster.Network().Process(addr).Dial })
	return c, func(cut bool) {
		for _, n := range cluster.Hosts() {
			cluster.Network().SetLink(addr, n.Machine().Addr, memnet.Link{Cut: cut})
		}
	}
}

func TestAWorkerThatIsCutOffStopsBeforeItsKeyGoesOn(t *testing.T) {
	simulateOneKeyedHost(t, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		l := newLedger(t, c, 1, client.GroupConfig{AckTimeout: 12 * time.Second})
		l.takes = time.Hour
		far, setCut := clientElsewhere(t, cluster)
		ended := make(chan error, 10)
		startWorker(t, far, client.WorkerConfig{}, func(ctx context.Context, job *client.Job) ([]byte, error) {
			_, err := l.handle(ctx, job)
			ended <- err
			return nil, err
		})
		l.publish(3, l.keys...)
		time.Sleep(time.Second)
		l.change(func() { l.takes = 0 })
		l.work(c)

		setCut(true) // A short outage costs the job nothing.
		time.Sleep(2 * time.Second)
		setCut(false)
		time.Sleep(time.Minute)
		if len(ended) > 0 || l.left(l.keys...) != 3 {
			t.Fatal("the job has not run on")
		}

		setCut(true)
		if err := receive(t, ended); !errors.Is(err, client.ErrJobLost) {
			t.Fatalf("the handler ended with %v", err)
		}
		l.await(l.keys...)
		setCut(false)
	})
}

func TestAnOrderedJobRunsOnThroughAChangeOfLeader(t *testing.T) {
	options := testkit.Options{Hosts: 3, GCMs: 3}
	simulateKeyedQueue(t, options, client.Storage{Replicas: 3}, client.Keyed{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		l := newLedger(t, c, 1, client.GroupConfig{AckTimeout: 10 * time.Second})
		jobs, release := newSeen(), make(chan struct{})
		startWorker(t, c, client.WorkerConfig{Concurrency: 2}, jobs.hold(t, release))
		l.publish(2, l.keys...)
		jobs.expect(t, "k0#1")
		nodeOfExchange(t, cluster, describe(t, c), 1).Kill()
		time.Sleep(25 * time.Second)
		if len(jobs) > 0 {
			t.Fatal("the key has gone on, or its job has begun again")
		}
		close(release)
		if job := receive(t, jobs); string(job.Payload) != "2" {
			t.Errorf("job %s came next", job.Payload)
		}
	})
}

func TestANackFreesItsKeyOnlyWhenTheHandlerReturns(t *testing.T) {
	simulateOneKeyedHost(t, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		l := newLedger(t, c, 1, client.GroupConfig{})
		l.takes = 5 * time.Second
		startWorker(t, c, client.WorkerConfig{Concurrency: 2}, func(ctx context.Context, job *client.Job) ([]byte, error) {
			if job.Attempt == 1 {
				job.Nack(errors.New("too slow"))
			}
			return l.handle(ctx, job)
		})
		l.publish(2, l.keys...)
		l.await(l.keys...)
	})
}

func TestResultsKeepAKeysOrderWhileWorkersComeAndGo(t *testing.T) {
	simulateOneKeyedHost(t, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		must(t, c.CreateQueue(t.Context(), client.QueueConfig{Name: "results", Keyed: &client.Keyed{}}))
		l := newLedger(t, c, 12, client.GroupConfig{Results: "results", MaxAttempts: 1})
		l.publish(10, l.keys...)
		for w := l.work(c); l.left(l.keys...) > 0; {
			next := l.work(c)
			time.Sleep(2 * time.Millisecond)
			w.stopAndWait(t)
			w = next
		}
		s, err := c.SubscribeWith(t.Context(), client.SubscriberConfig{Queue: "results", From: client.FromStart})
		must(t, err)
		defer s.Close()
		last, count := map[string]int{}, 0
		for m, err := range s.Messages(t.Context()) {
			must(t, err)
			last[string(m.Key)]++
			if string(m.Payload) != strconv.Itoa(last[string(m.Key)]) {
				t.Fatalf("result %d of %s is that of job %s", last[string(m.Key)], m.Key, m.Payload)
			}
			count++
			if count == 120 {
				break
			}
		}
	})
}

func TestAnOrderedGroupRefusesAWorkerOfLevel1(t *testing.T) {
	simulateOneKeyedHost(t, func(t *testing.T, cluster *testkit.Cluster, _ *client.Client) {
		old := connectTapped(t, cluster, func() func([]byte, bool) error {
			return func(data []byte, _ bool) error {
				if _, value, found := bytes.Cut(data, []byte("\x10level\x00")); found {
					value[0] = 1
				}
				return nil
			}
		})
		err := old.Work(t.Context(), with(client.GroupConfig{Queue: queue, Name: group, Ordered: true}), newSeen().ack)
		expectError(t, err, "cannot keep a key's order: upgrade it")
	})
}

func TestAGroupIsOrderedOnlyFromItsStartAndOnAKeyedQueue(t *testing.T) {
	simulateOneKeyedHost(t, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		ctx := t.Context()
		work := func(config client.GroupConfig) error { return c.Work(ctx, with(config), newSeen().ack) }
		must(t, c.CreateQueue(ctx, client.QueueConfig{Name: "durable", Storage: &client.Storage{}}))
		must(t, c.CreateQueue(ctx, client.QueueConfig{Name: "transient"}))
		for _, name := range []string{"durable", "transient"} {
			if err := work(client.GroupConfig{Queue: name, Name: group, Ordered: true}); !errors.Is(err, client.ErrNotKeyed) {
				t.Errorf("on the %s queue: %v", name, err)
			}
		}
		must(t, c.CreateGroup(ctx, client.GroupConfig{Queue: queue, Name: "plain"}))
		must(t, c.SetGroup(ctx, queue, "plain", client.GroupChange{MaxAttempts: new(3)})) // A worker's other settings now give way.
		startWorker(t, c, with(client.GroupConfig{Ordered: true}), newSeen().ack)
		must(t, c.SetGroup(ctx, queue, group, client.GroupChange{HoldOnDead: new(true)}))
		for want, err := range map[string]error{
			"its jobs unordered":     work(client.GroupConfig{Queue: queue, Name: "plain", Ordered: true}),
			"created with --ordered": c.SetGroup(ctx, queue, "plain", client.GroupChange{HoldOnDead: new(true)}),
			"choose either":          c.SetGroup(ctx, queue, group, client.GroupChange{DeadTo: new("durable")}),
		} {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want an error with %q", err, want)
			}
		}
	})
}
