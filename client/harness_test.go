package client_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/audit"
	"github.com/roq-go/roq/internal/testcluster"
)

const queue = "q"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// withQueue starts a cluster, with the queue on its first host.
func withQueue(t *testing.T, options testcluster.Options) (*testcluster.Cluster, *client.Client) {
	t.Helper()
	cluster := testcluster.Start(t, options)
	c := cluster.Client()
	must(t, c.CreateQueue(t.Context(), client.QueueConfig{Name: queue, Host: cluster.Node(0).Name()}))
	return cluster, c
}

// writer publishes numbered messages.
type writer struct {
	*client.Publisher
	id      int64
	key     []byte
	payload []byte
	sent    atomic.Int64
}

func newWriter(t *testing.T, c *client.Client, id int64, key string, size int) *writer {
	t.Helper()
	return newWriterWith(t, c, client.PublisherConfig{Queue: queue}, id, key, size)
}

func newWriterWith(t *testing.T, c *client.Client, config client.PublisherConfig, id int64, key string, size int) *writer {
	t.Helper()
	p, err := c.PublisherWith(t.Context(), config)
	must(t, err)
	return &writer{Publisher: p, id: id, key: []byte(key), payload: make([]byte, size)}
}

func (w *writer) publish(ctx context.Context, count int) error {
	for range count {
		audit.Stamp(w.payload, w.id, w.sent.Load()+1)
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

// reader checks numbered messages in the background.
type reader struct {
	sub *client.Subscriber

	mu               sync.Mutex
	ledger           audit.Ledger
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
	audit.Counts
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
	testcluster.Eventually(t, "the last messages have arrived", func() bool {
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

// expectAll fails unless exactly what the writers sent arrives, in order and with no gap.
func (r *reader) expectAll(t *testing.T, writers ...*writer) {
	t.Helper()
	var want outcome
	for _, w := range writers {
		want.Received += w.sent.Load()
	}
	if got := r.awaitLast(t, writers...); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
