package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/daemon/settings"
)

const (
	soakHosts = 3
	// A soak is sampled each minute, and a short one often enough to have leastSamples.
	leastSamples = 8
	// restBetween keeps the churn modest.
	restBetween = 400 * time.Millisecond
)

// soak churns a secured cluster, under a steady load, and checks that the hosts do not grow.
func soak(r *rig, seconds int) {
	r.start(soakHosts, overTLS, func(o *settings.Options) { o.StatPeriod = 5 * time.Second })
	steady := r.startSteadyLoads(bsonproto.Storage{MaxBytes: 16 * mebibyte})
	samples := r.churnAndSample(time.Duration(seconds) * time.Second)
	for _, l := range steady {
		l.stop()
		fmt.Printf("%s delivered all of %d messages, in order\n", l.queue, l.sent)
	}
	var spent time.Duration
	for _, host := range r.hosts {
		spent += host.Process().CPUTime()
	}
	r.report(growth(samples)...)
	r.report(figure{name: "CPU of all hosts", value: 100 * spent.Seconds() / float64(seconds), unit: "% of a core"})
}

// churnAndSample samples only between two rounds of churn, when the cluster has the same queues and
// clients each time.
func (r *rig) churnAndSample(span time.Duration) (samples []usage) {
	count := max(leastSamples, int(span/time.Minute))
	fmt.Printf("%8s %7s %11s %12s %10s %8s\n", "time", "rounds", "goroutines", "descriptors", "heap, MB", "RSS, MB")
	for began, rounds := time.Now(), 0; len(samples) < count; {
		r.churn(rounds)
		rounds++
		r.sleep(restBetween)
		if time.Since(began) < span*time.Duration(len(samples)+1)/time.Duration(count) {
			continue
		}
		u := r.leastUsage()
		samples = append(samples, u)
		fmt.Printf("%8v %7d %11.0f %12.0f %10.2f %8.1f\n", time.Since(began).Round(time.Second), rounds, u.goroutines, u.descriptors, u.heap/1e6, u.rss/1e6)
	}
	return samples
}

// leastUsage returns the least of three readings: what is about to be freed is gone in one of them,
// and a leak is in all. It sums over the hosts, since work moves among them.
func (r *rig) leastUsage() usage {
	read := func() usage {
		r.sleep(time.Second)
		return r.usage(r.hosts...)
	}
	a, b, c := read(), read(), read()
	return usage{
		rss: min(a.rss, b.rss, c.rss), heap: min(a.heap, b.heap, c.heap),
		goroutines: min(a.goroutines, b.goroutines, c.goroutines), descriptors: min(a.descriptors, b.descriptors, c.descriptors),
	}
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
