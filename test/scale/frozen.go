package main

import (
	"context"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/daemon/settings"
)

const (
	frozenQueue    = "q"
	frozenLimitMiB = 256
	// frozenMessages fill every buffer several times over.
	frozenMessages, frozenPayload = 128 << 10, 4 << 10
	mebibyte                      = 1 << 20
)

// frozen floods a queue that has n subscribers which read nothing, and two that must get everything.
func frozen(r *rig, n int) {
	r.start(1, inTheClear, func(o *settings.Options) { o.MaxPendingTotal = frozenLimitMiB * mebibyte })
	r.createQueue(client.QueueConfig{Name: frozenQueue})
	pub, plain := r.publisher(frozenQueue), r.viaPlainPorts(frozenQueue)
	for i := range n {
		switch i % 3 {
		case 0:
			r.attachedSocket(plain, pub)
		case 1:
			r.attachedSocket(r.viaGateway(frozenQueue), pub)
		default:
			r.subscriber(frozenQueue, "k")
		}
	}
	before := r.usage(r.host)
	var pending, rss float64
	stopWatching := r.Background(func(ctx context.Context) {
		for last := false; !last; {
			last = clock.Sleep(ctx, 50*time.Millisecond) != nil
			m := r.metrics(r.host)
			pending, rss = max(pending, m["roq_buffered_bytes"]), max(rss, m[rssMetric])
		}
	})
	began := time.Now()
	defer func() { // A failed flood has figures too.
		took := time.Since(began)
		stopWatching()
		r.report(
			figure{name: "most bytes pending", value: pending / mebibyte, unit: "MiB", limit: frozenLimitMiB},
			// The Go runtime lets garbage grow in proportion to what is live.
			figure{name: "most growth of RSS", value: (rss - before.rss) / mebibyte, unit: "MiB", limit: 2 * frozenLimitMiB},
			figure{name: "pending for each", value: pending / mebibyte / float64(n), unit: "MiB"},
			figure{name: "rate to each healthy subscriber", value: frozenMessages * frozenPayload / mebibyte / took.Seconds(), unit: "MiB/s"})
		if pending < frozenLimitMiB*mebibyte/2 {
			r.Fatalf("the buffers did not fill, so the limit was not tried")
		}
	}()

	socket, sub := r.attachedSocket(r.viaGateway(frozenQueue), pub), r.subscriber(frozenQueue)
	waitForSubscriber := r.Go(func() { r.expectAtSubscriber(sub, 0, frozenMessages) })
	waitForSocket := r.Go(func() { r.expectAtSocket(socket, 0, frozenMessages) })
	r.publishNumbers(pub, "k", 0, frozenMessages, frozenPayload)
	waitForSubscriber()
	waitForSocket()
}
