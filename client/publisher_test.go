package client_test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const shortTimeout = time.Second

func (w *writer) awaitAge(t *testing.T, age time.Duration) {
	t.Helper()
	testkit.Eventually(t, "the oldest message has waited", func() bool { return w.Stats().OldestAge > age })
}

func expectGivenUp(t *testing.T, err error, first int64, inDoubt, unsent int) {
	t.Helper()
	failure, ok := errors.AsType[*client.DeliveryError](err)
	if !ok || !errors.Is(err, client.ErrDeliveryTimeout) ||
		failure.First != first || len(failure.InDoubt) != inDoubt || len(failure.Unsent) != unsent {
		t.Fatalf("got %v; want a timeout from message %d, with %d in doubt and %d unsent", err, first, inDoubt, unsent)
	}
}

func TestADisconnectedPublisherBuffersThenBlocksAndDoesNotTimeOut(t *testing.T) {
	t.Parallel()
	simulateProxiedQueue(t, func(t *testing.T, proxy *faultProxy, c *client.Client) {
		r := subscribe(t, c, client.SubscriberConfig{}).start(t)
		const size, fits = 1000, 10
		w := newWriterWith(t, c, client.PublisherConfig{
			Queue: queue, BufferBytes: fits * size, SendTimeout: shortTimeout, ConfirmTimeout: shortTimeout,
		}, 1, "k", size)
		w.send(t, 1)
		proxy.disconnect(t, w)

		must(t, w.publish(t.Context(), fits))
		ctx, cancel := context.WithTimeout(t.Context(), 2*shortTimeout)
		defer cancel()
		if err := w.publish(ctx, 1); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("publishing into a full buffer returned %v, want it to block", err)
		}
		if s := w.Stats(); s.BufferedMessages != fits || s.BufferedBytes < fits*size || s.InFlightMessages != 0 || s.OldestAge < 2*shortTimeout {
			t.Errorf("with a full buffer: %+v", s)
		}

		// Both timeouts are long past, if they ran. The batch gets its full time on the new connection.
		proxy.refusing.Store(false)
		testkit.Eventually(t, "it has reconnected", func() bool { return w.Stats().Exchange != 0 })
		attempts := proxy.attempts.Load()
		w.send(t, 3*fits)
		r.expectAll(t, w)
		if more := proxy.attempts.Load() - attempts; more != 0 {
			t.Errorf("it reconnected %d more times", more)
		}
	})
}

func TestTheConfirmTimeoutRunsFromTheWrite(t *testing.T) {
	t.Parallel()
	simulateProxiedQueue(t, func(t *testing.T, proxy *faultProxy, c *client.Client) {
		r := subscribe(t, c, client.SubscriberConfig{}).start(t)
		w := newWriterWith(t, c, client.PublisherConfig{Queue: queue, ConfirmTimeout: shortTimeout}, 1, "k", 32)
		w.send(t, 1)
		time.Sleep(2 * shortTimeout)

		attempts, written := proxy.attempts.Load(), time.Now()
		proxy.publisher.Load().muted.Store(true)
		testkit.Eventually(t, "it reconnects, though the socket takes all that it writes", func() bool {
			must(t, w.publish(t.Context(), 1))
			return proxy.attempts.Load() > attempts
		})
		if waited := time.Since(written); waited < shortTimeout {
			t.Errorf("it waited only %v for a confirm", waited)
		}
		w.send(t, 1)
		r.expectAll(t, w)
	})
}

func TestTheSendTimeoutEndsAConnectionThatTakesNothing(t *testing.T) {
	t.Parallel()
	simulateProxiedQueue(t, func(t *testing.T, proxy *faultProxy, c *client.Client) {
		r := subscribe(t, c, client.SubscriberConfig{}).start(t)
		config := client.PublisherConfig{Queue: queue, SendTimeout: shortTimeout, ConfirmTimeout: time.Hour}
		w := newWriterWith(t, c, config, 1, "k", 15<<20) // more than the network buffers
		proxy.publisher.Load().stalled.Store(true)
		w.send(t, 1)
		r.expectAll(t, w)
	})
}

