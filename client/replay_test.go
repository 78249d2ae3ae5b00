package client_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

func replay(t *testing.T, c *client.Client) *reader {
	t.Helper()
	return subscribe(t, c, client.SubscriberConfig{From: client.FromStart}).start(t)
}

// publishNumbers sends the numbers from first to last, with the key "fizz" for multiples of 3.
func publishNumbers(t *testing.T, c *client.Client, first, last int) {
	t.Helper()
	p, err := c.Publisher(t.Context(), queue)
	must(t, err)
	for n := first; n <= last; n++ {
		key := "other"
		if n%3 == 0 {
			key = "fizz"
		}
		must(t, p.Publish(t.Context(), []byte(key), strconv.AppendInt(nil, int64(n), 10)))
	}
	must(t, p.Close())
}

// expectNext reads as many payloads or gaps as are wanted, and returns the position after them,
// once that has been through its text.
func expectNext(t *testing.T, s *client.Subscriber, want ...string) (after client.Position) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	var got []string
	if len(want) > 0 {
		for m, err := range s.Messages(ctx) {
			got = append(got, string(m.Payload))
			if err != nil {
				got[len(got)-1] = err.Error()
			}
			if len(got) == len(want) {
				break
			}
		}
	}
	if !slices.Equal(got, want) {
		t.Fatalf("got %q, want %q", got, want)
	}
	must(t, after.UnmarshalText([]byte(s.Position().String())))
	return after
}

func from(t *testing.T, c *client.Client, start client.Start, prefixes ...string) *client.Subscriber {
	t.Helper()
	return subscribe(t, c, client.SubscriberConfig{From: start, Prefixes: prefixes}).sub
}

func awaitStored(t *testing.T, c *client.Client, what string, holds func(client.ExchangeStats) bool) {
	t.Helper()
	testkit.Eventually(t, what, func() bool {
		stats, err := c.Stats(t.Context(), queue)
		return err == nil && len(stats.Exchanges) > 0 && holds(stats.Exchanges[0])
	})
}

func TestReplayBeginsWhereItIsAsked(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{}, client.Storage{}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		publishNumbers(t, c, 1, 10)
		time.Sleep(time.Millisecond) // Simulated time would otherwise stand still from the first message on.
		between, untouched := time.Now(), expectNext(t, from(t, c, nil))
		publishNumbers(t, c, 11, 20)

		expectNext(t, from(t, c, client.FromTime(between)), "11", "12")
		expectNext(t, from(t, c, untouched), "11", "12")
		var at client.Start = client.FromStart
		for n := 1; n <= 20; n++ {
			at = expectNext(t, from(t, c, at), strconv.Itoa(n))
		}
		filtered := expectNext(t, from(t, c, client.FromStart, "fizz"), "3", "6")
		rest := from(t, c, filtered, "fizz")
		expectNext(t, rest, "9", "12", "15", "18")
		testkit.Eventually(t, "the position has passed what was filtered out", func() bool {
			if rest.Buffered() {
				t.Fatal("Buffered promises a message, and there is none")
			}
			return rest.Position().String() == fmt.Sprint(at)
		})

		now, zero := from(t, c, nil), from(t, c, client.Position{})
		publishNumbers(t, c, 21, 21)
		expectNext(t, now, "21")
		expectNext(t, zero, "21")
	})
}

func TestAStartMustSuitTheQueue(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{}, client.Storage{}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		must(t, c.CreateQueue(t.Context(), client.QueueConfig{Name: "transient"}))
		must(t, c.CreateQueue(t.Context(), client.QueueConfig{Name: "other", Storage: &client.Storage{}}))
		position := from(t, c, nil).Position()
		for name, want := range map[string]string{"transient": "use a durable queue", "other": "another queue"} {
			if _, err := c.SubscribeWith(t.Context(), client.SubscriberConfig{Queue: name, From: position}); !strings.Contains(fmt.Sprint(err), want) {
				t.Errorf("%s: got %v, want %q", name, err, want)
			}
		}
	})
}

func TestReplayKeepsOrderAcrossMoves(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{}, client.Storage{}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		must(t, c.AddExchange(t.Context(), queue, ""))
		must(t, c.AddExchange(t.Context(), queue, ""))
		q := awaitExchanges(t, c, 3)
		live := subscribe(t, c, client.SubscriberConfig{}).start(t)
		writers := []*writer{smallBufferWriter(t, c, 0, "k"), smallBufferWriter(t, c, 1, "k"), smallBufferWriter(t, c, 2, "k")}
		startMoving(t, rand.New(rand.NewPCG(1, 2)), q.Exchanges, writers, 50)()
		finish(t, writers...)
		live.expectAll(t, writers...)
		replay(t, c).expectAll(t, writers...)

		// One subscriber after another reads a little, and hands on its position.
		var relay reader
		var at client.Start = client.FromStart
		for total := sentBy(writers); relay.outcome().Received < total && !t.Failed(); {
			s := from(t, c, at)
			until := min(total, relay.outcome().Received+total/25+1)
			must(t, s.Handle(t.Context(), func(m client.Message, gap *client.Gap) error {
				relay.note(m, gap)
				if relay.outcome().Received == until {
					return s.Close()
				}
				return nil
			}))
			at = s.Position()
		}
		relay.expectAll(t, writers...)
	})
}

