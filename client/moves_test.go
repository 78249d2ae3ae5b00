package client_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon"
	"github.com/roq-go/roq/internal/testkit"
)

// withExchangeOnEachHost starts a cluster whose queue has its Monitor on the first host.
func withExchangeOnEachHost(t *testing.T, options testkit.Options) (*testkit.Cluster, *client.Client) {
	t.Helper()
	cluster, c := withQueue(t, options)
	for i := 1; i < options.Hosts; i++ {
		must(t, c.AddExchange(t.Context(), queue, cluster.Node(i).Name()))
	}
	awaitExchanges(t, c, options.Hosts)
	return cluster, c
}

// shuffle moves all writers at once, each to another Exchange, until it has made so many moves. It
// returns how long each paused its writer.
func shuffle(t *testing.T, random *rand.Rand, exchanges []client.Exchange, writers []*writer, moves int) (pauses []time.Duration) {
	t.Helper()
	for len(pauses) < moves {
		targets := map[*writer]client.Exchange{}
		for _, w := range writers {
			present := w.Stats().Exchange
			others := slices.DeleteFunc(slices.Clone(exchanges), func(x client.Exchange) bool { return x.ID == present })
			targets[w] = others[random.IntN(len(others))]
		}
		testkit.Eventually(t, "the publishers have moved", func() bool {
			for w, x := range targets {
				if stats := w.Stats(); stats.Exchange == x.ID {
					pauses = append(pauses, stats.LastMovePause)
					delete(targets, w)
				} else {
					w.MoveTo(x.Epoch) // each time, since the Monitor gives orders too
				}
			}
			return len(targets) == 0
		})
	}
	return pauses
}

func logPauses(t *testing.T, what string, pauses []time.Duration) {
	t.Helper()
	slices.Sort(pauses)
	n := len(pauses)
	t.Logf("%d moves %s: the median pause is %v, the 99th percentile %v", n, what, pauses[n/2], pauses[n*99/100])
}

// latecomer is a reader that subscribed when the writers had sent some messages already.
type latecomer struct {
	*reader
	mayMiss int64
}

func joinLate(t *testing.T, c *client.Client, writers []*writer, after ...func()) latecomer {
	t.Helper()
	r := subscribe(t, c, client.SubscriberConfig{})
	r.ledger.Midway = true
	return latecomer{mayMiss: sentBy(writers) + int64(len(writers)), reader: r.start(t, after...)} // each may be in a Publish
}

func (l latecomer) expectTheRest(t *testing.T, writers []*writer) {
	t.Helper()
	got, due := l.awaitLast(t, writers...), sentBy(writers)-l.mayMiss
	if got.Received < due || got.Skipped+got.OutOfOrder+got.Dropped+got.UnknownGaps > 0 {
		t.Errorf("a late subscriber got %+v, want at least %d messages and no fault", got, due)
	}
}

func TestAThousandMovesAtFullSpeedLoseNothing(t *testing.T) {
	t.Parallel()
	options := smallBuffers(daemon.Pace)
	options.Hosts = 3
	_, c := withExchangeOnEachHost(t, options)
	exchanges, random := describe(t, c).Exchanges, rand.New(rand.NewPCG(1, 2))
	all := subscribe(t, c, client.SubscriberConfig{}).start(t)
	eu := subscribe(t, c, client.SubscriberConfig{Prefixes: []string{"eu."}}).start(t)
	var writers []*writer
	for id, key := range []string{"eu.paris", "eu.rome", "us.austin", "us.boston"} {
		config := client.PublisherConfig{Queue: queue, BufferBytes: 32 << 10} // a paced move waits for all of it
		writers = append(writers, newWriterWith(t, c, config, int64(id), key, 200).stream(t, 1000, 0))
	}
	logPauses(t, "at full speed", shuffle(t, random, exchanges, writers, 200))

	late := []latecomer{joinLate(t, c, writers, slowly(125))}
	var pauses []time.Duration
	for range 4 {
		pauses = append(pauses, shuffle(t, random, exchanges, writers, 252)...)
		late = append(late, joinLate(t, c, writers))
	}
	logPauses(t, "paced by a slow subscriber", pauses)
	late[len(late)-1].awaitFlow(t, writers...)

	finish(t, writers...)
	all.expectAll(t, writers...)
	eu.expectAll(t, writers[:2]...)
	for _, l := range late {
		l.expectTheRest(t, writers)
	}
	t.Logf("%d messages, %d moves", sentBy(writers), movesOf(writers))
	if movesOf(writers) < 1000 {
		t.Error("the publishers counted fewer than 1,000 moves")
	}
}

func TestARollingRestartLosesNothing(t *testing.T) {
	t.Parallel()
	const hosts = 3
	cluster, c := withExchangeOnEachHost(t, testkit.Options{Hosts: hosts, Processes: true})
	all := subscribe(t, c, client.SubscriberConfig{}).start(t)
	slow := subscribe(t, c, client.SubscriberConfig{}).start(t, slowly(20))
	eu := subscribe(t, c, client.SubscriberConfig{Prefixes: []string{"eu."}}).start(t)
	paris := newWriter(t, c, 9, "eu.paris", 100).stream(t, 10, 5*time.Millisecond)
	writers := append(steadyWriters(t, c, 3), paris)

	var late []latecomer
	for i := range hosts { // the first runs the GCM too
		began := time.Now()
		cluster.Node(i).Stop()
		stopped := time.Since(began)
		all.awaitFlow(t, writers...)
		t.Logf("host %d stopped in %v, and messages flowed without it after %v", i, stopped, time.Since(began))
		cluster.Node(i).Start()
		for j := range hosts {
			awaitHost(t, c, cluster.Node(j).Name(), client.HostUp)
		}
		late = append(late, joinLate(t, c, writers))
		late[i].awaitFlow(t, writers...)
	}

	finish(t, writers...)
	all.expectAll(t, writers...)
	slow.expectAll(t, writers...)
	eu.expectAll(t, paris)
	for _, l := range late {
		l.expectTheRest(t, writers)
	}
}

func TestDrainingAHostAndRemovingAnExchangeLoseNothing(t *testing.T) {
	t.Parallel()
	cluster, c := withQueue(t, testkit.Options{Hosts: 2})
	r, writers := subscribe(t, c, client.SubscriberConfig{}).start(t), steadyWriters(t, c, 4)
	first := cluster.Node(0).Name()

	began := time.Now()
	must(t, c.DrainHost(t.Context(), first))
	awaitHost(t, c, first, client.HostDrained)
	t.Logf("drained in %v", time.Since(began))
	drained := awaitExchanges(t, c, 1)
	expectNothingOn(t, drained, first)
	r.awaitFlow(t, writers...)
	if len(eventTexts(t, c, client.EventDrain)) == 0 {
		t.Error("the drain was not recorded")
	}

	must(t, c.ResumeHost(t.Context(), first))
	must(t, c.AddExchange(t.Context(), queue, first))
	began = time.Now()
	must(t, c.RemoveExchange(t.Context(), queue, drained.Exchanges[0].ID))
	if left := awaitExchanges(t, c, 1).Exchanges[0]; left.Host != first {
		t.Errorf("the Exchange that is left is %+v, want one on %s", left, first)
	}
	t.Logf("removed an Exchange in %v", time.Since(began))
	r.awaitFlow(t, writers...)

	finish(t, writers...)
	r.expectAll(t, writers...)
}
