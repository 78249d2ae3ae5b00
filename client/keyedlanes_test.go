package client_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/testkit/memnet"
)

// simulateTwoHomes runs a test on a queue whose Exchange 2 is alone on the second host. It gets a key of each Exchange.
func simulateTwoHomes(t *testing.T, storage client.Storage, test func(t *testing.T, cluster *testkit.Cluster, c *client.Client, first, second []byte)) {
	t.Helper()
	t.Parallel()
	storage.Replicas = 1
	simulateKeyedQueue(t, testkit.Options{Hosts: 2}, storage, client.Keyed{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		must(t, c.AddExchange(t.Context(), queue, cluster.Node(1).Name()))
		keys := awaitHomes(t, c, 2).Keys
		test(t, cluster, c, keyAt(keys, 1, true), keyAt(keys, 2, true))
	})
}

func publishKey(t *testing.T, p *client.Publisher, key []byte, payload string) client.Receipt {
	t.Helper()
	r, err := p.PublishAsync(t.Context(), client.Outgoing{Key: key, Payload: []byte(payload)})
	must(t, err)
	return r
}

func TestAnExchangeThatIsDownHoldsUpOthersOnlyOnceTheBufferIsFull(t *testing.T) {
	simulateTwoHomes(t, client.Storage{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client, first, second []byte) {
		ctx := t.Context()
		config := client.PublisherConfig{Queue: queue, BufferBytes: 10_000, KeepTrying: true}
		before, err := c.PublisherWith(ctx, config)
		must(t, err)
		must(t, publishKey(t, before, second, "").Wait(ctx))
		cluster.Node(1).Kill()
		after, err := c.PublisherWith(ctx, config)
		must(t, err)
		for _, p := range []*client.Publisher{before, after} {
			stuck := publishKey(t, p, second, strings.Repeat("x", 9000))
			must(t, publishKey(t, p, first, strings.Repeat("x", 9000)).Wait(ctx))
			publishKey(t, p, second, strings.Repeat("x", 1000))
			short, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			expectIs(t, stuck.Wait(short), client.ErrInDoubt)
			expectError(t, p.Publish(short, first, nil), "buffer is full")
			expectError(t, p.Flush(short), "Exchange 2")
			if s := p.Stats(); s.BufferedMessages != 2 || s.OldestAge < time.Second || s.Exchange != 1 {
				t.Errorf("the stats are %+v", s)
			}
		}
		cluster.Node(1).Start()
		must(t, errors.Join(before.Close(), after.Close()))
		awaitUndelayed(t, c, queue, 7)
	})
}

func TestATimeoutAtOneExchangeFailsOnlyItsKeys(t *testing.T) {
	simulateTwoHomes(t, client.Storage{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client, first, second []byte) {
		ctx := t.Context()
		p, err := c.PublisherWith(ctx, client.PublisherConfig{Queue: queue, DeliveryTimeout: time.Second})
		must(t, err)
		must(t, publishKey(t, p, second, "1").Wait(ctx))
		cluster.Network().SetLink(cluster.ClientAddr(), cluster.Node(1).Machine().Addr, memnet.Link{Cut: true})
		must(t, p.Publish(ctx, first, []byte("2")))
		must(t, p.Publish(ctx, second, []byte("3")))
		for range 15 { // The progress of one Exchange must not put off the other's timeout.
			must(t, p.Publish(ctx, first, nil))
			time.Sleep(100 * time.Millisecond)
		}
		expectIs(t, p.Publish(ctx, second, nil), client.ErrDeliveryTimeout)
		failure, ok := errors.AsType[*client.DeliveryError](p.Flush(ctx))
		if !ok || failure.First != 3 || len(failure.InDoubt) != 1 || len(failure.Unsent) != 0 {
			t.Fatalf("Flush reported %v", failure)
		}
		must(t, p.Publish(ctx, second, nil))
		expectIs(t, p.Abort(), client.ErrClosed)
	})
}

func TestAFullExchangeRefusesOnlyItsKeys(t *testing.T) {
	simulateTwoHomes(t, client.Storage{MaxBytes: 64 << 10, WhenFull: client.RefuseNew}, func(t *testing.T, _ *testkit.Cluster, c *client.Client, first, second []byte) {
		ctx := t.Context()
		p, err := c.Publisher(ctx, queue)
		must(t, err)
		must(t, publishKey(t, p, second, strings.Repeat("x", 100<<10)).Wait(ctx))
		must(t, p.Publish(ctx, second, nil))
		if err := publishKey(t, p, second, "").Wait(ctx); !errors.Is(err, client.ErrNoRoom) || errors.Is(err, client.ErrInDoubt) {
			t.Fatalf("the full Exchange gave %v", err)
		}
		must(t, p.Publish(ctx, first, nil))
		expectIs(t, p.Publish(ctx, second, nil), client.ErrNoRoom)
		expectIs(t, p.Flush(ctx), client.ErrNoRoom)

		patient, err := c.PublisherWith(ctx, client.PublisherConfig{Queue: queue, KeepTrying: true})
		must(t, err)
		waiting := publishKey(t, patient, second, "")
		must(t, publishKey(t, patient, first, "").Wait(ctx))
		merge(t, c, 2)
		must(t, waiting.Wait(ctx))
		awaitUndelayed(t, c, queue, 4)
	})
}

