package client_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/testkit/memnet"
)

// keyTraffic publishes to some keys twice a second. Each payload is the number of its key's earlier messages, padded.
type keyTraffic struct {
	mu sync.Mutex
	// rates are bytes a second, by key.
	rates map[string]int
	sent  map[string]int
	stop  func()
}

func startKeyTraffic(t *testing.T, c *client.Client, rates map[string]int) *keyTraffic {
	t.Helper()
	p, err := c.Publisher(t.Context(), queue)
	must(t, err)
	k := &keyTraffic{rates: rates, sent: map[string]int{}}
	ctx, cancel := context.WithCancel(t.Context())
	var publishing sync.WaitGroup
	publishing.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(time.Second / 2) {
			k.mu.Lock()
			rates := k.rates
			k.mu.Unlock()
			for key, rate := range rates {
				if err := p.Publish(context.WithoutCancel(ctx), []byte(key), fmt.Appendf(nil, "%-*d", rate/2, k.sent[key])); err != nil {
					t.Error(err)
					return
				}
				k.sent[key]++
			}
		}
		if err := p.Close(); err != nil {
			t.Error(err)
		}
	})
	k.stop = func() {
		cancel()
		publishing.Wait()
	}
	t.Cleanup(k.stop)
	return k
}

func (k *keyTraffic) set(rates map[string]int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.rates = rates
}

// expectAll ends the traffic, and replays it: each message once, and each key's in order.
func (k *keyTraffic) expectAll(t *testing.T, c *client.Client) {
	t.Helper()
	k.stop()
	left, next := 0, map[string]int{}
	for _, n := range k.sent {
		left += n
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for m, err := range from(t, c, client.FromStart).Messages(ctx) {
		must(t, err)
		if got := strings.TrimSpace(string(m.Payload)); got != strconv.Itoa(next[string(m.Key)]) {
			t.Fatalf("%s has %s, and expected %d", m.Key, got, next[string(m.Key)])
		}
		next[string(m.Key)]++
		left--
		if left == 0 {
			return
		}
	}
	t.Fatalf("%d messages are missing", left)
}

// skewedRates spreads about so many bytes a second over 60 keys, of which the first has 13 times as much as the last.
func skewedRates(total int) map[string]int {
	rates := map[string]int{}
	for i := range 60 {
		rates[fmt.Sprint("k", i)] = total * 100 / 266 / (i + 5)
	}
	return rates
}

func limitRate(t *testing.T, c *client.Client, bytesPerSecond int64) {
	t.Helper()
	must(t, c.SetRules(t.Context(), queue, client.Rules{Exchange: &client.ExchangeRule{BytesPerMinute: 60 * bytesPerSecond}, Max: 8, CooldownMillis: 3000}))
}

func expectEvents(t *testing.T, c *client.Client, kind client.EventKind, count int, part string) {
	t.Helper()
	texts := eventTexts(t, c, kind)
	if len(texts) != count || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(text, part) }) {
		t.Errorf("want %d events of the kind %s with %q, and got %q", count, kind, part, texts)
	}
}

func expectFailure(t *testing.T, err error, reason client.Reason, part string) {
	t.Helper()
	if bsonproto.ReasonOf(err) != reason || !strings.Contains(fmt.Sprint(err), part) {
		t.Fatalf("want a failure as %s with %q, and got %v", reason, part, err)
	}
}

