package client_test

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

// longSilence is longer than a GCM waits before it declares a host lost.
const longSilence = 4 * time.Second

// runAtOnce runs subtests that mostly wait, which t.Parallel would ration by the number of cores.
func runAtOnce(t *testing.T, tests map[string]func(*testing.T)) {
	var running sync.WaitGroup
	for name, test := range tests {
		running.Go(func() { t.Run(name, test) })
	}
	running.Wait()
}

// fault takes a node away, and brings it back.
type fault struct{ fail, revive func(*testkit.Node) }

var (
	killing  = fault{(*testkit.Node).Kill, (*testkit.Node).Start}
	freezing = fault{(*testkit.Node).Freeze, (*testkit.Node).Thaw}

	twoHosts   = testkit.Options{Hosts: 2, SeparateGCM: true}
	threeHosts = testkit.Options{Hosts: 3, SeparateGCM: true}
)

// A stopped process accepts connections and misses its timers, which a simulated node cannot do.
func TestFrozenProcesses(t *testing.T) {
	t.Parallel()
	start := func(t *testing.T, options testkit.Options) *testkit.Cluster {
		options.Processes = true
		return testkit.Start(t, options)
	}
	runAtOnce(t, map[string]func(*testing.T){
		"a host":         func(t *testing.T) { loseHost(t, start(t, twoHosts), 2, freezing) },
		"a leader":       func(t *testing.T) { loseLeader(t, start(t, threeHosts), freezing) },
		"the GCM":        func(t *testing.T) { loseGCM(t, start(t, twoHosts), longSilence, freezing) },
		"a secured host": func(t *testing.T) { expectSilenceIsNoRefusal(t, start(t, testkit.Options{Secure: true})) },
	})
}

func TestMessagesFlowAgainAfterTheLossOfAHost(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]fault{"killed": killing, "unplugged": freezing} {
		for exchanges := 1; exchanges <= 2; exchanges++ {
			t.Run(fmt.Sprintf("%s, with one of %d Exchanges", name, exchanges), func(t *testing.T) {
				t.Parallel()
				testkit.Simulate(t, twoHosts, func(t *testing.T, cluster *testkit.Cluster) { loseHost(t, cluster, exchanges, fault) })
			})
		}
	}
}

// loseHost takes away the host that has the Monitor and the first Exchange, and later brings it back.
func loseHost(t *testing.T, cluster *testkit.Cluster, exchanges int, fault fault) {
	c := createQueue(t, cluster, nil)
	victim := cluster.Node(0)
	if exchanges == 2 {
		must(t, c.AddExchange(t.Context(), queue, cluster.Node(1).Name()))
	}
	before := awaitExchanges(t, c, exchanges)
	readers := []*reader{subscribe(t, c, client.SubscriberConfig{}).start(t), subscribe(t, c, client.SubscriberConfig{}).start(t)}
	writers := steadyWriters(t, c, 2)
	awaitSpread(t, before, writers)
	readers[0].awaitFlow(t, writers...)

	failed := time.Now()
	fault.fail(victim)
	awaitHost(t, c, victim.Name(), client.HostLost)
	declared := time.Since(failed)
	for _, r := range readers {
		r.awaitFlow(t, writers...)
	}
	t.Logf("declared lost after %v; messages flowed again after %v", declared, time.Since(failed))
	expectNothingOn(t, awaitExchanges(t, c, exchanges), victim.Name())
	if texts := eventTexts(t, c, client.EventFailover); !strings.Contains(strings.Join(texts, "\n"), victim.Name()) {
		t.Errorf("no failover event names %s: %q", victim.Name(), texts)
	}

	fault.revive(victim)
	awaitHost(t, c, victim.Name(), client.HostUp)
	testkit.Eventually(t, "the host has stopped what it no longer owns", func() bool {
		return !listens(cluster, before.Monitor) && !listens(cluster, before.Exchanges[0].Front)
	})
	readers[0].awaitFlow(t, writers...)

	finish(t, writers...)
	for _, r := range readers {
		got := r.awaitLast(t, writers...)
		t.Logf("of %d sent, got %+v", sentBy(writers), got)
		if unreported := got.Skipped > got.Dropped && got.UnknownGaps == 0; unreported || got.OutOfOrder > 0 {
			t.Error("want no repeats, and a gap for any loss")
		}
	}
}

// awaitSpread puts a writer on each Exchange.
func awaitSpread(t *testing.T, q client.Queue, writers []*writer) {
	t.Helper()
	for i, x := range q.Exchanges {
		testkit.Eventually(t, "each Exchange has a publisher", func() bool {
			writers[i].MoveTo(x.Epoch)
			return writers[i].Stats().Exchange == x.ID
		})
	}
}

func listens(cluster *testkit.Cluster, address string) bool {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	conn, err := cluster.Dial(ctx, address)
	return err == nil && conn.Close() == nil
}

// ROQ_TEST_GCM_OUTAGE=1m keeps the GCM away for longer.
func TestNobodyNoticesAnOutageOfTheGCM(t *testing.T) {
	t.Parallel()
	outage, err := time.ParseDuration(cmp.Or(os.Getenv("ROQ_TEST_GCM_OUTAGE"), longSilence.String()))
	must(t, err)
	testkit.Simulate(t, twoHosts, func(t *testing.T, cluster *testkit.Cluster) { loseGCM(t, cluster, outage, killing) })
}

func loseGCM(t *testing.T, cluster *testkit.Cluster, outage time.Duration, fault fault) {
	c := createQueue(t, cluster, nil)
	addExchangeOnEachHost(t, cluster)
	before := describe(t, c)
	r, writers := subscribe(t, c, client.SubscriberConfig{}).start(t), steadyWriters(t, c, 2)
	awaitSpread(t, before, writers)
	watch := func(period time.Duration) (longest time.Duration) {
		for end := time.Now().Add(period); time.Now().Before(end); {
			began := time.Now()
			r.awaitFlow(t, writers...)
			longest = max(longest, time.Since(began))
		}
		return longest
	}

	fault.fail(cluster.GCMNode())
	t.Logf("in %v without a GCM, the longest wait for the next messages was %v", outage, watch(outage))
	fault.revive(cluster.GCMNode())
	t.Logf("after its return it was %v", watch(longSilence))

	if after := describe(t, c); after.Host != before.Host || !reflect.DeepEqual(after.Exchanges, before.Exchanges) {
		t.Errorf("the queue changed from %+v to %+v", before, after)
	}
	if texts := eventTexts(t, c, client.EventHost); strings.Contains(strings.Join(texts, "\n"), "lost") {
		t.Errorf("a healthy host was declared lost: %q", texts)
	}
	finish(t, writers...)
	r.expectAll(t, writers...)
}
