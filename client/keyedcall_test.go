package client_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

func TestCallsGetTheirResultsThroughSplitsAndMerges(t *testing.T) {
	t.Parallel()
	simulateKeyedQueue(t, testkit.Options{Hosts: 2}, client.Storage{}, client.Keyed{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		delayClients(cluster)
		startWorker(t, c, client.WorkerConfig{Concurrency: 8}, shout)
		var callers sync.WaitGroup
		var moved atomic.Bool
		for key := range 8 {
			callers.Go(func() {
				for n := 0; n < 2 || !moved.Load(); n++ {
					got, err := c.Call(t.Context(), queue, fmt.Append(nil, key), fmt.Append(nil, "job", key, n))
					if err != nil || string(got) != fmt.Sprint("JOB", key, n) {
						t.Errorf("call %d of key %d got %q, %v", n, key, got, err)
						return
					}
				}
			})
		}
		split(t, c)
		merge(t, c, 1)
		split(t, c)
		moved.Store(true)
		callers.Wait()
	})
}

func TestACallWaitsOnlyForItsOwnKeysExchange(t *testing.T) {
	simulateTwoHomes(t, client.Storage{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client, first, second []byte) {
		startWorker(t, c, client.WorkerConfig{}, shout)
		cluster.Node(1).Kill()
		must(t, receive(t, callInBackground(t, c, string(first), time.Second)))
		expectError(t, receive(t, callInBackground(t, c, string(second), time.Second)), "the job was not sent")
	})
}

// An ID is not passed on: an ordinary queue would refuse it, and a keyed one would drop the result of a job that was
// retried by an operator, or that of another group.
func TestResultsAndDeadLettersDoNotCarryTheirJobsID(t *testing.T) {
	t.Parallel()
	simulateKeyedQueue(t, testkit.Options{}, client.Storage{}, client.Keyed{}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		createDurable(t, c, "ordinary")
		must(t, c.CreateQueue(t.Context(), client.QueueConfig{Name: "keyed", Storage: &client.Storage{}, Keyed: &client.Keyed{}}))
		must(t, c.AddExchange(t.Context(), "keyed", ""))
		for i, output := range []string{"ordinary", "keyed", "keyed"} {
			config := client.GroupConfig{Name: fmt.Sprint("g", i), MaxAttempts: 1, Results: output}
			startWorker(t, c, with(config), func(context.Context, *client.Job) ([]byte, error) { return []byte("done"), nil })
			config = client.GroupConfig{Name: fmt.Sprint("d", i), MaxAttempts: 1, DeadTo: output}
			startWorker(t, c, with(config), func(context.Context, *client.Job) ([]byte, error) { return nil, errors.New("no") })
		}
		submitWith(t, c, client.Outgoing{Key: []byte("a"), ID: "1"}, client.Outgoing{Key: []byte("b"), ID: "1"})
		awaitUndelayed(t, c, "ordinary", 4)
		awaitUndelayed(t, c, "keyed", 8)
	})
}
