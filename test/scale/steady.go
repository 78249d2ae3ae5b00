package main

import (
	"context"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/clock"
)

// A steadyLoad is a well-behaved publisher and subscriber, which run beside what a case measures.
type steadyLoad struct {
	queue string
	// stop ends the load. Only then may the fields below be read.
	stop         func()
	sent         int
	slowestBurst time.Duration
}

// startSteadyLoad sends bursts of messages through a new queue, and checks that each arrives once and in order.
func (r *rig) startSteadyLoad(queue string, storage *bsonproto.Storage) *steadyLoad {
	const burst, interval = 100, 100 * time.Millisecond
	r.createQueue(client.QueueConfig{Name: queue, Storage: storage})
	pub := r.publisher(queue)
	// A log keeps its newest entries in memory. If that cache were still filling, it would look like a leak.
	r.publishNumbers(pub, "k", 0, 16*mebibyte/smallMessage, smallMessage)
	sub, l := r.subscriber(queue), &steadyLoad{queue: queue}
	l.stop = r.Background(func(ctx context.Context) {
		for stopped := false; !stopped; stopped = clock.Sleep(ctx, interval) != nil {
			began := time.Now()
			r.publishNumbers(pub, "k", l.sent, l.sent+burst, smallMessage)
			r.expectAtSubscriber(sub, l.sent, l.sent+burst)
			l.sent, l.slowestBurst = l.sent+burst, max(l.slowestBurst, time.Since(began))
		}
	})
	return l
}

// startSteadyLoads starts one load on a transient queue, and one on a durable queue.
func (r *rig) startSteadyLoads(storage bsonproto.Storage) []*steadyLoad {
	return []*steadyLoad{r.startSteadyLoad("steady-transient", nil), r.startSteadyLoad("steady-durable", &storage)}
}
