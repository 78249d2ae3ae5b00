package client_test

import (
	"context"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/sequence"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/testkit/memnet"
)

const queue = "q"

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// scenario is the body of a test, which gets a cluster that has the queue, and its client.
type scenario = func(*testing.T, *testkit.Cluster, *client.Client)

// createQueue puts the queue on the cluster's first host. It is transient if storage is nil.
func createQueue(t *testing.T, cluster *testkit.Cluster, storage *client.Storage) *client.Client {
	t.Helper()
	c := cluster.Client()
	must(t, c.CreateQueue(t.Context(), client.QueueConfig{Name: queue, Host: cluster.Node(0).Name(), Storage: storage}))
	return c
}

// withQueue and withDurableQueue start a cluster on real sockets.
func withQueue(t *testing.T, options testkit.Options) (*testkit.Cluster, *client.Client) {
	t.Helper()
	cluster := testkit.Start(t, options)
	return cluster, createQueue(t, cluster, nil)
}

func withDurableQueue(t *testing.T, options testkit.Options) (*testkit.Cluster, *client.Client) {
	t.Helper()
	cluster := testkit.Start(t, options)
	return cluster, createQueue(t, cluster, &client.Storage{})
}

// simulateQueue and simulateDurableQueue run a test in simulated time.
func simulateQueue(t *testing.T, options testkit.Options, test scenario) {
	t.Helper()
	testkit.Simulate(t, options, func(t *testing.T, cluster *testkit.Cluster) { test(t, cluster, createQueue(t, cluster, nil)) })
}

func simulateDurableQueue(t *testing.T, options testkit.Options, storage client.Storage, test scenario) {
	t.Helper()
	testkit.Simulate(t, options, func(t *testing.T, cluster *testkit.Cluster) { test(t, cluster, createQueue(t, cluster, &storage)) })
}

// connect returns a client of the test's own, with the cluster's settings as configure changes them.
func connect(t *testing.T, cluster *testkit.Cluster, configure ...func(*client.Config)) *client.Client {
	t.Helper()
	config := cluster.ClientConfig()
	for _, change := range configure {
		change(&config)
	}
	c, err := config.Connect(t.Context())
	must(t, err)
	t.Cleanup(func() { must(t, c.Close()) })
	return c
}

// delayClients makes bytes take a millisecond between a simulated cluster's clients and its hosts.
func delayClients(cluster *testkit.Cluster) {
	for _, n := range cluster.Hosts() {
		cluster.Network().SetLink(cluster.ClientAddr(), n.Machine().Addr, memnet.Link{Delay: time.Millisecond})
	}
}

func describe(t *testing.T, c *client.Client) client.Queue {
	t.Helper()
	q, err := c.Queue(t.Context(), queue)
	must(t, err)
	return q
}

// awaitExchanges waits until the queue has n Exchanges, all of them running.
func awaitExchanges(t *testing.T, c *client.Client, n int) (q client.Queue) {
	t.Helper()
	testkit.Eventually(t, fmt.Sprintf("the queue has %d Exchanges", n), func() bool {
		q = describe(t, c)
		return len(q.Exchanges) == n &&
			!slices.ContainsFunc(q.Exchanges, func(x client.Exchange) bool { return x.State != client.ExchangeRunning })
	})
	return q
}

func awaitHost(t *testing.T, c *client.Client, name string, state client.HostState) {
	t.Helper()
	testkit.Eventually(t, fmt.Sprintf("%s is %s", name, state), func() bool {
		hosts, err := c.Hosts(t.Context())
		must(t, err)
		return slices.ContainsFunc(hosts, func(h client.Host) bool { return h.Name == name && h.State == state })
	})
}

func expectNothingOn(t *testing.T, q client.Queue, host string) {
	t.Helper()
	if q.Host == host || slices.ContainsFunc(q.Exchanges, func(x client.Exchange) bool { return x.Host == host }) {
		t.Errorf("%s still has a part of %+v", host, q)
	}
}

// eventTexts returns what the recent events of one kind say.
func eventTexts(t *testing.T, c *client.Client, kind client.EventKind) (texts []string) {
	t.Helper()
	events, err := c.Events(t.Context())
	must(t, err)
	for _, e := range events {
		if e.Kind == kind {
			texts = append(texts, e.Text)
		}
	}
	return texts
}

// writer publishes numbered messages.
type writer struct {
	*client.Publisher
	id      int64
	key     []byte
	payload []byte
	sent    atomic.Int64
	// halt ends what stream began, and waits for it.
	halt func()
}

func newWriter(t *testing.T, c *client.Client, id int64, key string, size int) *writer {
	t.Helper()
	return newWriterWith(t, c, client.PublisherConfig{Queue: queue}, id, key, size)
}

