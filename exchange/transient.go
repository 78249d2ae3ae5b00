package exchange

import (
	"cmp"
	"context"
	"maps"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const (
	// lateArrivals lets publishers connect that were sent here just before the Exchange retired.
	lateArrivals = 250 * time.Millisecond
	// retireDeadline is how long a retiring Exchange forwards for publishers that do not move.
	retireDeadline = 15 * time.Second
	// subscriberGrace is how long a stopping Exchange waits for subscribers that still read, and
	// lastStall how long for those that do not.
	subscriberGrace = 5 * time.Minute
	lastStall       = 10 * time.Second
)

// transient is the backend that stores nothing. A publisher's goroutine does all the work for its
// messages: it reads a chunk (transient_publish.go), and makes one write to each subscriber (router.go).
type transient struct {
	*Exchange
	router   *router
	retiring stage
}

func newTransient(x *Exchange) *transient {
	return &transient{Exchange: x, retiring: newStage(context.Background()), router: &router{
		clients: x.clients, collector: collector{maxPayload: x.maxPayload}, sequences: map[uint64]*sequence{},
	}}
}

func (t *transient) run(ctx context.Context) error {
	select {
	case <-t.retiring.Done():
		if clock.Sleep(ctx, lateArrivals) == nil {
			t.clients.awaitPublishers(ctx, retireDeadline-lateArrivals, false)
		}
	case <-ctx.Done():
	}
	t.StopAccepting()
	t.drainPlain()
	t.clients.awaitPublishers(context.Background(), publisherGrace, false)
	t.router.end()

	subscribersDone, cancel := context.WithTimeout(cmp.Or(t.config.Hurry, context.Background()), subscriberGrace)
	defer cancel()
	for subscribersDone.Err() == nil && t.router.anyoneReads() {
		_ = clock.Sleep(subscribersDone, 10*time.Millisecond)
	}
	return nil
}

func (t *transient) update(desired Desired) {
	t.router.clusterLevel.Store(int64(desired.Level))
	if desired.Retiring {
		t.retiring.enter()
	}
}

func (t *transient) tick(now time.Time) {
	r := t.router
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sendAllPositions()
	maps.DeleteFunc(r.sequences, func(_ uint64, s *sequence) bool {
		return s.connections == 0 && now.Sub(s.lastSeen) > wire.ResendHorizon
	})
}

func (t *transient) status() Status { return Status{} }

func (t *transient) flushPlain() {}

func (t *transient) serve(c *zmtp.Conn, hello wire.Hello) error {
	switch hello.Service {
	case wire.Publish:
		return t.servePublisher(c, hello)
	case wire.Subscribe:
		return t.serveSubscriber(c, hello)
	default:
		return wire.Refuse(c, bsonproto.ReasonInvalid, "the queue is transient, and work needs one created with --durable")
	}
}
