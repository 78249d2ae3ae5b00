package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
)

const (
	soakHosts = 3
	// A soak is sampled each minute, and a short one often enough to have leastSamples.
	leastSamples = 8
	// restBetween keeps the churn modest.
	restBetween = 400 * time.Millisecond
)

// soak churns a secured cluster, under a steady load, and checks that the hosts do not grow.
func soak(ctx context.Context, r *rig, seconds int) (figures, error) {
	c, err := startSoak(ctx, r)
	if err != nil {
		return nil, err
	}
	all, ctx := errgroup.WithContext(ctx)
	over := make(chan struct{})
	for _, storage := range []*bsonproto.Storage{nil, {MaxBytes: 16 * mebibyte}} {
		load, err := startSteady(ctx, c, storage)
		if err != nil {
			close(over)
			return nil, errors.Join(err, all.Wait())
		}
		all.Go(func() error { return load.run(ctx, over) })
	}
	var samples []usage
	all.Go(func() (err error) {
		defer close(over)
		samples, err = churnAndSample(ctx, r, c, time.Duration(seconds)*time.Second)
		return err
	})
	if err := all.Wait(); err != nil {
		return nil, err
	}
	var spent time.Duration
	for _, host := range r.hosts {
		cpu, err := host.cpu(context.WithoutCancel(ctx)) // Wait has ended ctx
		if spent += cpu; err != nil {
			return nil, err
		}
	}
	return append(growth(samples), figure{name: "CPU of all hosts", value: 100 * spent.Seconds() / float64(seconds), unit: "% of a core"}), nil
}

func startSoak(ctx context.Context, r *rig) (*client.Client, error) {
	if err := r.secure(); err != nil {
		return nil, err
	}
	for range soakHosts {
		if _, err := r.start(ctx, "--stat-period=5s"); err != nil {
			return nil, err
		}
	}
	return r.connect(ctx)
}

// churnAndSample samples only between two rounds of churn, when the cluster has the same queues and
// clients each time.
func churnAndSample(ctx context.Context, r *rig, c *client.Client, span time.Duration) (samples []usage, err error) {
	count := max(leastSamples, int(span/time.Minute))
	fmt.Printf("%8s %7s %11s %12s %10s %8s\n", "time", "rounds", "goroutines", "descriptors", "heap, MB", "RSS, MB")
	for began, rounds := time.Now(), 0; len(samples) < count; {
		if err := errors.Join(churn(ctx, r, c, rounds), pause(ctx, restBetween)); err != nil {
			return nil, fmt.Errorf("round %d: %w", rounds, err)
		}
		if rounds++; time.Since(began) < span*time.Duration(len(samples)+1)/time.Duration(count) {
			continue
		}
		u, err := settledUsage(ctx, r)
		if err != nil {
			return nil, err
		}
		samples = append(samples, u)
		fmt.Printf("%8v %7d %11.0f %12.0f %10.2f %8.1f\n", time.Since(began).Round(time.Second), rounds, u.goroutines, u.descriptors, u.heap/1e6, u.rss/1e6)
	}
	return samples, nil
}

// settledUsage sums over the hosts, since work moves among them. It takes the least of some readings:
// what is only on its way out is gone in one of them, and a leak is in all.
func settledUsage(ctx context.Context, r *rig) (least usage, err error) {
	for i := range 3 {
		if err := pause(ctx, time.Second); err != nil {
			return least, err
		}
		var sum usage
		for _, host := range r.hosts {
			u, err := host.usage(ctx)
			if err != nil {
				return least, err
			}
			sum = usage{rss: sum.rss + u.rss, heap: sum.heap + u.heap, goroutines: sum.goroutines + u.goroutines, descriptors: sum.descriptors + u.descriptors}
		}
		if i == 0 {
			least = sum
		}
		least = lesser(least, sum)
	}
	return least, nil
}

func lesser(a, b usage) usage {
	return usage{rss: min(a.rss, b.rss), heap: min(a.heap, b.heap), goroutines: min(a.goroutines, b.goroutines), descriptors: min(a.descriptors, b.descriptors)}
}

// growth compares the median of the last quarter of the samples with that of the second. The first is
// the warm-up. One goroutine or descriptor lost in each round would exceed the limits within a minute.
func growth(samples []usage) figures {
	quarter := len(samples) / 4
	of := func(read func(usage) float64) float64 {
		median := func(part []usage) float64 {
			var values []float64
			for _, u := range part {
				values = append(values, read(u))
			}
			slices.Sort(values)
			return values[(len(values)-1)/2]
		}
		return median(samples[len(samples)-quarter:]) - median(samples[quarter:2*quarter])
	}
	return figures{
		{name: "growth in goroutines", value: of(func(u usage) float64 { return u.goroutines }), limit: 15},
		{name: "growth in descriptors", value: of(func(u usage) float64 { return u.descriptors }), limit: 10},
		{name: "growth in live heap", value: of(func(u usage) float64 { return u.heap }) / 1e6, unit: "MB", limit: 2},
	}
}
