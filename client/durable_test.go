package client_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/testkit"
)

// awaitReplicas waits until every Exchange has just n replicas, all voting, and none on those hosts.
func awaitReplicas(t *testing.T, c *client.Client, n int, notOn ...string) {
	t.Helper()
	testkit.Eventually(t, fmt.Sprintf("there are %d replicas, none on %v", n, notOn), func() bool {
		return !slices.ContainsFunc(describe(t, c).Exchanges, func(x client.Exchange) bool {
			return len(x.Replicas) != n || slices.ContainsFunc(x.Replicas, func(r client.Replica) bool {
				return r.State != client.ReplicaVoting || slices.Contains(notOn, r.Host)
			})
		})
	})
}

// underLoad publishes and reads while change runs. Then the reader and a replay must have it all.
func underLoad(t *testing.T, c *client.Client, change func(writers []*writer, awaitFlow func())) {
	t.Helper()
	r, writers := subscribe(t, c, client.SubscriberConfig{}).start(t), steadyWriters(t, c, 2)
	awaitFlow := func() { r.awaitFlow(t, writers...) }
	awaitFlow()
	change(writers, awaitFlow)
	awaitFlow()
	finish(t, writers...)
	r.expectAll(t, writers...)
	replay(t, c).expectAll(t, writers...)
}

func TestAKilledHostKeepsAllThatItConfirmed(t *testing.T) {
	t.Parallel()
	cluster, c := withDurableQueue(t, testkit.Options{Processes: true})
	underLoad(t, c, func(_ []*writer, awaitFlow func()) {
		for range 3 {
			cluster.Node(0).Kill()
			cluster.Node(0).Start()
			awaitFlow()
		}
	})
}

func TestTheLossOfALeaderLosesAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]fault{"killed": killing, "unplugged": freezing} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testkit.Simulate(t, threeHosts, func(t *testing.T, cluster *testkit.Cluster) { loseLeader(t, cluster, fault) })
		})
	}
}

// loseLeader kills the GCM first, so the clients can only have found the new leader by themselves.
func loseLeader(t *testing.T, cluster *testkit.Cluster, fault fault) {
	c := createQueue(t, cluster, &client.Storage{})
	awaitReplicas(t, c, 3)
	underLoad(t, c, func(writers []*writer, awaitFlow func()) {
		cluster.GCMNode().Kill()
		fault.fail(cluster.Node(0))
		failed := time.Now()
		writers[0].halt()
		writers[0].send(t, 1)
		confirmed := time.Since(failed)
		writers[0].stream(t, 10, 5*time.Millisecond)
		awaitFlow()
		t.Logf("confirms paused for %v, and deliveries for %v", confirmed, time.Since(failed))
		cluster.GCMNode().Start()
		fault.revive(cluster.Node(0))
	})
}

func TestAPublisherInDoubtStaysWithItsExchange(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{Hosts: 2}, client.Storage{Replicas: 1}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		must(t, c.AddExchange(t.Context(), queue, cluster.Node(1).Name()))
		q := awaitExchanges(t, c, 2)
		w := newWriter(t, c, 0, "k", 100)
		impatient := newWriterWith(t, c, client.PublisherConfig{Queue: queue, DeliveryTimeout: longSilence}, 1, "impatient", 100)
		for _, each := range []*writer{w, impatient} {
			awaitSpread(t, client.Queue{Exchanges: q.Exchanges[1:]}, []*writer{each})
		}
		cluster.Node(1).Freeze()
		for _, each := range []*writer{w, impatient} {
			must(t, each.publish(t.Context(), 1))
			testkit.Eventually(t, "the message is written", func() bool { return each.Stats().InFlightMessages == 1 })
			each.MoveTo(q.Exchanges[0].Epoch)
		}
		must(t, w.publish(t.Context(), 10))
		if failure, ok := errors.AsType[*client.DeliveryError](impatient.Flush(t.Context())); !ok || len(failure.InDoubt) != 1 {
			t.Errorf("got %v, want one message in doubt, and not sent to the other Exchange", failure)
		}
		cluster.Node(1).Thaw()
		w.send(t, 10)
		subscribe(t, c, client.SubscriberConfig{From: client.FromStart, Prefixes: []string{"k"}}).start(t).expectAll(t, w)
	})
}

