package client_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/testkit/memnet"
)

// counters counts each of its keys up from 1, and is how far each is confirmed.
type counters [24]atomic.Int64

func counterKey(key int) []byte { return fmt.Append(nil, "c", key) }

// count raises one key after another until stop is called. Two publishers take turns, so only the queue keeps the order.
func (c *counters) count(t *testing.T, via *client.Client, each func(key int, n int64)) (stop func()) {
	t.Helper()
	var publishers [2]*client.Publisher
	for i := range publishers {
		var err error
		publishers[i], err = via.Publisher(t.Context(), queue)
		must(t, err)
	}
	var stopped atomic.Bool
	var counting sync.WaitGroup
	counting.Go(func() {
		for step := 0; !stopped.Load(); step++ {
			key := step % len(c)
			n := c[key].Load() + 1
			p := publishers[n%2]
			if err := errors.Join(p.Publish(t.Context(), counterKey(key), fmt.Append(nil, n)), p.Flush(t.Context())); err != nil {
				t.Error(err)
				return
			}
			c[key].Store(n)
			each(key, n)
			time.Sleep(10 * time.Millisecond)
		}
	})
	return sync.OnceFunc(func() {
		stopped.Store(true)
		counting.Wait()
		must(t, errors.Join(publishers[0].Close(), publishers[1].Close()))
	})
}

// counterReader checks that each key goes up by one from wherever it begins.
type counterReader struct {
	name string
	// latestFirst bounds each key's first number.
	latestFirst [len(counters{})]int64
	last        counters
}

// read goes on until ctx ends. It opens its subscriber again now and then, from its name or its position.
func (r *counterReader) read(ctx context.Context, c *client.Client, config client.SubscriberConfig, opened func()) error {
	config.Queue, config.Prefixes = queue, []string{"c"}
	for ctx.Err() == nil {
		sub, err := c.SubscribeWith(context.WithoutCancel(ctx), config)
		if err != nil {
			return err
		}
		opened()
		reading, cancel := context.WithTimeout(ctx, 3*time.Second)
		err = sub.Handle(reading, func(m client.Message, gap *client.Gap) error {
			if gap != nil {
				return gap
			}
			key, _ := strconv.Atoi(string(m.Key[1:]))
			n, _ := strconv.ParseInt(string(m.Payload), 10, 64)
			if last := r.last[key].Swap(n); last == 0 && n > r.latestFirst[key] || last != 0 && n != last+1 {
				return fmt.Errorf("%s went from %d to %d at %d:%d, and had to begin by %d", m.Key, last, n, m.Exchange, m.Offset, r.latestFirst[key])
			}
			return nil
		})
		cancel()
		config.From = sub.Position()
		if err := errors.Join(err, sub.Close()); err != nil {
			return err
		}
	}
	return nil
}

// reshuffle moves keys back and forth, and calls during while each move is under way.
func reshuffle(t *testing.T, c *client.Client, moves int, during func(move int)) {
	t.Helper()
	random := rand.New(rand.NewPCG(1, 2))
	for move := range moves {
		homes := describe(t, c).Keys.Homes
		var alongside sync.WaitGroup
		alongside.Go(func() { during(move) })
		if len(homes) == 1 || len(homes) == 2 && random.IntN(2) == 0 {
			split(t, c)
		} else {
			merge(t, c, homes[random.IntN(len(homes))].Exchange)
		}
		alongside.Wait()
		time.Sleep(300 * time.Millisecond)
	}
}

func TestEveryKindOfSubscriberKeepsEachKeysOrderOverManyMoves(t *testing.T) {
	t.Parallel()
	simulateLastValues(t, threeGCMs, client.Storage{MaxAgeMillis: 8000}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		slowLinks(cluster)
		var confirmed counters
		var isResting atomic.Bool
		stopCounting := confirmed.count(t, c, func(key int, n int64) {
			if m, err := c.Last(t.Context(), queue, counterKey(key)); err != nil || string(m.Payload) != fmt.Sprint(n) {
				t.Errorf("key %d is confirmed at %d, and its value is %s, %v", key, n, m.Payload, err)
			}
			if isResting.Load() {
				time.Sleep(500 * time.Millisecond)
			}
		})
		defer stopCounting()
		ctx, stopReading := context.WithCancel(t.Context())
		var readers []*counterReader
		var reading sync.WaitGroup
		defer reading.Wait()
		defer stopReading()
		moves := 6
		if os.Getenv("ROQ_TEST_LONG") != "" {
			moves = 24
		}
		reshuffle(t, c, moves, func(move int) {
			config := []client.SubscriberConfig{
				{}, {From: client.FromLast}, {From: client.FromTime(time.Now().Add(-time.Second))},
				{Name: fmt.Sprint("now", move)}, {Name: fmt.Sprint("last", move), From: client.FromLast}, {From: client.Since(time.Now())},
			}[move%6]
			r := &counterReader{name: fmt.Sprintf("reader %d (%+v)", move, config.From)}
			readers = append(readers, r)
			opened := sync.OnceFunc(func() {
				for key := range confirmed {
					r.latestFirst[key] = confirmed[key].Load() + 2 // One may be stored, and not confirmed yet.
				}
			})
			reading.Go(func() {
				if err := r.read(ctx, c, config, opened); err != nil {
					t.Errorf("%s: %v", r.name, err)
				}
			})
			if move%6 == 4 {
				time.Sleep(20 * time.Millisecond) // The move has begun.
				cluster.Node(1).Stop()
				cluster.Node(1).Start()
			}
		})
		for _, home := range describe(t, c).Keys.Homes[1:] {
			merge(t, c, home.Exchange)
		}
		isResting.Store(true)
		testkit.Eventually(t, "the sealed Exchanges have ended", func() bool {
			time.Sleep(time.Second)
			return len(describe(t, c).Exchanges) == 1
		})
		stopCounting()
		for _, r := range readers {
			for key := range confirmed {
				testkit.Eventually(t, r.name+" has all", func() bool { return t.Failed() || r.last[key].Load() == confirmed[key].Load() })
			}
		}
	})
}

