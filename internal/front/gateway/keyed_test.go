package gateway_test

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/protocol/keyspace"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/testkit/memnet"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

func (r rig) keyed(name string) {
	r.t.Helper()
	r.must(r.Client().CreateQueue(r.t.Context(),
		client.QueueConfig{Name: name, Host: r.Node(0).Name(), Storage: &client.Storage{Replicas: 1}, Keyed: &client.Keyed{}}))
}

// homes returns the queue's map if its keys are at rest on n Exchanges, and otherwise nil.
func (r rig) homes(name string, n int) *client.KeyMap {
	r.t.Helper()
	q, err := r.Client().Queue(r.t.Context(), name)
	r.must(err)
	if len(q.Keys.Homes) != n || q.Keys.Move != nil {
		return nil
	}
	return q.Keys
}

func TestTwoGatewaysKeepEachKeysOrderAcrossASplit(t *testing.T) {
	t.Parallel()
	cluster := testkit.Start(t, testkit.Options{Hosts: 2})
	r := rig{Cluster: cluster, t: t, node: cluster.Node(0)}
	r.keyed("q")
	dealers := []socket{r.dial(zmtp.Dealer), rig{Cluster: cluster, t: t, node: cluster.Node(1)}.dial(zmtp.Dealer)}
	const keys = 16
	rounds := 0
	publishRound := func() {
		d := dealers[rounds%2]
		for key := range keys {
			d.send("PUB", strconv.Itoa(key), fmt.Sprint("q/", key), strconv.Itoa(rounds))
		}
		for key := range keys {
			d.expect("OK", strconv.Itoa(key))
		}
		rounds++
	}
	publishRound()
	publishRound()
	added := make(chan error, 1)
	go func() { added <- r.Client().AddExchange(t.Context(), "q", "") }()
	for deadline := time.Now().Add(time.Minute); r.homes("q", 2) == nil && time.Now().Before(deadline); {
		publishRound()
	}
	r.must(<-added)
	publishRound()
	publishRound()

	sub, err := r.Client().SubscribeWith(t.Context(), client.SubscriberConfig{Queue: "q", From: client.FromStart})
	r.must(err)
	next, exchanges, left := map[string]int{}, map[int]bool{}, keys*rounds
	for m, err := range sub.Messages(t.Context()) {
		r.must(err)
		if string(m.Payload) != strconv.Itoa(next[string(m.Key)]) {
			t.Fatalf("key %s has %s, and expected %d", m.Key, m.Payload, next[string(m.Key)])
		}
		next[string(m.Key)]++
		exchanges[m.Exchange] = true
		left--
		if left == 0 {
			break
		}
	}
	if len(exchanges) != 2 {
		t.Errorf("the messages came from the Exchanges %v", exchanges)
	}
}

func TestPubsAreAnsweredInOrderWhenTheirConfirmsAreNot(t *testing.T) {
	simulate(t, 3, func(t *testing.T, r rig) {
		r.keyed("q")
		r.must(r.Client().AddExchange(t.Context(), "q", r.Node(1).Name()))
		testkit.Eventually(t, "the keys are split", func() bool { return r.homes("q", 2) != nil })
		keys, topics := r.homes("q", 2), map[int]string{}
		for n := 0; len(topics) < 2; n++ {
			topics[keyspace.HomeOf(*keys, keyspace.HashOf(fmt.Append(nil, n), 0).Point())] = fmt.Sprint("q/", n)
		}
		r.publish(topics[1], topics[2])
		setLink := func(link memnet.Link) { r.Network().SetLink(r.node.Machine().Addr, r.Node(1).Machine().Addr, link) }
		setLink(memnet.Link{Cut: true})
		d := r.dial(zmtp.Dealer)
		for n := range 6 {
			d.send("PUB", strconv.Itoa(n), topics[1+n%2], "x")
		}
		d.expect("OK", "0")
		r.publish(topics[1]) // Another socket shares the publisher, and does not wait.
		setLink(memnet.Link{})
		for n := 1; n < 6; n++ {
			d.expect("OK", strconv.Itoa(n))
		}
	})
}
