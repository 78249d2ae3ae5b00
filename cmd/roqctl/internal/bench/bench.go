// Package bench loads a queue, measures throughput and latency, and verifies what arrives.
package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/clock"
)

const (
	pollPeriod = 10 * time.Millisecond
	// idleTimeout is how long nothing may arrive, after the last confirm, before the rest counts as lost.
	idleTimeout = 5 * time.Second
)

// Config describes one run.
type Config struct {
	Queue                   string
	Size                    int // Size is that of a payload, and at least MinSize.
	Publishers, Subscribers int
	// Rate is in messages a second over all publishers. With 0 they send as fast as they can.
	Rate int64
	// The run ends after Messages, over all publishers, or after Duration if Messages is 0.
	Messages int64
	Duration time.Duration
	Compress bool
}

// run is what the publishers and subscribers of one run share.
type run struct {
	Config
	// prefix is unique, so that other traffic on the queue stays out of the figures.
	prefix    string
	keys      [][]byte
	filler    []byte
	start     time.Time
	senders   []*sender
	receivers []*receiver
}

// Run measures once, and tells progress which fraction is done. Lost messages are counted in the
// result, and are not an error.
func Run(ctx context.Context, c *client.Client, config Config, progress func(fraction float64)) (_ Result, err error) {
	queue, err := c.Queue(ctx, config.Queue)
	if err != nil {
		return Result{}, err
	}
	prefix := "roqctl-bench." + rand.Text()[:8]
	r := &run{Config: config, prefix: prefix, keys: keysFor(queue, prefix), filler: newFiller(config.Size)}
	defer func() {
		err = errors.Join(err, r.close())
		if sent, _ := r.counts(); sent > 0 && queue.Keyed != nil && queue.Keyed.KeepLast {
			err = errors.Join(err, r.forgetKeys(ctx, c))
		}
	}()
	if err := r.open(ctx, c); err != nil {
		return Result{}, err
	}
	if err := r.measure(ctx, progress); err != nil {
		return Result{}, err
	}
	return r.result(), nil
}

func (r *run) open(ctx context.Context, c *client.Client) error {
	for range r.Subscribers {
		s, err := c.Subscribe(ctx, r.Queue, r.prefix)
		if err != nil {
			return err
		}
		r.receivers = append(r.receivers, &receiver{subscriber: s, latencies: newHistogram()})
	}
	for id := range int64(r.Publishers) {
		p, err := c.PublisherWith(ctx, client.PublisherConfig{Queue: r.Queue, Compress: r.Compress})
		if err != nil {
			return err
		}
		r.senders = append(r.senders, &sender{publisher: p, id: id})
	}
	return nil
}

func (r *run) close() (err error) {
	for _, s := range r.senders {
		_ = s.publisher.Abort() // Only a run that has failed already leaves messages unconfirmed.
	}
	for _, s := range r.receivers {
		err = errors.Join(err, s.subscriber.Close())
	}
	return err
}

func (r *run) measure(ctx context.Context, progress func(float64)) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	r.start = time.Now()
	for _, s := range r.receivers {
		group.Go(func() error { return s.receive(ctx, r.start) })
	}
	var sending atomic.Int64
	sending.Store(int64(len(r.senders)))
	for _, s := range r.senders {
		group.Go(func() error {
			defer sending.Add(-1)
			return s.send(ctx, r)
		})
	}
	group.Go(func() error {
		err := r.awaitDelivery(ctx, &sending, progress)
		if err == nil {
			stop()
		}
		return err
	})
	return group.Wait()
}

// awaitDelivery returns when the publishers are done, and all has arrived or nothing more does.
func (r *run) awaitDelivery(ctx context.Context, sending *atomic.Int64, progress func(float64)) error {
	var before int64
	for lastActive := time.Now(); clock.Sleep(ctx, pollPeriod) == nil; {
		confirmed := sending.Load() == 0 // This is read first, so that the counts below are final.
		sent, received := r.counts()
		if !confirmed || received != before {
			before, lastActive = received, time.Now()
		}
		if r.Messages > 0 {
			progress(float64(sent) / float64(r.Messages))
		} else {
			progress(min(1, float64(time.Since(r.start))/float64(r.Duration)))
		}
		if confirmed && received >= sent*int64(r.Subscribers) || time.Since(lastActive) > idleTimeout {
			return nil
		}
	}
	return context.Cause(ctx)
}

func (r *run) counts() (sent, received int64) {
	for _, s := range r.senders {
		sent += s.sent.Load()
	}
	for _, s := range r.receivers {
		received += s.received.Load()
	}
	return sent, received
}