func TestRulesGrowAKeyedQueueToFourExchangesAndBack(t *testing.T) {
	t.Parallel()
	simulateKeyedQueue(t, testkit.Options{Hosts: 2}, client.Storage{}, client.Keyed{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		expectFailure(t, c.SetRules(t.Context(), queue, client.Rules{Queue: &client.QueueRule{Producers: 4}}), client.ReasonInvalid, "is keyed")
		limitRate(t, c, 10_000)
		traffic := startKeyTraffic(t, c, skewedRates(31_000))
		awaitHomes(t, c, 4)
		time.Sleep(10 * time.Second)
		stats, err := c.Stats(t.Context(), queue)
		must(t, err)
		for _, x := range stats.Exchanges {
			if x.PerSecond.BytesIn > 10_000 || x.PerSecond.BytesIn < 5000 || stats.Publishers != 1 {
				t.Errorf("Exchange %d takes %d bytes a second, and the queue has %d publishers", x.ID, x.PerSecond.BytesIn, stats.Publishers)
			}
		}
		traffic.set(skewedRates(5000))
		awaitHomes(t, c, 1)
		expectEvents(t, c, client.EventSplit, 3, "limit 10 kB/s")
		expectEvents(t, c, client.EventMerge, 3, "fit on one")
		expectEvents(t, c, client.EventMove, 0, "")
		page, err := cluster.Node(0).Get(t.Context(), "/metrics")
		must(t, err)
		for _, series := range []string{
			`roq_key_moves_total{kind="split"} 3`, `roq_keys_moving{queue="q"} 0`, `roq_remembered_ids{queue="q"} 0`,
			fmt.Sprintf(`roq_key_space_share{exchange="%d",queue="q"} 1`, describe(t, c).Keys.Homes[0].Exchange),
		} {
			if !strings.Contains(page, series+"\n") {
				t.Errorf("the metrics lack %s", series)
			}
		}
		traffic.expectAll(t, c)
	})
}

func TestAHotKeyIsNamedOnceToThoseWhoMayReadIt(t *testing.T) {
	t.Parallel()
	simulateKeyedQueue(t, testkit.Options{Secure: true}, client.Storage{}, client.Keyed{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		limitRate(t, c, 10_000)
		rates := skewedRates(8000)
		rates["ann@example.com"] = 30_000
		traffic := startKeyTraffic(t, c, rates)
		time.Sleep(20 * time.Second)
		expectEvents(t, c, client.EventHotKey, 1, `the key "ann@example.com" has`)
		expectEvents(t, c, client.EventSplit, 1, "") // Its point is near the start of the key space, so few keys are on that side.
		expectEvents(t, c, client.EventMerge, 0, "")
		expectEvents(t, c, client.EventScaleBlocked, 0, "")

		observer := cluster.ClientAs(cluster.AddUser("observer", client.Rights{Observe: []string{"*"}}))
		expectEvents(t, observer, client.EventHotKey, 1, "the key (hidden) has")
		for reader, want := range map[*client.Client]string{observer: "", c: `"ann@example.com"`} {
			stats, err := reader.Stats(t.Context(), queue)
			must(t, err)
			if hot := stats.Exchanges[0].Keys.Hottest; hot == nil || hot.Key != want || hot.Share < 0.95 {
				t.Errorf("want the key %s alone, and got %+v", want, hot)
			}
		}
		if strings.Contains(cluster.Node(0).Log(), "ann@") {
			t.Error("the log has the key")
		}
		traffic.expectAll(t, c)
	})
}

func TestSeveralSplitsAndMergesAtOnceReturnWhenTheirKeysHaveMoved(t *testing.T) {
	t.Parallel()
	simulateKeyedQueue(t, testkit.Options{Hosts: 2}, client.Storage{}, client.Keyed{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		traffic := startKeyTraffic(t, c, skewedRates(5000))
		atOnce := func(homes int, command func(c *client.Client, i int) error) {
			t.Helper()
			var commands sync.WaitGroup
			for i := range 3 {
				other := connect(t, cluster)
				commands.Go(func() {
					if err := command(other, i); err != nil {
						t.Error(err)
					}
				})
			}
			commands.Wait()
			if q := describe(t, c); len(q.Keys.Homes) != homes || q.Keys.Move != nil || len(q.Exchanges) != 4 {
				t.Fatalf("want %d homes, and got %+v on %d Exchanges", homes, q.Keys, len(q.Exchanges))
			}
			time.Sleep(time.Second)
		}
		for range 2 {
			atOnce(4, func(c *client.Client, _ int) error { return c.AddExchange(t.Context(), queue, "") })
			homes := describe(t, c).Keys.Homes
			atOnce(1, func(c *client.Client, i int) error { return c.RemoveExchange(t.Context(), queue, homes[i].Exchange) })
			must(t, c.StopQueue(t.Context(), queue))
			must(t, c.StartQueue(t.Context(), queue))
		}
		traffic.expectAll(t, c)
	})
}

