package gateway

import (
	"context"
	"sync"
	"time"

	"github.com/roq-go/roq/client"
)

// feeds knows which feed each tap is on. All taps of a queue share one, so that a socket costs the
// cluster nothing, but for those that have fallen behind on a durable queue.
type feeds struct {
	g       *Gateway
	running sync.WaitGroup

	mu     sync.Mutex
	shared map[string]*feed // by queue
}

// add gives t a prefix that it does not have, and with its first a place on the queue's feed.
func (all *feeds) add(t *tap, queue, prefix string) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if t.feed == nil {
		t.feed = all.shared[queue]
	}
	if t.feed == nil {
		t.feed = all.newFeed(queue)
		all.shared[queue] = t.feed
		defer all.start(t.feed) // once it has its audience
	}
	t.prefixes[prefix] = true
	if t.feed.audience.add(t, prefix); t.feed.attached && len(t.prefixes) == 1 {
		all.announce(t)
	}
}

// setAttached notes whether f reads its queue.
func (all *feeds) setAttached(f *feed, attached bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if f.attached = attached; attached {
		for _, t := range f.audience.taps() {
			all.announce(t)
		}
	}
}

func (all *feeds) announce(t *tap) {
	all.g.config.Log.Debug("subscribed for a socket", "queue", t.feed.queue, "peer", t.conn.RemoteAddr())
}

// remove takes a prefix from t, and reports whether it was the last. Then t must be closed.
func (all *feeds) remove(t *tap, prefix string) (last bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if t.prefixes[prefix] {
		delete(t.prefixes, prefix)
		t.feed.audience.remove(t, prefix)
	}
	return len(t.prefixes) == 0
}

// close takes t off its feed, and waits for the feed to end if t was the last on it.
func (all *feeds) close(t *tap) {
	all.mu.Lock()
	f := t.feed
	ended := all.leave(t)
	all.mu.Unlock()
	if ended {
		<-f.done
	}
}

// split moves t from a durable queue's shared feed to one of its own, which goes on from position.
func (all *feeds) split(t *tap, from *feed, position client.Position) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if t.feed != from {
		return // it was closed meanwhile
	}
	all.leave(t)
	t.feed = all.newFeed(from.queue)
	t.feed.private, t.feed.tried, t.feed.durable = true, true, true
	t.feed.queueID, t.feed.position = from.queueID, position
	for prefix := range t.prefixes {
		t.feed.audience.add(t, prefix)
	}
	all.start(t.feed)
}

// leave stops a feed that has no other tap than t, and reports whether it did.
func (all *feeds) leave(t *tap) (ended bool) {
	f := t.feed
	for prefix := range t.prefixes {
		f.audience.remove(t, prefix)
	}
	f.audience.forget(t)
	if t.feed = nil; f.audience.size() > 0 {
		return false
	}
	if !f.private {
		delete(all.shared, f.queue)
	}
	f.cancel()
	return true
}

func (all *feeds) newFeed(queue string) *feed {
	return &feed{g: all.g, queue: queue, audience: newAudience(), since: time.Now(), done: make(chan struct{})}
}

func (all *feeds) start(f *feed) {
	ctx, cancel := context.WithCancel(context.Background())
	f.cancel = cancel
	all.running.Go(func() {
		defer close(f.done)
		all.g.cluster.retry(ctx, func(c *client.Client) error { return f.relay(ctx, c) }, f.noteFailure)
	})
}
