package client_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

func TestEveryGoroutineHearsThatItsMessageWasGivenUp(t *testing.T) {
	t.Parallel()
	for _, together := range []bool{true, false} {
		t.Run(fmt.Sprint("flushing together: ", together), func(t *testing.T) {
			t.Parallel()
			simulateDurableQueue(t, testkit.Options{}, client.Storage{}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
				ctx := t.Context()
				p, err := c.PublisherWith(ctx, client.PublisherConfig{Queue: queue, DeliveryTimeout: 500 * time.Millisecond})
				must(t, err)
				must(t, c.StopQueue(ctx, queue))
				var published, all sync.WaitGroup
				turn := make(chan struct{}, 1)
				published.Add(4)
				for i := range 4 {
					all.Go(func() {
						err := p.Publish(ctx, []byte("k"), []byte{byte(i)})
						published.Done()
						published.Wait()
						if !together {
							turn <- struct{}{}
							defer func() { <-turn }()
						}
						if _, failed := errors.AsType[*client.DeliveryError](errors.Join(err, p.Flush(ctx))); !failed {
							t.Errorf("goroutine %d was not told", i)
						}
						if err := p.Flush(ctx); err != nil {
							t.Errorf("goroutine %d was told twice: %v", i, err)
						}
					})
				}
				all.Wait()
				must(t, p.Close())
			})
		})
	}
}

func TestASharedPublisherConfirmsNothingThatAFullQueueRefused(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{}, client.Storage{MaxBytes: 64 << 10, WhenFull: client.RefuseNew}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		ctx := t.Context()
		p, err := c.Publisher(ctx, queue)
		must(t, err)
		var confirmed sync.Map
		var all sync.WaitGroup
		for i := range 8 {
			all.Go(func() {
				for n := range 40 {
					key := fmt.Sprint(i, "/", n)
					if errors.Join(p.Publish(ctx, []byte(key), make([]byte, 1000)), p.Flush(ctx)) == nil {
						confirmed.Store(key, nil)
					}
				}
			})
		}
		all.Wait()
		must(t, errors.Join(p.Close(), c.SetStorage(ctx, queue, client.Storage{MaxBytes: 1 << 20})))
		publishNumbers(t, c, 3, 3)
		stored := 0
		for m, err := range from(t, c, client.FromStart).Messages(ctx) {
			must(t, err)
			if string(m.Key) == "fizz" {
				break
			}
			stored++
			confirmed.Delete(string(m.Key))
		}
		if stored == 0 || stored == 8*40 {
			t.Errorf("%d messages are stored, so the queue never became full", stored)
		}
		for key := range confirmed.Range {
			t.Errorf("%s was confirmed, and is not stored", key)
		}
	})
}

func TestAPublisherThatKeepsTryingGivesUpOnlyWithItsQueue(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{}, client.Storage{}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		ctx := t.Context()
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
	})
}