func TestAnEmptyKeyedQueueSplitsWhileItsSealedExchangesEnd(t *testing.T) {
	t.Parallel()
	simulateKeyedQueue(t, testkit.Options{}, client.Storage{}, client.Keyed{}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		for i := range 12 {
			merge(t, c, split(t, c))
			time.Sleep(time.Duration(i) * 50 * time.Millisecond)
		}
		awaitExchanges(t, c, 1)
	})
}

func TestAStuckMoveIsExplainedAndEndsWithItsCauseOrADiscard(t *testing.T) {
	t.Parallel()
	for name, discarded := range map[string]int{"healed": 0, "source discarded": 1, "target discarded": 2} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			options := testkit.Options{Hosts: 2, SeparateGCM: true}
			simulateKeyedQueue(t, options, client.Storage{}, client.Keyed{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
				cluster.Network().SetLink(cluster.Node(1).Machine().Addr, cluster.Node(0).Machine().Addr, memnet.Link{Cut: true})
				const isStuck = "50% of the keys from Exchange 1 to Exchange 2 is stuck: cannot reach the leader of Exchange 1"
				expectFailure(t, c.AddExchange(t.Context(), queue, cluster.Node(1).Name()), client.ReasonPending, isStuck)
				if q := describe(t, c); q.Health != client.HealthDegraded || !strings.Contains(q.Reason, isStuck) {
					t.Errorf("the queue is %s: %s", q.Health, q.Reason)
				}
				homes := 2
				if discarded != 0 {
					homes = 1
					must(t, c.DiscardExchange(t.Context(), queue, discarded))
				}
				cluster.Network().Heal()
				awaitHomes(t, c, homes)
				traffic := startKeyTraffic(t, c, skewedRates(5000))
				time.Sleep(time.Second)
				split(t, c)
				traffic.expectAll(t, c)
				if q := describe(t, c); q.Health != client.HealthOK {
					t.Errorf("the queue is %s: %s", q.Health, q.Reason)
				}
			})
		})
	}
}

func TestADrainEmptiesAHostOfAKeyedQueue(t *testing.T) {
	t.Parallel()
	for _, replicas := range []int{1, 3} {
		t.Run(fmt.Sprint(replicas, " replicas"), func(t *testing.T) {
			t.Parallel()
			options := testkit.Options{Hosts: replicas + 1, SeparateGCM: true}
			simulateKeyedQueue(t, options, client.Storage{Replicas: replicas}, client.Keyed{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
				traffic, drained := startKeyTraffic(t, c, skewedRates(5000)), cluster.Node(0)
				split(t, c)
				must(t, c.AddExchange(t.Context(), queue, drained.Name()))
				time.Sleep(time.Second)
				merge(t, c, 1)
				must(t, c.DrainHost(t.Context(), drained.Name()))
				split(t, c)
				awaitHost(t, c, drained.Name(), client.HostDrained)
				testkit.Eventually(t, "the host can be removed", func() bool { return c.RemoveHost(t.Context(), drained.Name()) == nil })
				drained.Kill()
				time.Sleep(time.Second)
				traffic.expectAll(t, c)
			})
		})
	}
}

func TestSealedExchangesDoNotPileUp(t *testing.T) {
	t.Parallel()
	moves := 20
	if os.Getenv("ROQ_TEST_LONG") != "" {
		moves = 1000
	}
	simulateKeyedQueue(t, testkit.Options{Hosts: 2}, client.Storage{}, client.Keyed{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		traffic, random := startKeyTraffic(t, c, skewedRates(5000)), rand.New(rand.NewPCG(1, 0))
		for range moves {
			time.Sleep(100 * time.Millisecond)
			if homes := describe(t, c).Keys.Homes; len(homes) > 1+random.IntN(3) {
				must(t, c.RemoveExchange(t.Context(), queue, homes[random.IntN(len(homes))].Exchange))
			} else {
				must(t, c.AddExchange(t.Context(), queue, []string{"", cluster.Node(1).Name()}[random.IntN(2)]))
			}
		}
		if q := describe(t, c); len(q.Exchanges) > 8 || q.Keys.Version <= int64(moves) { // Each host may need four.
			t.Errorf("%d Exchanges at version %d", len(q.Exchanges), q.Keys.Version)
		}
		traffic.expectAll(t, c)
	})
}
