package hostmgr_test

import (
	"context"
	"errors"
	"reflect"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

// The fixtures' keyed queue was split after its first two steps, and its last step is still delayed.
const keyedQueue, forgottenKey = "keyed", "unwanted"

var storedKeys, storedSteps = []string{"a", "b", "c", "d", "e", "f"}, []string{"placed", "packed", "paid", "reminded"}

func keyedGroup() client.GroupConfig {
	return client.GroupConfig{Queue: keyedQueue, Name: "workers", Prefixes: storedKeys, Ordered: true, HoldOnDead: true}
}

// publishStep returns the number of duplicates.
func publishStep(t *testing.T, c *client.Client, step string, delay time.Duration) (duplicates int64) {
	t.Helper()
	p, err := c.Publisher(t.Context(), keyedQueue)
	must(t, err)
	for _, key := range storedKeys {
		must(t, p.PublishWith(t.Context(), client.Outgoing{Key: []byte(key), Payload: []byte(step), ID: step, Delay: delay}))
	}
	must(t, p.Close())
	return p.Stats().Duplicates
}

// writeKeyedQueue leaves each of the group's keys behind a dead job. It stops the queue, so that nothing becomes due.
func writeKeyedQueue(t *testing.T, c *client.Client) {
	const delay = 5 * time.Second
	ctx := t.Context()
	must(t, c.CreateQueue(ctx, client.QueueConfig{Name: keyedQueue, Storage: smallStorage(), Keyed: &client.Keyed{KeepLast: true}}))
	publishStep(t, c, "placed", 0)
	publishStep(t, c, "packed", 0)
	must(t, c.Work(ctx, client.WorkerConfig{GroupConfig: keyedGroup(), MaxJobs: len(storedKeys)}, func(context.Context, *client.Job) ([]byte, error) {
		return nil, client.Permanent(errors.New("it cannot be done"))
	}))
	p, err := c.Publisher(ctx, keyedQueue)
	must(t, err)
	must(t, errors.Join(p.Publish(ctx, []byte(forgottenKey), nil), p.Close(), c.Forget(ctx, keyedQueue, []byte(forgottenKey))))
	due := time.Now().Add(delay)
	publishStep(t, c, "reminded", delay)
	must(t, c.AddExchange(ctx, keyedQueue, ""))
	publishStep(t, c, "paid", 0)
	must(t, c.StopQueue(ctx, keyedQueue))
	if time.Now().After(due) {
		t.Fatal("the delayed messages were due before the queue had stopped: try again on a quiet machine")
	}
}

func expectKeyedQueue(t *testing.T, c *client.Client) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	must(t, c.StartQueue(ctx, keyedQueue))
	for _, step := range storedSteps {
		if n := publishStep(t, c, step, 0); int(n) != len(storedKeys) {
			t.Errorf("%d messages of the step %s are duplicates, want all", n, step)
		}
	}
	homes := map[int]bool{}
	for _, key := range storedKeys {
		testkit.Eventually(t, "the last value of "+key+" is its delayed message", func() bool {
			m, err := c.Last(ctx, keyedQueue, []byte(key))
			must(t, err)
			homes[m.Exchange] = true
			return string(m.Payload) == "reminded"
		})
	}
	if _, err := c.Last(ctx, keyedQueue, []byte(forgottenKey)); !errors.Is(err, client.ErrNoMessage) || len(homes) != 2 {
		t.Errorf("the forgotten key gives %v, and the values are from the Exchanges %v", err, homes)
	}
	_, err := c.RetryDead(ctx, keyedQueue, "workers")
	must(t, err)
	ran, want := map[string][]string{}, map[string][]string{}
	for _, key := range storedKeys {
		want[key] = storedSteps
	}
	must(t, c.Work(ctx, client.WorkerConfig{GroupConfig: keyedGroup(), MaxJobs: len(want) * len(storedSteps)}, func(_ context.Context, job *client.Job) ([]byte, error) {
		ran[string(job.Key)] = append(ran[string(job.Key)], string(job.Payload))
		return nil, nil
	}))
	if !reflect.DeepEqual(ran, want) {
		t.Errorf("the group has run %v, want %v", ran, want)
	}
}