func TestACutConnectionNeitherLosesNorRepeats(t *testing.T) {
	t.Parallel()
	for name, compress := range map[string]bool{"raw": false, "compressed": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			simulateProxiedQueue(t, func(t *testing.T, proxy *faultProxy, c *client.Client) {
				r := subscribe(t, c, client.SubscriberConfig{}).start(t)
				w := newWriterWith(t, c, client.PublisherConfig{Queue: queue, Compress: compress}, 1, "k", 500)
				for round := range 10 {
					w.send(t, 1)
					link := proxy.publisher.Load()
					link.muted.Store(true)
					must(t, w.publish(t.Context(), 1000))
					if round%2 == 0 { // the Exchange has them all, and the publisher does not know
						r.awaitLast(t, w)
					}
					link.cut()
				}
				w.send(t, 1)
				r.expectAll(t, w)
			})
		})
	}
}

func TestMessagesInDoubtAreToldFromUnsentOnes(t *testing.T) {
	t.Parallel()
	simulateProxiedQueue(t, func(t *testing.T, proxy *faultProxy, c *client.Client) {
		r := subscribe(t, c, client.SubscriberConfig{}).start(t)
		w := newWriterWith(t, c, client.PublisherConfig{Queue: queue, DeliveryTimeout: 3 * time.Second}, 1, "k", 32)
		w.send(t, 2)
		proxy.publisher.Load().muted.Store(true)
		must(t, w.publish(t.Context(), 3))
		r.awaitLast(t, w)
		if s := w.Stats(); s.InFlightMessages != 3 || s.InFlightBytes < 3*32 || s.BufferedMessages != 0 || s.BufferedBytes != 0 {
			t.Errorf("with 3 unconfirmed: %+v", s)
		}
		proxy.disconnect(t, w)
		must(t, w.publish(t.Context(), 4))
		expectGivenUp(t, w.Flush(t.Context()), 3, 3, 4)

		proxy.refusing.Store(false)
		w.send(t, 1)
		if got := r.awaitLast(t, w); got.Received != 6 {
			t.Errorf("got %+v, want all but the 4 unsent", got)
		}
	})
}

func TestANewMessageDoesNotExpireWithAnOldOne(t *testing.T) {
	t.Parallel()
	const timeout = 3 * time.Second
	simulateProxiedQueue(t, func(t *testing.T, proxy *faultProxy, c *client.Client) {
		w := newWriterWith(t, c, client.PublisherConfig{Queue: queue, DeliveryTimeout: timeout}, 1, "k", 32)
		proxy.disconnect(t, w)
		must(t, w.publish(t.Context(), 1))
		w.awaitAge(t, timeout/2)
		must(t, w.publish(t.Context(), 1))
		testkit.Eventually(t, "a message is given up", func() bool { return w.Stats().BufferedMessages < 2 })
		expectGivenUp(t, w.publish(t.Context(), 1), 1, 0, 1)
		expectGivenUp(t, w.Close(), 1, 0, 2)
	})
}

func TestAPacedPublisherOutlastsItsDeliveryTimeout(t *testing.T) {
	t.Parallel()
	const timeout = 2 * time.Second
	simulateQueue(t, smallBuffers(settings.Defaults().SlowSubscriber), func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		pacing, release := context.WithCancel(t.Context())
		defer release()
		r := subscribe(t, c, client.SubscriberConfig{}).start(t, func() {
			select {
			case <-time.After(20 * time.Millisecond):
			case <-pacing.Done():
			}
		})
		config := client.PublisherConfig{Queue: queue, BufferBytes: 64 << 20, DeliveryTimeout: timeout}
		w := newWriterWith(t, c, config, 1, "k", 1000)
		must(t, w.publish(t.Context(), 50_000))
		w.awaitAge(t, 2*timeout)
		release()
		must(t, w.Flush(t.Context()))
		r.expectAll(t, w)
	})
}