func TestAStartAtATimeLeavesNoHoleWhenClocksDiffer(t *testing.T) {
	t.Parallel()
	simulateKeyedQueue(t, testkit.Options{Hosts: 2}, client.Storage{Replicas: 1}, client.Keyed{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		const keys = 20
		cluster.Node(1).Machine().StepClock(-time.Minute)
		began := time.Now()
		put(t, c, valuesOf("k", keys, "1")...)
		must(t, c.AddExchange(t.Context(), queue, cluster.Node(1).Name()))
		awaitHomes(t, c, 2)
		put(t, c, valuesOf("k", keys, "2")...) // The new home dates these before the start.
		time.Sleep(2 * time.Minute)
		put(t, c, valuesOf("k", keys, "3")...)
		for _, name := range []string{"", "named"} {
			sub, err := c.SubscribeWith(t.Context(), client.SubscriberConfig{Queue: queue, Name: name, From: client.FromTime(began), UntilEnd: true})
			must(t, err)
			got := map[string]string{}
			for m, err := range sub.Messages(t.Context()) {
				must(t, err)
				got[string(m.Key)] += string(m.Payload)
			}
			must(t, sub.Close())
			for _, m := range valuesOf("k", keys, "") {
				if got[string(m.Key)] != "123" {
					t.Fatalf("under the name %q, %s had %q", name, m.Key, got[string(m.Key)])
				}
			}
		}
	})
}

func TestASubscriberGoesOnInTheMiddleOfTheLastValues(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"", "named"} {
		simulateLastValues(t, threeGCMs, client.Storage{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
			const keys = 600
			padding := strings.Repeat(" ", 500) // The values take several frames and pages.
			put(t, c, valuesOf("k", keys, "0")...)
			put(t, c, append(valuesOf("k", keys, "1"+padding), valuesOf("other", 50, "1")...)...)
			config := client.SubscriberConfig{Queue: queue, Name: name, Prefixes: []string{"k"}, From: client.FromLast, UntilEnd: true}
			got := map[string]string{}
			read := func(limit int) {
				sub, err := c.SubscribeWith(t.Context(), config)
				must(t, err)
				for m, err := range sub.Messages(t.Context()) {
					must(t, err)
					got[string(m.Key)] += string(m.Payload[:1])
					limit--
					if limit == 0 {
						break
					}
				}
				var position client.Position
				must(t, position.UnmarshalText([]byte(sub.Position().String())))
				if name == "" {
					config.From = position
				}
				must(t, sub.Close())
			}
			read(1)
			if all, err := c.Subscribers(t.Context(), queue); name != "" && (err != nil || all[0].Lag != keys+50) {
				t.Errorf("amid the values, the name has %+v: %v", all, err)
			}
			read(150)
			second := split(t, c)
			put(t, c, valuesOf("k", 100, "2")...)
			read(150)
			merge(t, c, 3-second)
			restartAll(cluster)
			put(t, c, valuesOf("k", 50, "3")...)
			read(100)
			read(-1)
			for n := range keys {
				want := "123"[:1+min(99/max(n, 1), 1)+min(49/max(n, 1), 1)]
				if history := got[fmt.Sprint("k", n)]; history != want && (history != want[1:] || history == "") {
					t.Fatalf("under the name %q, k%d had %q", name, n, history)
				}
			}
			if len(got) != keys {
				t.Errorf("got %d keys", len(got))
			}
		})
	}
}

func TestAForgetIsOrderedWithPublishesWhileKeysMove(t *testing.T) {
	t.Parallel()
	simulateLastValues(t, threeGCMs, client.Storage{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		const keys = 400
		put(t, c, valuesOf("k", keys, "v")...)
		want := allValues(t, c)
		slowLinks(cluster)
		next := 0
		reshuffle(t, c, 4, func(int) {
			for range 20 {
				key := fmt.Sprint("k", next)
				next++
				if err := c.Forget(t.Context(), queue, []byte(key)); err != nil {
					t.Error(err)
				}
				if _, err := c.Last(t.Context(), queue, []byte(key)); !errors.Is(err, client.ErrNoMessage) {
					t.Errorf("after a forget of %s: %v", key, err)
				}
				delete(want, key)
			}
		})
		expectValues(t, c, "after the moves", want)
	})
}

// slowLinks makes a move take long enough for requests to come between its rounds.
func slowLinks(cluster *testkit.Cluster) {
	for _, a := range cluster.Hosts() {
		for _, b := range cluster.Hosts() {
			if a != b {
				cluster.Network().SetLink(a.Machine().Addr, b.Machine().Addr, memnet.Link{Delay: 3 * time.Millisecond})
			}
		}
	}
}
