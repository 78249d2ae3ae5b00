package client_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/roq-go/roq/client"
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
		must(t, c.RemoveQueue(t.Context(), "results"))
		_, err = c.Call(t.Context(), queue, []byte("k"), []byte("lost"))
		expectIs(t, err, client.ErrJobDead)
		expectError(t, err, "cannot store the result")
	})
}
