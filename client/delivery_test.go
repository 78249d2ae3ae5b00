package client_test

import (
	"bytes"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/testkit"
)

func TestSubscriberFollowsANewExchangeOnAnotherHost(t *testing.T) {
	t.Parallel()
	cluster, c := withQueue(t, testkit.Options{Hosts: 2})
	all := subscribe(t, c, client.SubscriberConfig{}).start(t)
	eu := subscribe(t, c, client.SubscriberConfig{Prefixes: []string{"eu.", "eu.p"}}).start(t)
	paris := newWriter(t, c, 1, "eu.paris", 100)

	must(t, c.AddExchange(t.Context(), queue, cluster.Node(1).Name()))
	var austin *writer
	testkit.Eventually(t, "a publisher uses the new Exchange", func() bool {
		if austin != nil {
			must(t, austin.Close())
		}
		austin = newWriter(t, c, 2, "us.austin", 100)
		return austin.Stats().Exchange == 2
	})
	for range 20 {
		must(t, paris.publish(t.Context(), 5000))
		must(t, austin.publish(t.Context(), 5000))
	}
	all.expectAll(t, paris, austin)
	eu.expectAll(t, paris)
}

func TestPublishingRightAfterSubscribeLosesNothing(t *testing.T) {
	t.Parallel()
	simulateQueue(t, testkit.Options{}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		pub, err := c.Publisher(t.Context(), queue)
		must(t, err)
		for i := range 1000 {
			key := strconv.Itoa(i) + "."
			sub, err := c.Subscribe(t.Context(), queue, key)
			must(t, err)
			must(t, pub.Publish(t.Context(), []byte(key), []byte("first")))
			must(t, pub.Publish(t.Context(), []byte(key), []byte("second")))
			for m, err := range sub.Messages(t.Context()) {
				if err != nil || string(m.Payload) != "first" {
					t.Fatalf("try %d: got %q, %v", i, m.Payload, err)
				}
				break
			}
			must(t, sub.Close())
		}
	})
}

func TestBorrowedBytesLastUntilTheNextMessage(t *testing.T) {
	t.Parallel()
	simulateQueue(t, testkit.Options{}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		sub, err := c.SubscribeWith(t.Context(), client.SubscriberConfig{Queue: queue, Borrow: true})
		must(t, err)
		pub, err := c.Publisher(t.Context(), queue)
		must(t, err)
		const sent = 250
		payload := func(n int) []byte { return bytes.Repeat([]byte{byte(n)}, 100<<10) }
		for n := range sent {
			must(t, pub.Publish(t.Context(), nil, payload(n)))
		}
		must(t, pub.Close())
		n := 0
		for m, err := range sub.Messages(t.Context()) {
			must(t, err)
			if n < sent-1 { // this takes the next delivery in hand, and makes room for one more
				testkit.Eventually(t, "more is buffered", sub.Buffered)
			}
			if !bytes.Equal(m.Payload, payload(n)) {
				t.Fatalf("message %d has changed", n)
			}
			n++
			if n == sent {
				break
			}
		}
	})
}

func smallBuffers(policy settings.SlowPolicy) testkit.Options {
	return testkit.Options{Configure: func(_ int, o *settings.Options) { o.MaxPending, o.SlowSubscriber = 1<<20, policy }}
}

func TestAFrozenSubscriberIsToldWhatItMissed(t *testing.T) {
	t.Parallel()
	simulateQueue(t, smallBuffers(settings.Pace), func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		frozen := subscribe(t, c, client.SubscriberConfig{})
		healthy := subscribe(t, c, client.SubscriberConfig{}).start(t)
		w := newWriter(t, c, 1, "k", 1000)
		w.send(t, 60_000)
		healthy.expectAll(t, w)

		testkit.Eventually(t, "the drops are in the figures", func() bool {
			stats, err := c.Stats(t.Context(), queue)
			must(t, err)
			x := stats.Exchanges[0]
			for _, s := range x.SlowestSubscribers { // The limit is for each, and the last write may pass it.
				if s.PendingBytes > 1<<20+wire.MaxBatch {
					t.Fatalf("%d bytes are pending, with a limit of 1 MiB", s.PendingBytes)
				}
			}
			return x.Total.MessagesIn == 60_000 && x.Total.Dropped > 0
		})
		expectAccountedFor(t, frozen.start(t), w)
	})
}

