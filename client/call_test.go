package client_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/testkit"
)

func shout(_ context.Context, job *client.Job) ([]byte, error) {
	if string(job.Key) == "poison" {
		return nil, errors.New("it tastes bad")
	}
	return bytes.ToUpper(job.Payload), nil
}

func TestEachCallGetsItsOwnResult(t *testing.T) {
	t.Parallel()
	simulateJobs(t, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		spread(t, c, 2, 0)
		startWorker(t, c, client.WorkerConfig{GroupConfig: client.GroupConfig{MaxAttempts: 1}, Concurrency: 8}, shout)
		var calls sync.WaitGroup
		for n := range 200 {
			calls.Go(func() {
				got, err := c.Call(t.Context(), queue, []byte("k"), fmt.Appendf(nil, "job %d", n))
				if err != nil || string(got) != fmt.Sprintf("JOB %d", n) {
					t.Errorf("call %d got %q, %v", n, got, err)
				}
			})
		}
		calls.Wait()
		if got, err := c.Call(t.Context(), queue, []byte("k"), nil); len(got) > 0 || err != nil {
			t.Errorf("a plain ack gave %q, %v", got, err)
		}
		_, err := c.Call(t.Context(), queue, []byte("poison"), nil)
		expectIs(t, err, client.ErrJobDead)
		expectError(t, err, "it tastes bad")
	})
}

func TestACallEndsWithItsContextOrItsClient(t *testing.T) {
	t.Parallel()
	simulateJobs(t, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		s, other, ended := newSeen(), connect(t, cluster), make(chan error)
		startWorker(t, c, client.WorkerConfig{Concurrency: 2}, s.hold(t, nil))
		call := func(ctx context.Context) {
			_, err := other.Call(ctx, queue, []byte("k"), nil)
			ended <- err
		}
		ctx, cancel := context.WithCancel(t.Context())
		go call(ctx)
		s.expect(t, "k#1")
		cancel()
		expectIs(t, receive(t, ended), context.Canceled)
		go call(t.Context())
		s.expect(t, "k#1")
		must(t, other.Close())
		expectIs(t, receive(t, ended), client.ErrClosed)
	})
}

func TestAResultIsStoredBeforeItsJobIsDone(t *testing.T) {
	t.Parallel()
	simulateJobs(t, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		must(t, c.CreateQueue(t.Context(), client.QueueConfig{Name: "results", Storage: &client.Storage{}}))
		startWorker(t, c, with(client.GroupConfig{Results: "results", MaxAttempts: 1}), shout)
		_, err := c.Call(t.Context(), queue, []byte("k"), []byte("quiet"))
		must(t, err)
		sub, err := c.SubscribeWith(t.Context(), client.SubscriberConfig{Queue: "results", From: client.FromStart})
		must(t, err)
		for m, err := range sub.Messages(t.Context()) {
			if err != nil || string(m.Key) != "k" || string(m.Payload) != "QUIET" {
				t.Errorf("got %s %s, %v", m.Key, m.Payload, err)
			}
			break
		}
		expectError(t, c.RemoveQueue(t.Context(), "results"), "stores its results in results")
		must(t, c.StopQueue(t.Context(), "results"))
		_, err = c.Call(t.Context(), queue, []byte("k"), []byte("lost"))
		expectIs(t, err, client.ErrJobDead)
		expectError(t, err, "cannot store the result")
	})
}

// expectRefusedCall expects a call to fail long before its deadline.
func expectRefusedCall(t *testing.T, c *client.Client, group, key string, want error, text string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	_, err := c.CallWith(ctx, client.CallConfig{Queue: queue, Group: group}, []byte(key), nil)
	expectIs(t, err, want)
	expectError(t, err, text)
}

func callInBackground(t *testing.T, c *client.Client, key string, timeout time.Duration) <-chan error {
	return inBackground(func() error {
		ctx, cancel := context.WithTimeout(t.Context(), timeout)
		defer cancel()
		_, err := c.Call(ctx, queue, []byte(key), nil)
		return err
	})
}

// onBothKinds runs a test on a durable queue and on a transient one.
func onBothKinds(t *testing.T, test scenario) {
	t.Helper()
	t.Run("durable", func(t *testing.T) { simulateJobs(t, test) })
	t.Run("transient", func(t *testing.T) { simulateQueue(t, testkit.Options{}, test) })
}

