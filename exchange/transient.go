package exchange

import (
	"cmp"
	"context"
	"maps"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/calls"
	"github.com/roq-go/roq/exchange/internal/transientjobs"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const (
	// lateArrivals lets publishers connect that were sent here just before the Exchange retired.
	lateArrivals = 250 * time.Millisecond
	// retireDeadline is how long a retiring Exchange forwards for publishers that do not move.
	retireDeadline = 15 * time.Second
	// subscriberGrace is how long a stopping Exchange waits for its jobs and for subscribers that still
	// read, and lastStall how long for those that do not.
	subscriberGrace = 5 * time.Minute
	lastStall       = 10 * time.Second
)

// transient is the backend that stores nothing. A publisher's goroutine does all the work for its
// messages: it reads a chunk (transient_publish.go), and makes one write to each subscriber (router.go).
// Groups of workers get the same messages as jobs (transient_work.go).
type transient struct {
	*Exchange
	router  *router
	callers calls.Callers
	// workClients counts the connections of workers and callers, which last until workEnded.
	workClients         atomic.Int64
	retiring, workEnded stage
}

func newTransient(x *Exchange) *transient {
	t := &transient{Exchange: x, retiring: newStage(context.Background()), workEnded: newStage(context.Background())}
	t.router = &router{
		clients: x.clients, collector: collector{maxPayload: x.maxPayload}, sequences: map[uint64]*sequence{},
		groups: transientjobs.Groups{
			Memory: x.config.Server.Memory().Pool(memory.Jobs), Clock: x.config.Clock, DropWhenSlow: x.config.DropWhenSlow, OnOutcome: t.callers.Deliver,
		},
	}
	return t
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
	for subscribersDone.Err() == nil && (t.router.anyoneReads() || t.router.groups.Busy()) {
		_ = clock.Sleep(subscribersDone, 10*time.Millisecond)
	}
	t.endWork()
	return nil
}

func (t *transient) update(desired Desired) {
	t.router.clusterLevel.Store(int64(desired.Level))
	if desired.Retiring {
		t.retiring.enter()
	}
}

func (t *transient) tick(now time.Time) {
	t.countJobs(now)
	r := t.router
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sendAllPositions()
	maps.DeleteFunc(r.sequences, func(_ uint64, s *sequence) bool {
		return s.connections == 0 && now.Sub(s.lastSeen) > wire.ResendHorizon
	})
}

func (t *transient) status() Status {
	return Status{Counters: Counters{Groups: t.router.groups.Stats(time.Now())}}
}

func (t *transient) flushPlain() {}

func (t *transient) serve(c *zmtp.Conn, hello wire.Hello) error {
	switch hello.Service {
	case wire.Publish:
		return t.servePublisher(c, hello)
	case wire.Subscribe:
		return t.serveSubscriber(c, hello)
	case wire.Work, wire.Results:
		return t.serveWork(c, hello)
	default:
		return wire.Refuse(c, bsonproto.ReasonInvalid, "the queue is transient, and stores no jobs: that needs one created with --durable")
	}
}