func expectAccountedFor(t *testing.T, r *reader, w *writer) {
	t.Helper()
	testkit.Eventually(t, "every message is accounted for", func() bool {
		got := r.outcome()
		return got.Received+got.Dropped >= w.sent.Load()
	})
	if got := r.outcome(); got.Received+got.Dropped != w.sent.Load() || got.Dropped == 0 || got.OutOfOrder+got.UnknownGaps > 0 {
		t.Errorf("of %d sent, got %+v", w.sent.Load(), got)
	}
}

// slowly makes a reader take a millisecond for every n messages.
func slowly(n int) func() {
	count := 0
	return func() {
		count++
		if count%n == 0 {
			<-time.After(time.Millisecond)
		}
	}
}

func TestASlowSubscriberPacesThePublisher(t *testing.T) {
	t.Parallel()
	simulateQueue(t, smallBuffers(settings.Pace), func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		slow := subscribe(t, c, client.SubscriberConfig{}).start(t, slowly(20))
		w := newWriter(t, c, 1, "k", 1000)
		w.send(t, 40_000)
		slow.expectAll(t, w)
	})
}

func TestWithDropASlowSubscriberGetsGaps(t *testing.T) {
	t.Parallel()
	simulateQueue(t, smallBuffers(settings.Drop), func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		slow := subscribe(t, c, client.SubscriberConfig{}).start(t, slowly(2))
		w := newWriter(t, c, 1, "k", 10_000)
		w.send(t, 10_000)
		expectAccountedFor(t, slow, w)
	})
}

func TestSamplingTakesOneInN(t *testing.T) {
	t.Parallel()
	simulateQueue(t, testkit.Options{}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		sampled := subscribe(t, c, client.SubscriberConfig{Sample: 10}).start(t)
		w := newWriter(t, c, 1, "k", 16)
		w.send(t, 1000)
		if got := sampled.awaitLast(t, w); got.Received != 100 || got.Skipped != 900 || got.Dropped != 0 {
			t.Errorf("got %+v", got)
		}
	})
}

func TestTheLargestMessagePassesAndALargerOneIsRefused(t *testing.T) {
	t.Parallel()
	_, c := withQueue(t, testkit.Options{})
	sub, err := c.Subscribe(t.Context(), queue)
	must(t, err)
	pub, err := c.Publisher(t.Context(), queue)
	must(t, err)
	largest := bytes.Repeat([]byte("x"), 16<<20)
	if err := pub.Publish(t.Context(), nil, append(largest, 'x')); !errors.Is(err, client.ErrTooLarge) {
		t.Fatalf("got %v", err)
	}
	must(t, pub.Publish(t.Context(), nil, largest))
	for m, err := range sub.Messages(t.Context()) {
		if err != nil || !bytes.Equal(m.Payload, largest) {
			t.Errorf("got %d bytes, %v", len(m.Payload), err)
		}
		break
	}
}

func TestAGracefulRestartLosesNothing(t *testing.T) {
	t.Parallel()
	simulateQueue(t, testkit.Options{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		r := subscribe(t, c, client.SubscriberConfig{}).start(t)
		w := newWriter(t, c, 1, "k", 100)
		must(t, w.publish(t.Context(), 50_000))
		cluster.Node(0).Stop()
		must(t, w.publish(t.Context(), 50_000))
		cluster.Node(0).Start()
		w.send(t, 1) // An Exchange that came and went before the subscriber saw it would be a gap.
		must(t, w.publish(t.Context(), 50_000))
		must(t, c.StopQueue(t.Context(), queue))
		must(t, c.StartQueue(t.Context(), queue))
		w.send(t, 50_000)
		r.expectAll(t, w)
	})
}

