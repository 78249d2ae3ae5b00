package client_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

// storedSteps reads one key's stored messages. A gap is a step too.
func storedSteps(t *testing.T, c *client.Client, config client.SubscriberConfig) (steps []string) {
	t.Helper()
	config.Queue, config.UntilEnd = queue, true
	sub, err := c.SubscribeWith(t.Context(), config)
	must(t, err)
	for m, err := range sub.Messages(t.Context()) {
		if _, isGap := errors.AsType[*client.Gap](err); isGap {
			m.Payload, err = []byte("gap"), nil
		}
		must(t, err)
		steps = append(steps, string(m.Payload))
	}
	must(t, sub.Close())
	return steps
}

func TestAHoleThatRetentionLeavesInAKeysHistoryIsAGap(t *testing.T) {
	t.Parallel()
	const limit = 256 << 10
	simulateKeyedQueue(t, testkit.Options{}, client.Storage{MaxBytes: limit}, client.Keyed{}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		began := time.Now()
		p, err := c.Publisher(t.Context(), queue)
		must(t, err)
		defer func() { must(t, p.Close()) }()
		publish := func(key string, payload []byte) client.Place {
			place, err := p.PublishAndWait(t.Context(), client.Outgoing{Key: []byte(key), Payload: payload})
			must(t, err)
			return place
		}
		overfill := func(key string) {
			for range 8 {
				publish(key, make([]byte, limit/4))
			}
			time.Sleep(5 * time.Second)
		}
		keys := []string{"a", "b", "c", "d", "e", "f", "g", "h"}
		for _, key := range keys {
			publish(key, []byte("placed"))
		}
		time.Sleep(10 * time.Second) // Without load, the split takes the upper half.
		target := split(t, c)
		var moved, stayed []string
		for _, key := range keys {
			if publish(key, []byte("paid")).Exchange == target {
				moved = append(moved, key)
			} else {
				stayed = append(stayed, key)
			}
		}
		expect := func(want ...string) {
			t.Helper()
			for _, config := range []client.SubscriberConfig{{From: client.FromStart}, {From: client.FromTime(began)}, {From: client.FromStart, Name: want[0]}} {
				config.Prefixes = moved[:1]
				got := storedSteps(t, c, config)
				slices.Sort(got)
				if !slices.Equal(got, want) {
					t.Errorf("%+v gives %q, want %q", config, got, want)
				}
			}
		}
		expect("paid", "placed")
		overfill(moved[1])
		publish(moved[0], []byte("shipped"))
		expect("gap", "placed", "shipped")
		overfill(stayed[0])
		expect("shipped")
	})
}