func TestRetentionByAgeLeavesAGap(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{}, client.Storage{}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		publishNumbers(t, c, 1, 10)
		at := expectNext(t, from(t, c, client.FromStart), "1", "2", "3")
		awaitStored(t, c, "all is stored", func(x client.ExchangeStats) bool { return x.StoredMessages == 10 })
		must(t, c.SetStorage(t.Context(), queue, client.Storage{MaxAgeMillis: 1000}))
		awaitStored(t, c, "all has expired", func(x client.ExchangeStats) bool { return x.StoredMessages == 0 })
		must(t, c.SetStorage(t.Context(), queue, client.Storage{MaxAgeMillis: time.Hour.Milliseconds()}))
		publishNumbers(t, c, 11, 12)

		after := expectNext(t, from(t, c, at), (&client.Gap{Exchange: 1, Dropped: 7}).Error())
		expectNext(t, from(t, c, after), "11", "12")
		expectNext(t, from(t, c, at, "fizz"), (&client.Gap{Exchange: 1, Unknown: true}).Error(), "12")
		expectNext(t, from(t, c, client.FromStart), "11", "12")
	})
}

func TestRetentionBySizeLeavesAnExactGap(t *testing.T) {
	t.Parallel()
	const limit, count = 1 << 20, 5000
	simulateDurableQueue(t, testkit.Options{}, client.Storage{MaxBytes: limit}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		at := from(t, c, nil).Position()
		w := newWriter(t, c, 0, "k", 1000)
		w.send(t, count)
		awaitStored(t, c, "the oldest have gone", func(x client.ExchangeStats) bool {
			return x.Total.MessagesIn == count && x.StoredMessages > 0 && x.StoredMessages <= limit/1000
		})
		got := subscribe(t, c, client.SubscriberConfig{From: at}).start(t).awaitLast(t, w)
		if got.Received+got.Dropped != count || got.Dropped != got.Skipped || got.Received > limit/1000 || got.UnknownGaps+got.OutOfOrder > 0 {
			t.Errorf("of %d sent, got %+v", count, got)
		}
	})
}

func TestAFullQueueRefusesAndSaysWhat(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{}, client.Storage{MaxBytes: 1 << 20, WhenFull: client.RefuseNew}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		w := newWriter(t, c, 0, "k", 1000)
		var err error
		for err == nil && w.sent.Load() < 100_000 {
			err = w.publish(t.Context(), 1)
		}
		failure, ok := errors.AsType[*client.DeliveryError](w.Flush(t.Context()))
		if !ok || !errors.Is(err, client.ErrNoRoom) || !strings.Contains(failure.Error(), "limit") || len(failure.InDoubt) > 0 ||
			failure.First+int64(len(failure.Unsent)) != w.sent.Load()+1 {
			t.Fatalf("after %d messages, got %v and then %v", w.sent.Load(), err, failure)
		}
		// Sending the same again repeats nothing, so none of them was stored.
		w.sent.Store(failure.First - 1)
		must(t, c.SetStorage(t.Context(), queue, client.Storage{MaxBytes: 1 << 30}))
		w.send(t, 100)
		replay(t, c).expectAll(t, w)
	})
}

func TestADiscardedExchangeIsAGapInAPosition(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{}, client.Storage{}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		publishNumbers(t, c, 1, 3)
		at := expectNext(t, from(t, c, client.FromStart), "1")
		must(t, c.AddExchange(t.Context(), queue, ""))
		must(t, c.DiscardExchange(t.Context(), queue, 1))
		awaitExchanges(t, c, 1)
		at = expectNext(t, from(t, c, at), (&client.Gap{Unknown: true}).Error())
		publishNumbers(t, c, 4, 5)
		expectNext(t, from(t, c, at), "4", "5")
	})
}

func TestAnExchangeThatWentIsAGapOnlyForThoseWhoMissedSomething(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{}, client.Storage{}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		publishNumbers(t, c, 1, 2)
		behind, atTheEnd := expectNext(t, from(t, c, client.FromStart), "1"), expectNext(t, from(t, c, client.FromStart), "1", "2")
		must(t, c.AddExchange(t.Context(), queue, ""))
		must(t, c.RemoveExchange(t.Context(), queue, 1))
		must(t, c.SetStorage(t.Context(), queue, client.Storage{MaxAgeMillis: 1000}))
		awaitExchanges(t, c, 1)
		must(t, c.SetStorage(t.Context(), queue, client.Storage{MaxAgeMillis: 3_600_000}))
		publishNumbers(t, c, 3, 3)
		expectNext(t, from(t, c, atTheEnd), "3")

		var gaps int
		for m, err := range from(t, c, behind).Messages(t.Context()) {
			if gap, ok := errors.AsType[*client.Gap](err); ok && gap.Unknown {
				gaps++
				break
			} else if string(m.Payload) != "3" {
				t.Fatalf("got %q and %v", m.Payload, err)
			}
		}
		if gaps != 1 {
			t.Error("the reader that missed a message heard of no gap")
		}
	})
}

func TestASubscribersPendingBytesIncludeTheLogThatItHasNotReached(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{}, client.Storage{}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		r, w := subscribe(t, c, client.SubscriberConfig{}), newWriter(t, c, 0, "k", 100_000)
		w.send(t, 150)
		awaitStored(t, c, "most of 15 MB is pending", func(x client.ExchangeStats) bool {
			return x.PendingBytes > 10e6 && x.PendingBytes < 15.1e6 && x.SlowestSubscribers[0].PendingBytes == x.PendingBytes
		})
		r.start(t).expectAll(t, w)
		awaitStored(t, c, "nothing is pending", func(x client.ExchangeStats) bool { return x.PendingBytes == 0 })
	})
}