func TestAPublisherSaysWhatItGaveUp(t *testing.T) {
	t.Parallel()
	simulateQueue(t, testkit.Options{}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		w := newWriterWith(t, c, client.PublisherConfig{Queue: queue, DeliveryTimeout: time.Second}, 1, "k", 16)
		w.send(t, 5)
		must(t, c.StopQueue(t.Context(), queue))
		testkit.Eventually(t, "the publisher has lost its Exchange", func() bool { return w.Stats().Exchange == 0 })
		must(t, w.publish(t.Context(), 3))

		err := w.Flush(t.Context())
		failure, _ := errors.AsType[*client.DeliveryError](err)
		if failure == nil || failure.First != 6 || len(failure.Unsent) != 3 || len(failure.InDoubt) != 0 ||
			!errors.Is(err, client.ErrDeliveryTimeout) || !errors.Is(err, client.ErrQueueStopped) {
			t.Fatalf("got %v", err)
		}
		must(t, w.Close())
	})
}

func TestRemovingTheQueueEndsItsClients(t *testing.T) {
	t.Parallel()
	_, c := withQueue(t, testkit.Options{})
	r, w := subscribe(t, c, client.SubscriberConfig{}), newWriter(t, c, 1, "k", 16)
	w.send(t, 10)
	must(t, c.RemoveQueue(t.Context(), queue))
	err := r.sub.Handle(t.Context(), func(m client.Message, gap *client.Gap) error { r.note(m, gap); return nil })
	if !errors.Is(err, client.ErrNoQueue) {
		t.Errorf("the subscriber ended with %v", err)
	}
	r.expectAll(t, w)
	testkit.Eventually(t, "the publisher refuses", func() bool { return errors.Is(w.publish(t.Context(), 1), client.ErrNoQueue) })
}

func TestASubscriberReportsItsKPI(t *testing.T) {
	t.Parallel()
	simulateQueue(t, testkit.Options{Configure: func(_ int, o *settings.Options) { o.StatPeriod = 200 * time.Millisecond }}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		subscribe(t, c, client.SubscriberConfig{}).start(t)
		newWriter(t, c, 1, "k", 16).send(t, 42)
		for kpi, err := range c.WatchKPIs(t.Context(), queue) {
			must(t, err)
			if kpi.Subscriber != nil && kpi.Subscriber.TotalReceived == 42 {
				return
			}
		}
	})
}

func TestBatchesPassASmallMessageLimit(t *testing.T) {
	t.Parallel()
	simulateQueue(t, testkit.Options{Configure: func(_ int, o *settings.Options) { o.MaxMessage = 100 }}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		r, w := subscribe(t, c, client.SubscriberConfig{}).start(t), newWriter(t, c, 1, "k", 100)
		w.send(t, 100_000)
		r.expectAll(t, w)
	})
}

func TestAStoppedQueueWaitsForAPausedSubscriber(t *testing.T) {
	t.Parallel()
	simulateQueue(t, testkit.Options{}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		paused, other := subscribe(t, c, client.SubscriberConfig{}), subscribe(t, c, client.SubscriberConfig{}).start(t)
		w := newWriter(t, c, 1, "k", 1<<20)
		w.send(t, 40)
		must(t, c.StopQueue(t.Context(), queue))
		must(t, c.StartQueue(t.Context(), queue))
		w.send(t, 1) // confirmed after the warm-up, by when the pause counts as a stall
		other.expectAll(t, w)
		paused.start(t).expectAll(t, w)
	})
}

func TestAQueueWithoutPlainPortsHasKPIsToo(t *testing.T) {
	t.Parallel()
	c := testkit.Start(t, testkit.Options{Configure: func(_ int, o *settings.Options) { o.StatPeriod = 200 * time.Millisecond }}).Client()
	must(t, c.CreateQueue(t.Context(), client.QueueConfig{Name: queue, NoPlainPorts: true}))
	newWriter(t, c, 1, "k", 16).send(t, 42)
	for kpi, err := range c.WatchKPIs(t.Context(), queue) {
		must(t, err)
		if kpi.Exchange != nil && kpi.Exchange.TotalBytes == 42*16 {
			return
		}
	}
}