func TestScalingKeepsAllData(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{Hosts: 2}, client.Storage{}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		underLoad(t, c, func(writers []*writer, awaitFlow func()) {
			must(t, c.AddExchange(t.Context(), queue, ""))
			awaitSpread(t, awaitExchanges(t, c, 2), writers)
			awaitFlow()
			must(t, c.RemoveExchange(t.Context(), queue, 1))
			testkit.Eventually(t, "the publisher has left the sealed Exchange", func() bool { return writers[0].Stats().Exchange == 2 })
			awaitFlow()
			if x := describe(t, c).Exchanges[0]; x.State != client.ExchangeSealed {
				t.Errorf("got %+v, want it sealed", x)
			}
			replay(t, c).awaitFlow(t, writers...)
			must(t, c.AddExchange(t.Context(), queue, ""))
			awaitSpread(t, awaitExchanges(t, c, 2), writers)
		})
	})
}

func TestASealedExchangeGoesWithoutAGapOnceItIsEmpty(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{}, client.Storage{MaxAgeMillis: 2000}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		r, writers := subscribe(t, c, client.SubscriberConfig{}).start(t), steadyWriters(t, c, 1)
		r.awaitFlow(t, writers...)
		must(t, c.AddExchange(t.Context(), queue, ""))
		must(t, c.RemoveExchange(t.Context(), queue, 1))
		awaitExchanges(t, c, 1)
		r.awaitFlow(t, writers...)
		finish(t, writers...)
		r.expectAll(t, writers...)
	})
}

func TestStopAndStartKeepAllData(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{Hosts: 3}, client.Storage{}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		underLoad(t, c, func(writers []*writer, _ func()) {
			must(t, c.StopQueue(t.Context(), queue))
			testkit.Eventually(t, "a transient stream would have been given up", func() bool { return writers[0].Stats().OldestAge > 2*time.Second })
			must(t, c.StartQueue(t.Context(), queue))
		})
	})
}

func TestADrainKeepsAllData(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{Hosts: 2, SeparateGCM: true}, client.Storage{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		underLoad(t, c, func([]*writer, func()) {
			must(t, c.DrainHost(t.Context(), cluster.Node(0).Name()))
			awaitHost(t, c, cluster.Node(0).Name(), client.HostDrained)
			awaitReplicas(t, c, 1, cluster.Node(0).Name())
			cluster.Node(0).Stop()
		})
	})
}

func TestReplicasAreAddedAndRemovedUnderLoad(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{Hosts: 3}, client.Storage{Replicas: 1}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		underLoad(t, c, func(_ []*writer, awaitFlow func()) {
			for _, replicas := range []int{3, 2, 1} {
				must(t, c.SetStorage(t.Context(), queue, client.Storage{Replicas: replicas}))
				awaitReplicas(t, c, replicas)
				awaitFlow()
			}
		})
	})
}

func TestALostHostsReplicaIsRebuilt(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{
		Hosts: 4, SeparateGCM: true,
		Configure: func(_ int, o *settings.Options) { o.RebuildAfter = time.Second },
	}, client.Storage{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		awaitReplicas(t, c, 3)
		firstReplicas := describe(t, c).Exchanges[0].Replicas
		underLoad(t, c, func([]*writer, func()) {
			cluster.Node(0).Kill()
			awaitReplicas(t, c, 3, cluster.Node(0).Name())
			// Without one more of the firstReplicas, there is a majority only with the new replica.
			for i := 1; i < 4; i++ {
				if slices.ContainsFunc(firstReplicas, func(r client.Replica) bool { return r.Host == cluster.Node(i).Name() }) {
					cluster.Node(i).Kill()
					return
				}
			}
		})
	})
}
