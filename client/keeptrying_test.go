package client_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

func TestAPublisherThatKeepsTryingGivesUpOnlyWithItsQueue(t *testing.T) {
	t.Parallel()
	c, ctx := testkit.Start(t, testkit.Options{}).Client(), t.Context()
	must(t, c.CreateQueue(ctx, client.QueueConfig{Name: queue, Storage: &client.Storage{Replicas: 1}}))
	const timeout = 50 * time.Millisecond
	pub, err := c.PublisherWith(ctx, client.PublisherConfig{Queue: queue, KeepTrying: true, DeliveryTimeout: timeout})
	must(t, err)
	publishWhileStopped := func() {
		must(t, c.StopQueue(ctx, queue))
		must(t, pub.Publish(ctx, []byte("k"), nil))
		waiting, cancel := context.WithTimeout(ctx, 10*timeout)
		defer cancel()
		if err := pub.Flush(waiting); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("got %v, want it to wait on", err)
		}
	}
	publishWhileStopped()
	must(t, c.StartQueue(ctx, queue))
	must(t, pub.Flush(ctx))

	publishWhileStopped()
	must(t, c.RemoveQueue(ctx, queue))
	if err := pub.Close(); !errors.Is(err, client.ErrNoQueue) {
		t.Fatalf("got %v, want the message given up with its queue", err)
	}
}