func TestCompressedMessagesArriveWhole(t *testing.T) {
	t.Parallel()
	_, c := withQueue(t, testkit.Options{})
	described, err := c.Queue(t.Context(), queue)
	must(t, err)
	sub := subscribe(t, c, client.SubscriberConfig{}).sub
	plain, err := wire.Dialer{}.Dial(t.Context(), described.Exchanges[0].Back, zmtp.Sub)
	must(t, err)
	defer plain.Close()
	plain.SetReadDeadline(time.Now().Add(time.Minute))
	must(t, plain.Send([]byte("\x01k")))
	pub, err := c.PublisherWith(t.Context(), client.PublisherConfig{Queue: queue, Compress: true})
	must(t, err)

	// Nothing acknowledges a plain subscription, so probe until it is in effect.
	probed := make(chan error, 1)
	go func() { _, err := plain.Receive(1 << 20); probed <- err }()
	testkit.Eventually(t, "a probe arrives", func() bool {
		must(t, pub.Publish(t.Context(), []byte("k"), nil))
		return len(probed) > 0
	})
	must(t, <-probed)

	noise := make([]byte, 200_000)
	_, err = rand.NewChaCha8([32]byte{}).Read(noise)
	must(t, err)
	payloads := [][]byte{[]byte("small"), bytes.Repeat([]byte("abc"), 5000), noise, bytes.Repeat(noise[:1024], 4096)}
	for _, payload := range payloads {
		must(t, pub.Publish(t.Context(), []byte("k"), payload))
	}
	must(t, pub.Flush(t.Context()))
	if ratio := pub.Stats().CompressionRatio; ratio < 10 {
		t.Errorf("the compression ratio is %v, want over 10", ratio)
	}

	due := payloads
	for m, err := range sub.Messages(t.Context()) {
		must(t, err)
		due = expectNextPayload(t, due, m.Payload)
		if len(due) == 0 {
			break
		}
	}
	for due = payloads; len(due) > 0; {
		frames, err := plain.Receive(8 << 20)
		must(t, err)
		due = expectNextPayload(t, due, frames[2])
	}
}

// expectNextPayload returns what is still due. It passes over probes, which are empty.
func expectNextPayload(t *testing.T, due [][]byte, got []byte) [][]byte {
	t.Helper()
	if len(got) == 0 {
		return due
	}
	if !bytes.Equal(got, due[0]) {
		t.Fatalf("got %d bytes that differ from the %d sent", len(got), len(due[0]))
	}
	return due[1:]
}

func TestAStuckHeartbeatHoldsUpNoTimeout(t *testing.T) {
	t.Parallel()
	simulateProxiedQueue(t, func(t *testing.T, proxy *faultProxy, c *client.Client) {
		beats := make(chan client.PublisherStats, 1)
		w := newWriterWith(t, c, client.PublisherConfig{Queue: queue, DeliveryTimeout: 3 * time.Second,
			Heartbeat: func(s client.PublisherStats) {
				select {
				case beats <- s:
					<-t.Context().Done()
				case <-t.Context().Done():
				}
			}}, 1, "k", 100)
		testkit.Eventually(t, "the heartbeat is called", func() bool {
			w.send(t, 1)
			return len(beats) > 0
		})
		if s := <-beats; s.MessagesPerSecond <= 0 || s.BytesPerSecond < 100*s.MessagesPerSecond || s.ConfirmLatency <= 0 ||
			s.LastBatchMessages != 1 || s.CompressionRatio != 1 || s.PerExchange[s.Exchange] != s.Flow || s.Moves != 0 {
			t.Errorf("the heartbeat got %+v", s)
		}
		proxy.disconnect(t, w)
		must(t, w.publish(t.Context(), 1))
		expectGivenUp(t, w.Flush(t.Context()), w.sent.Load(), 0, 1)
	})
}

func TestANewRunOfTheExchangeCountsAsAMove(t *testing.T) {
	t.Parallel()
	simulateQueue(t, testkit.Options{}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		w := newWriter(t, c, 1, "k", 32)
		w.send(t, 1)
		began := time.Now()
		must(t, c.StopQueue(t.Context(), queue))
		must(t, c.StartQueue(t.Context(), queue))
		testkit.Eventually(t, "it has moved", func() bool { return w.Stats().Moves > 0 })
		if s := w.Stats(); s.Moves != 1 || s.LastMovePause <= 0 || s.LastMovePause > time.Since(began) {
			t.Errorf("after one move: %+v", s)
		}
	})
}
