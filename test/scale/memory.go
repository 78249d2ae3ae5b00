package main

import (
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon/settings"
)

// memorySetting describes the cluster of a case that tries --max-memory.
type memorySetting struct {
	maxMemory, maxMessage int
	hostCount             int
	secure                bool
	// hold is how long the load stays on once it is in place.
	hold time.Duration
}

var (
	oneHost    = memorySetting{maxMemory: 1024 * mebibyte, maxMessage: 16 * mebibyte, hostCount: 1, hold: 5 * time.Second}
	threeHosts = memorySetting{maxMemory: 1024 * mebibyte, maxMessage: 16 * mebibyte, hostCount: 3, hold: 5 * time.Second}
	withTLS    = memorySetting{maxMemory: 1024 * mebibyte, maxMessage: 16 * mebibyte, hostCount: 1, hold: 5 * time.Second, secure: true}
)

// memoryRig is a rig whose cluster has a memorySetting.
type memoryRig struct {
	*rig
	memorySetting
}

// A load puts n of something on a cluster, and returns when they are in place or done.
type load func(r memoryRig, n int)

// under returns the case that measures each host's peak RSS under a load. Well-behaved clients publish
// and receive small messages throughout, and one of the largest size at the end.
func (setting memorySetting) under(apply load) func(*rig, int) {
	return func(base *rig, n int) {
		r := memoryRig{base, setting}
		r.start(r.hostCount, r.secure, func(o *settings.Options) { o.MaxMemory, o.MaxMessage = int64(r.maxMemory), int64(r.maxMessage) })
		var slowestBurst, largest time.Duration
		defer func() { // The peak often explains a failure.
			r.reportPeaks()
			r.report(
				figure{name: "slowest burst of small messages", value: slowestBurst.Seconds(), unit: "s"},
				figure{name: "a message of the largest size", value: largest.Seconds(), unit: "s"})
		}()
		steady := r.startSteadyLoads(bsonproto.Storage{})
		apply(r, n)
		r.sleep(r.hold)
		largest = r.timeLargestMessage()
		for _, l := range steady {
			l.stop()
			slowestBurst = max(slowestBurst, l.slowestBurst)
		}
	}
}

// reportPeaks reports the peak of the host that needed the most memory, and the evictions of all.
func (r memoryRig) reportPeaks() {
	var peak, evictions float64
	for _, host := range r.hosts {
		peak = max(peak, float64(host.Process().PeakRSS()))
		evictions += r.metrics(host)["roq_memory_evictions_total"]
	}
	r.report(
		figure{name: "peak RSS", value: peak / mebibyte, unit: "MiB", limit: float64(r.maxMemory) / mebibyte},
		figure{name: "disconnected to free memory", value: evictions, unit: "peers"})
}

// timeLargestMessage returns how long one of the largest messages takes through a durable queue, to
// a Go subscriber and to a socket at the gateway.
func (r memoryRig) timeLargestMessage() time.Duration {
	const queue = "largest"
	began := time.Now()
	r.fill(queue, 1, r.maxMessage)
	r.expectAtSubscriber(r.subscriberFrom(queue, client.FromStart), 0, 1)
	r.expectReplay(r.dealer("REPLAY", queue+"/", "start"), 1)
	return time.Since(began)
}
