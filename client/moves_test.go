package client_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/testkit"
)

// addExchangeOnEachHost gives the queue, which is on the first host, an Exchange on each of the others.
func addExchangeOnEachHost(t *testing.T, cluster *testkit.Cluster) []client.Exchange {
	t.Helper()
	for _, n := range cluster.Hosts()[1:] {
		must(t, cluster.Client().AddExchange(t.Context(), queue, n.Name()))
	}
	return awaitExchanges(t, cluster.Client(), len(cluster.Hosts())).Exchanges
}

// startMoving has each writer publish without a pause, while it moves so many times to a random other Exchange.
func startMoving(t *testing.T, random *rand.Rand, exchanges []client.Exchange, writers []*writer, moves int) (wait func()) {
	var running sync.WaitGroup
	for _, w := range writers {
		random := rand.New(rand.NewPCG(random.Uint64(), 0))
		running.Go(func() {
			for range moves {
				present := w.Stats().Exchange
				others := slices.DeleteFunc(slices.Clone(exchanges), func(x client.Exchange) bool { return x.ID == present })
				if err := w.moveWhilePublishing(t.Context(), others[random.IntN(len(others))]); err != nil {
					t.Errorf("publisher %d: %v", w.id, err)
					return
				}
			}
		})
	}
	return running.Wait
}

// moveWhilePublishing orders the move just after a burst, so that messages are buffered and in flight.
func (w *writer) moveWhilePublishing(ctx context.Context, x client.Exchange) error {
	const burst, mostBursts = 100, 1000
	for range mostBursts {
		if err := w.publish(ctx, burst); err != nil || w.Stats().Exchange == x.ID {
			return err
		}
		w.MoveTo(x.Epoch) // This is repeated, since the Monitor gives orders too.
	}
	return fmt.Errorf("it has not moved to Exchange %d", x.ID)
}

// smallBufferWriter is soon blocked by a move, so that few messages make a move at full speed.
func smallBufferWriter(t *testing.T, c *client.Client, id int, key string) *writer {
	t.Helper()
	return newWriterWith(t, c, client.PublisherConfig{Queue: queue, BufferBytes: 32 << 10}, int64(id), key, 200)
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
	movesPerRound, least := 51, 1000
	if testing.Short() {
		movesPerRound, least = 5, 90
	}
	options := smallBuffers(settings.Pace)
	options.Hosts = 3
	simulateQueue(t, options, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		exchanges, random := addExchangeOnEachHost(t, cluster), rand.New(rand.NewPCG(1, 2))
		all := subscribe(t, c, client.SubscriberConfig{}).start(t)
		eu := subscribe(t, c, client.SubscriberConfig{Prefixes: []string{"eu."}}).start(t)
		var writers []*writer
		for id, key := range []string{"eu.paris", "eu.rome", "us.austin", "us.boston"} {
			writers = append(writers, smallBufferWriter(t, c, id, key))
		}

		// A subscriber joins before each later round, amid messages. The first is slow, and holds the publishers back from then on.
		startMoving(t, random, exchanges, writers, movesPerRound-1)()
		var late []latecomer
		for _, pace := range [][]func(){{slowly(125)}, nil, nil, nil, nil} {
			var publishing errgroup.Group
			for _, w := range writers {
				publishing.Go(func() error { return w.publish(t.Context(), 1000) })
			}
			late = append(late, joinLate(t, c, writers, pace...))
			must(t, publishing.Wait())
			startMoving(t, random, exchanges, writers, movesPerRound)()
		}

		finish(t, writers...)
		all.expectAll(t, writers...)
		eu.expectAll(t, writers[:2]...)
		for _, l := range late {
			l.expectTheRest(t, writers)
		}
		t.Logf("%d messages, %d moves", sentBy(writers), movesOf(writers))
		if int(movesOf(writers)) < least {
			t.Errorf("the publishers counted fewer than %d moves", least)
		}
	})
}

func TestARollingRestartLosesNothing(t *testing.T) {
	t.Parallel()
	const hosts = 3
	cluster, c := withQueue(t, testkit.Options{Hosts: hosts, Processes: true})
	addExchangeOnEachHost(t, cluster)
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
	simulateQueue(t, testkit.Options{Hosts: 2}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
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
	})
}

// BenchmarkMove measures how long a move keeps a publisher at full speed from writing.
func BenchmarkMove(b *testing.B) {
	cluster, ctx := testkit.Start(b, testkit.Options{Hosts: 2}), b.Context()
	c := cluster.Client()
	must(b, c.CreateQueue(ctx, client.QueueConfig{Name: queue, Host: cluster.Node(0).Name()}))
	must(b, c.AddExchange(ctx, queue, cluster.Node(1).Name()))
	q, err := c.Queue(ctx, queue)
	must(b, err)
	p, err := c.PublisherWith(ctx, client.PublisherConfig{Queue: queue, BufferBytes: 32 << 10})
	must(b, err)
	w := &writer{Publisher: p, payload: make([]byte, 200)}
	var pauses []time.Duration
	for b.Loop() {
		present := w.Stats().Exchange
		other := slices.IndexFunc(q.Exchanges, func(x client.Exchange) bool { return x.ID != present })
		must(b, w.moveWhilePublishing(ctx, q.Exchanges[other]))
		pauses = append(pauses, w.Stats().LastMovePause)
	}
	slices.Sort(pauses)
	b.ReportMetric(float64(pauses[len(pauses)/2].Microseconds()), "median-pause-µs")
	b.ReportMetric(float64(pauses[len(pauses)*99/100].Microseconds()), "p99-pause-µs")
}
