package client_test

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/ident"
	"github.com/roq-go/roq/internal/protocol/keyspace"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/testkit/memnet"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// keyAt returns a key whose home is the given Exchange, if isHome, and else one whose home is another.
func keyAt(keys *client.KeyMap, exchange int, isHome bool) []byte {
	for n := 0; ; n++ {
		if key := fmt.Append(nil, "k", n); (keyspace.HomeOf(*keys, keyspace.HashOf(key, 0).Point()) == exchange) == isHome {
			return key
		}
	}
}

// keyWriter publishes rounds of messages in the background, one for each of its keys. A payload is its round's number.
type keyWriter struct {
	*client.Publisher
	keys, rounds int
	// receipts has those of every second round, by key and payload.
	receipts map[string]client.Receipt
	halt     func()
}

func startKeyWriter(t *testing.T, c *client.Client, name string, keys int, pause time.Duration) *keyWriter {
	t.Helper()
	p, err := c.Publisher(t.Context(), queue)
	must(t, err)
	halted, halt := context.WithCancel(t.Context())
	var running sync.WaitGroup
	w := &keyWriter{Publisher: p, keys: keys, receipts: map[string]client.Receipt{}, halt: func() { halt(); running.Wait() }}
	t.Cleanup(w.halt)
	running.Go(func() {
		for ; halted.Err() == nil; w.rounds++ {
			for key := range keys {
				m := client.Outgoing{Key: fmt.Append(nil, name, key), Payload: fmt.Append(nil, w.rounds)}
				var err error
				if w.rounds%2 == 0 {
					w.receipts[fmt.Sprintf("%s %s", m.Key, m.Payload)], err = p.PublishAsync(t.Context(), m)
				} else {
					err = p.PublishWith(t.Context(), m)
				}
				if err != nil {
					t.Errorf("%s: %v", name, err)
					return
				}
			}
			time.Sleep(pause)
		}
	})
	return w
}

// expectKeysInOrder closes the writers, and reads all that they have published: once, in order, and where its receipt says.
func expectKeysInOrder(t *testing.T, c *client.Client, writers ...*keyWriter) {
	t.Helper()
	left := 0
	for _, w := range writers {
		w.halt()
		must(t, w.Close())
		left += w.keys * w.rounds
	}
	next := map[string]int{}
	for m, err := range from(t, c, client.FromStart).Messages(t.Context()) {
		must(t, err)
		if string(m.Payload) != strconv.Itoa(next[string(m.Key)]) {
			t.Fatalf("%s has %s at %d:%d, and expected %d", m.Key, m.Payload, m.Exchange, m.Offset, next[string(m.Key)])
		}
		next[string(m.Key)]++
		for _, w := range writers {
			r, ok := w.receipts[fmt.Sprintf("%s %s", m.Key, m.Payload)]
			if ok && r.Place() != (client.Place{Exchange: m.Exchange, Offset: m.Offset, Time: m.Time}) {
				t.Fatalf("%s %s is at %d:%d, and its receipt says %+v", m.Key, m.Payload, m.Exchange, m.Offset, r.Place())
			}
		}
		left--
		if left == 0 {
			return
		}
	}
}

func TestEachKeyKeepsItsOrderThroughSplitsAndMerges(t *testing.T) {
	t.Parallel()
	simulateKeyedQueue(t, testkit.Options{Hosts: 3}, client.Storage{}, client.Keyed{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		delayClients(cluster)
		w := startKeyWriter(t, c, "a", 20, 2*time.Millisecond)
		second := split(t, c)
		split(t, c)
		merge(t, c, 1)
		merge(t, c, second)
		split(t, c)
		testkit.Eventually(t, "the publisher has seen five moves", func() bool { return w.Stats().Moves == 5 })
		expectKeysInOrder(t, c, w)
	})
}

func TestKeysKeepTheirOrderWhenLeadersDieDuringMoves(t *testing.T) {
	t.Parallel()
	simulateKeyedQueue(t, testkit.Options{Hosts: 3, GCMs: 3}, client.Storage{}, client.Keyed{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		awaitReplicas(t, c, 3)
		second := split(t, c)
		for _, n := range cluster.Hosts() {
			cluster.Network().SetLink(cluster.ClientAddr(), n.Machine().Addr, memnet.Link{Delay: 20 * time.Millisecond})
		}
		w := startKeyWriter(t, c, "a", 10, 30*time.Millisecond)
		for i, move := range []func(){func() { split(t, c) }, func() { merge(t, c, second) }} {
			victim := cluster.Node(i)
			restarted := inBackground(func() error {
				time.Sleep(50 * time.Millisecond)
				victim.Kill()
				victim.Start()
				return nil
			})
			move()
			must(t, receive(t, restarted))
		}
		expectKeysInOrder(t, c, w)
	})
}

func TestAnIDNeedsAKeyedQueue(t *testing.T) {
	t.Parallel()
	onBothKinds(t, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		p, err := c.Publisher(t.Context(), queue)
		must(t, err)
		err = p.PublishWith(t.Context(), client.Outgoing{ID: "1"})
		expectIs(t, err, client.ErrNotKeyed)
		expectError(t, err, "--keyed")
		must(t, p.Close())
	})
}

func TestAPublisherThatCannotRouteIsRefusedForGood(t *testing.T) {
	simulateTwoHomes(t, client.Storage{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client, _, _ []byte) {
		q := describe(t, c)
		conn, err := wire.Dialer{Socket: cluster.Dial}.Dial(t.Context(), address.OfHost(q.Host), zmtp.Dealer)
		must(t, err)
		defer conn.Close()
		var welcome wire.Welcome
		must(t, wire.Send(conn, wire.Hello{Service: wire.Publish, Queue: q.ID, Epoch: q.Exchanges[0].Epoch, Client: ident.New(), Next: 1}))
		must(t, wire.Receive(conn, wire.MaxDocument, &welcome))
		if welcome.Reason != client.ReasonInvalid || !strings.Contains(welcome.Comment, "cannot route by key") { // Level 1 ends at that reason.
			t.Errorf("got %+v", welcome)
		}
	})
}