func TestMessagesInDoubtGoBackToASealedExchangeBeforeTheirKeysGoOn(t *testing.T) {
	simulateTwoHomes(t, client.Storage{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client, first, second []byte) {
		ctx := t.Context()
		p, err := c.Publisher(ctx, queue)
		must(t, err)
		must(t, publishKey(t, p, second, "1").Wait(ctx))
		setLink := func(link memnet.Link) {
			cluster.Network().SetLink(cluster.ClientAddr(), cluster.Node(1).Machine().Addr, link)
		}
		setLink(memnet.Link{Cut: true})
		publishKey(t, p, second, "2")
		synctest.Wait()
		merge(t, c, 2)
		publishKey(t, p, second, "3")
		time.Sleep(2 * time.Second)
		must(t, publishKey(t, p, first, "other").Wait(ctx))
		setLink(memnet.Link{})
		must(t, p.Flush(ctx))
		expectNext(t, from(t, c, client.FromStart), "1", "other", "2", "3")
	})
}

func TestADiscardedExchangesKeysGoOnAtItsHeir(t *testing.T) {
	simulateTwoHomes(t, client.Storage{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client, _, second []byte) {
		ctx := t.Context()
		var publishers []*client.Publisher
		for _, keepTrying := range []bool{false, true} {
			p, err := c.PublisherWith(ctx, client.PublisherConfig{Queue: queue, KeepTrying: keepTrying})
			must(t, err)
			must(t, publishKey(t, p, second, "discarded").Wait(ctx))
			publishers = append(publishers, p)
		}
		cluster.Network().SetLink(cluster.ClientAddr(), cluster.Node(1).Machine().Addr, memnet.Link{Cut: true})
		lost, kept := publishKey(t, publishers[0], second, "in doubt"), publishKey(t, publishers[1], second, "kept")
		time.Sleep(2 * time.Second) // The connections have ended by then.
		unsent := publishKey(t, publishers[0], second, "unsent")
		must(t, c.DiscardExchange(ctx, queue, 2))
		expectIs(t, lost.Wait(ctx), client.ErrInDoubt)
		must(t, errors.Join(kept.Wait(ctx), unsent.Wait(ctx)))
		awaitUndelayed(t, c, queue, 2)
	})
}

func TestDuplicatesAreCountedWithoutReceiptsWhenTheirConfirmIsLost(t *testing.T) {
	simulateTwoHomes(t, client.Storage{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client, _, second []byte) {
		ctx := t.Context()
		p, err := c.Publisher(ctx, queue)
		must(t, err)
		m := client.Outgoing{Key: second, ID: "1"}
		must(t, errors.Join(p.PublishWith(ctx, m), p.Flush(ctx)))
		cluster.Network().SetLink(cluster.ClientAddr(), cluster.Node(1).Machine().Addr, memnet.Link{Delay: 100 * time.Millisecond})
		must(t, p.PublishWith(ctx, m))
		must(t, p.Publish(ctx, second, nil))
		time.Sleep(150 * time.Millisecond) // The messages have arrived, and their confirms have not.
		p.Reconnect()
		must(t, p.Close())
		if got := p.Stats().Duplicates; got != 1 {
			t.Errorf("%d duplicates are counted", got)
		}
		awaitUndelayed(t, c, queue, 2)
	})
}

func TestAPublisherLeavesASealedExchangeAndComesBack(t *testing.T) {
	simulateTwoHomes(t, client.Storage{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client, _, _ []byte) {
		var open atomic.Int64
		w := startKeyWriter(t, connect(t, cluster, func(config *client.Config) {
			config.OnConnection = func(e client.ConnectionEvent) {
				if e.Exchange != 0 && e.Connected {
					open.Add(1)
				} else if e.Exchange != 0 {
					open.Add(-1)
				}
			}
		}), "a", 10, 20*time.Millisecond)
		expectOpen := func(n int64) {
			testkit.Eventually(t, fmt.Sprintf("%d Exchanges are connected", n), func() bool { return open.Load() == n })
			time.Sleep(50 * time.Millisecond)
		}
		expectOpen(2)
		merge(t, c, 2)
		expectOpen(1)
		split(t, c)
		expectOpen(2)
		must(t, c.StopQueue(t.Context(), queue))
		expectOpen(0)
		must(t, c.StartQueue(t.Context(), queue))
		expectOpen(2)
		expectKeysInOrder(t, c, w)
	})
}

func TestAKeyedPublisherEndsWithItsQueue(t *testing.T) {
	simulateTwoHomes(t, client.Storage{}, func(t *testing.T, _ *testkit.Cluster, c *client.Client, first, second []byte) {
		ctx := t.Context()
		p, err := c.PublisherWith(ctx, client.PublisherConfig{Queue: queue, KeepTrying: true})
		must(t, err)
		must(t, c.StopQueue(ctx, queue))
		receipts := []client.Receipt{publishKey(t, p, first, ""), publishKey(t, p, second, "")}
		must(t, c.RemoveQueue(ctx, queue))
		for _, r := range receipts {
			expectIs(t, r.Wait(ctx), client.ErrNoQueue)
		}
	})
}
