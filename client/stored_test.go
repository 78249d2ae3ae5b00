package client_test

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/transport/address"
)

func TestUntilEndStopsAtWhatWasStored(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{}, client.Storage{}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		publishKeys(t, c, "a.1 b.1 a.2")
		must(t, c.AddExchange(t.Context(), queue, ""))
		must(t, c.RemoveExchange(t.Context(), queue, 1))
		publishKeys(t, c, "c.1 c.2")
		subscribers := map[string]*client.Subscriber{}
		for want, config := range map[string]client.SubscriberConfig{
			"":                    {},
			"a.1 a.2 b.1 c.1 c.2": {From: client.FromLatest(100)},
			"a.2 c.2":             {From: client.FromLatest(1)},
			"b.1":                 {From: client.FromStart, Prefixes: []string{"b"}},
			"a.1 a.2 b.1 c.1":     {From: client.FromStart, Prefixes: []string{"a"}, Patterns: []string{"*.1"}},
		} {
			config.UntilEnd = true
			subscribers[want] = subscribe(t, c, config).sub
		}
		publishKeys(t, c, "b.late")
		began := time.Now()
		for want, s := range subscribers {
			if got := strings.Join(slices.Sorted(strings.FieldsSeq(readKeys(t, s, 0))), " "); got != want {
				t.Errorf("read %q, want %q", got, want)
			}
		}
		if time.Since(began) > 5*time.Second {
			t.Error("a loop has not ended by itself")
		}
		expectKeys(t, subscribe(t, c, client.SubscriberConfig{From: subscribers["b.1"].Position()}).sub, "b.late")
	})
}

// The ends are measured one after the other, so a publisher that moves meanwhile has messages beyond the
// first end, and later ones before the second.
func TestUntilEndLeavesNoHoleInAPublishersOrder(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{}, client.Storage{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		w := newWriter(t, c, 1, "k", 100)
		w.send(t, 1)
		must(t, c.AddExchange(t.Context(), queue, ""))
		var move sync.Once
		slow := connect(t, cluster, func(config *client.Config) {
			config.OnConnection = func(e client.ConnectionEvent) {
				if e.Exchange == 1 && !e.Connected {
					move.Do(func() {
						w.send(t, 1)
						must(t, c.RemoveExchange(t.Context(), queue, 1))
						time.Sleep(time.Second)
						w.send(t, 1)
					})
				}
			}
		})
		s := subscribe(t, slow, client.SubscriberConfig{From: client.FromStart, UntilEnd: true}).sub
		if got := readKeys(t, s, 0); got != "k" {
			t.Errorf("read %q, want only the first message", got)
		}
	})
}

func TestAStoredMessageIsFoundOrItsAbsenceExplained(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{}, client.Storage{}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		publishKeys(t, c, "purged")
		_, err := c.PurgeQueue(t.Context(), queue, time.Time{})
		must(t, err)
		publishKeys(t, c, "a b c")
		p, err := c.Publisher(t.Context(), queue)
		must(t, err)
		place, err := p.PublishAndWait(t.Context(), client.Outgoing{Key: []byte("d"), Headers: client.Headers{"trace": "1"}, TTL: time.Second})
		must(t, err)
		m, err := c.StoredMessage(t.Context(), queue, 1, 5)
		if err != nil || m.Header("trace") != "1" || (client.Place{Exchange: m.Exchange, Offset: m.Offset, Time: m.Time}) != place {
			t.Errorf("got %+v and %v, want the message at %+v", m, err, place)
		}

		var keys string
		span, err := c.ReadStored(t.Context(), client.StoredRange{Queue: queue, Exchange: 1, Last: 3}, func(m client.Message) error {
			keys += string(m.Key)
			return nil
		})
		if err != nil || keys != "ab" || span != (client.StoredSpan{First: 2, Last: 5}) {
			t.Errorf("read %q of %+v: %v", keys, span, err)
		}

		time.Sleep(time.Second)
		for want, at := range map[string][2]int{"begin at 1": {1, 0}, "deleted": {1, 1}, "expired": {1, 5}, "not stored yet": {1, 6}, "no Exchange 2": {2, 1}} {
			if _, err := c.StoredMessage(t.Context(), queue, at[0], int64(at[1])); !errors.Is(err, client.ErrNoMessage) || !strings.Contains(err.Error(), want) {
				t.Errorf("%v: got %v, want ErrNoMessage with %q", at, err, want)
			}
		}
	})
}

func TestAWaitForALeaderEndsWithTheCauseOfItsLastWholeAttempt(t *testing.T) {
	t.Parallel()
	simulateJobs(t, func(t *testing.T, cluster *testkit.Cluster, _ *client.Client) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		errNoRoute, dials := errors.New("no route to the host"), 0
		c := connect(t, cluster, func(config *client.Config) {
			config.Dial = func(ctx context.Context, addr string) (net.Conn, error) {
				if addr != address.OfHost(cluster.Node(0).Name()) {
					return cluster.Dial(ctx, addr)
				}
				dials++
				if dials == 1 {
					return nil, errNoRoute
				}
				cancel()
				return nil, context.Canceled
			}
		})
		_, err := c.StoredMessage(ctx, queue, 1, 1)
		expectIs(t, err, context.Canceled)
		expectIs(t, err, errNoRoute)
	})
}