func newWriterWith(t *testing.T, c *client.Client, config client.PublisherConfig, id int64, key string, size int) *writer {
	t.Helper()
	p, err := c.PublisherWith(t.Context(), config)
	must(t, err)
	return &writer{Publisher: p, id: id, key: []byte(key), payload: make([]byte, size), halt: func() {}}
}

func (w *writer) publish(ctx context.Context, count int) error {
	for range count {
		sequence.Stamp(w.payload, w.id, w.sent.Load()+1)
		if err := w.Publish(ctx, w.key, w.payload); err != nil {
			return err
		}
		w.sent.Add(1)
	}
	return nil
}

func (w *writer) send(t *testing.T, count int) {
	t.Helper()
	must(t, w.publish(t.Context(), count))
	must(t, w.Flush(t.Context()))
}

// stream publishes in the background, with a pause after each burst of messages.
func (w *writer) stream(t *testing.T, burst int, pause time.Duration) *writer {
	halted, halt := context.WithCancel(t.Context())
	var running sync.WaitGroup
	w.halt = func() { halt(); running.Wait() }
	t.Cleanup(w.halt)
	running.Go(func() {
		for halted.Err() == nil {
			if err := w.publish(halted, burst); err != nil && halted.Err() == nil {
				t.Errorf("publisher %d: %v", w.id, err)
				return
			}
			<-time.After(pause)
		}
	})
	return w
}

// steadyWriters starts n writers, of about 2,000 messages a second each.
func steadyWriters(t *testing.T, c *client.Client, n int64) (writers []*writer) {
	t.Helper()
	for id := range n {
		writers = append(writers, newWriter(t, c, id, "k", 100).stream(t, 10, 5*time.Millisecond))
	}
	return writers
}

// finish ends the writers' streams and closes them, which must leave nothing in doubt.
func finish(t *testing.T, writers ...*writer) {
	t.Helper()
	for _, w := range writers {
		w.halt()
	}
	for _, w := range writers {
		must(t, w.Close())
	}
}

func sentBy(writers []*writer) (sum int64) {
	for _, w := range writers {
		sum += w.sent.Load()
	}
	return sum
}

// reader checks numbered messages in the background.
type reader struct {
	sub *client.Subscriber

	mu               sync.Mutex
	ledger           sequence.Ledger
	dropped, unknown int64 // messages in gaps, and gaps of unknown size
}

func subscribe(t *testing.T, c *client.Client, config client.SubscriberConfig) *reader {
	t.Helper()
	config.Queue = queue
	sub, err := c.SubscribeWith(t.Context(), config)
	must(t, err)
	return &reader{sub: sub}
}

// start begins to read, and calls each of the given functions after every message.
func (r *reader) start(t *testing.T, after ...func()) *reader {
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		err := r.sub.Handle(t.Context(), func(m client.Message, gap *client.Gap) error {
			r.note(m, gap)
			for _, f := range after {
				f()
			}
			return nil
		})
		if err != nil {
			t.Errorf("subscriber: %v", err)
		}
	})
	return r
}

func (r *reader) note(m client.Message, gap *client.Gap) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case gap == nil:
		r.ledger.Note(m.Payload)
	case gap.Unknown:
		r.unknown++
	default:
		r.dropped += gap.Dropped
	}
}

type outcome struct {
	sequence.Counts
	Dropped, UnknownGaps int64
}

func (r *reader) outcome() outcome {
	r.mu.Lock()
	defer r.mu.Unlock()
	return outcome{r.ledger.Counts, r.dropped, r.unknown}
}

// awaitLast waits for the last message of each writer.
func (r *reader) awaitLast(t *testing.T, writers ...*writer) outcome {
	t.Helper()
	testkit.Eventually(t, "the last messages have arrived", func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		for _, w := range writers {
			if r.ledger.Last(w.id) < w.sent.Load() {
				return false
			}
		}
		return true
	})
	return r.outcome()
}

// awaitFlow waits until a message that is not yet published has arrived from each streaming writer.
func (r *reader) awaitFlow(t *testing.T, writers ...*writer) {
	t.Helper()
	marks := map[*writer]int64{}
	for _, w := range writers {
		marks[w] = w.sent.Load() + 1 // this one may be on its way already
	}
	testkit.Eventually(t, "messages flow", func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return !slices.ContainsFunc(writers, func(w *writer) bool { return r.ledger.Last(w.id) <= marks[w] })
	})
}

// expectAll fails unless exactly what the writers sent arrives, in order and with no gap.
func (r *reader) expectAll(t *testing.T, writers ...*writer) {
	t.Helper()
	want := outcome{Counts: sequence.Counts{Received: sentBy(writers)}}
	if got := r.awaitLast(t, writers...); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

// TestMain trades memory for fewer collections, each of which scans the stacks of all the simulated hosts and clients.
func TestMain(m *testing.M) {
	debug.SetGCPercent(400)
	debug.SetMemoryLimit(1 << 30)
	m.Run()
}