func TestACallGoesToOneGroup(t *testing.T) {
	t.Parallel()
	onBothKinds(t, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		ran := map[string]seen{}
		for name, prefixes := range map[string][]string{"audit": {"eu.", "us."}, "mail": {"eu.", "eu.p"}} {
			s := newSeen()
			ran[name] = s
			startWorker(t, c, with(client.GroupConfig{Name: name, Prefixes: prefixes}), func(_ context.Context, job *client.Job) ([]byte, error) {
				s <- *job
				return []byte(name), nil
			})
		}
		expectRefusedCall(t, c, "", "eu.paris", client.ErrSeveralGroups, `["audit" "mail"]`)
		expectRefusedCall(t, c, "mail", "us.nyc", client.ErrNoWorker, `none of the prefixes of group "mail"`)
		expectRefusedCall(t, c, "", "asia", client.ErrNoWorker, "no group's prefix")
		missing := client.ErrNoGroup
		if describe(t, c).Storage == nil {
			missing = client.ErrNoWorker
		}
		expectRefusedCall(t, c, "typo", "eu.paris", missing, "group")
		for _, call := range []struct{ group, key, want string }{{"mail", "eu.paris", "mail"}, {"audit", "eu.rome", "audit"}, {"", "us.nyc", "audit"}} {
			got, err := c.CallWith(t.Context(), client.CallConfig{Queue: queue, Group: call.group}, []byte(call.key), nil)
			if err != nil || string(got) != call.want {
				t.Errorf("%+v: got %q, %v", call, got, err)
			}
		}
		submit(t, c, "eu.last")
		ran["mail"].expect(t, "eu.paris#1", "eu.last#1")
		ran["audit"].expect(t, "eu.rome#1", "us.nyc#1", "eu.last#1")
	})
}

func TestACallThatTimesOutIsWithdrawnUnlessItHasStarted(t *testing.T) {
	t.Parallel()
	onBothKinds(t, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		s, release := newSeen(), make(chan struct{})
		startWorker(t, c, client.WorkerConfig{}, s.hold(t, release))
		started := callInBackground(t, c, "started", 5*time.Second)
		s.expect(t, "started#1")
		for _, ended := range []<-chan error{callInBackground(t, c, "late", 5*time.Second), started} {
			err := receive(t, ended)
			expectIs(t, err, context.DeadlineExceeded)
			expectError(t, err, "withdrawn")
		}
		patient := callInBackground(t, c, "patient", time.Minute)
		time.Sleep(time.Second)
		close(release)
		must(t, receive(t, patient))
		s.expect(t, "patient#1")
	})
}

func TestACallThatTimesOutWhileTheQueueIsDownIsNeverSent(t *testing.T) {
	t.Parallel()
	simulateJobs(t, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		s := newSeen()
		startWorker(t, c, client.WorkerConfig{}, s.ack)
		must(t, receive(t, callInBackground(t, c, "before", time.Minute)))
		must(t, c.StopQueue(t.Context(), queue))
		time.Sleep(time.Second)
		err := receive(t, callInBackground(t, c, "during", time.Second))
		expectIs(t, err, client.ErrQueueStopped)
		expectError(t, err, "the job was not sent")
		must(t, c.StartQueue(t.Context(), queue))
		must(t, receive(t, callInBackground(t, c, "after", time.Minute)))
		s.expect(t, "before#1", "after#1")
	})
}

func TestACallCountsAGroupThatWasJustCreatedOrRemoved(t *testing.T) {
	t.Parallel()
	simulateJobs(t, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		first := callInBackground(t, c, "waits for a group", time.Minute)
		time.Sleep(time.Second)
		startWorker(t, c, client.WorkerConfig{}, shout)
		must(t, receive(t, first))

		second := client.GroupConfig{Queue: queue, Name: "second"}
		must(t, c.CreateGroup(t.Context(), second))
		expectRefusedCall(t, c, "", "k", client.ErrSeveralGroups, "second")
		waiting := inBackground(func() error {
			_, err := c.CallWith(t.Context(), client.CallConfig{Queue: queue, Group: second.Name}, nil, nil)
			return err
		})
		time.Sleep(time.Second)
		must(t, connect(t, cluster).RemoveGroup(t.Context(), queue, second.Name))
		expectShout(t, c)
		expectIs(t, receive(t, waiting), client.ErrNoGroup)
	})
}

// slowConn reads 2 MiB a second at most.
type slowConn struct{ net.Conn }

func (c slowConn) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b[:min(len(b), 64<<10)])
	time.Sleep(time.Duration(n) * time.Second / (2 << 20))
	return n, err
}

func TestAJobAndItsResultMayBeLargerThanAnOutbox(t *testing.T) {
	t.Parallel()
	options := testkit.Options{Configure: func(_ int, o *settings.Options) { o.MaxPending = 1 << 20 }}
	simulateQueue(t, options, func(t *testing.T, cluster *testkit.Cluster, _ *client.Client) {
		c := connect(t, cluster, func(config *client.Config) {
			config.Dial = func(ctx context.Context, addr string) (net.Conn, error) {
				conn, err := cluster.Dial(ctx, addr)
				return slowConn{conn}, err
			}
		})
		startWorker(t, c, client.WorkerConfig{}, func(_ context.Context, job *client.Job) ([]byte, error) { return job.Payload, nil })
		if got, err := c.Call(t.Context(), queue, nil, make([]byte, 4<<20)); err != nil || len(got) != 4<<20 {
			t.Errorf("got %d bytes, %v", len(got), err)
		}
	})
}
