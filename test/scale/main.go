// Command scale checks on a real roqd that cost grows no faster than the work. It runs each case at
// a tenth of its size and then whole, prints the figures, and fails if one misses its target.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"time"

	"github.com/roq-go/roq/internal/testkit"
)

// scaleCase is one measurement. Each run has a rig of its own.
type scaleCase struct {
	name string
	size int
	unit string
	run  func(r *rig, size int)
}

func cases() []scaleCase {
	plain, gateway := (*rig).viaPlainPorts, (*rig).viaGateway
	return []scaleCase{
		{"plain-sub", 10_000, "idle connections", idle(subSockets(plain), inTheClear)},
		{"plain-push", 10_000, "idle connections", idle(pushSockets(plain), inTheClear)},
		{"gateway-sub", 10_000, "idle connections", idle(subSockets(gateway), inTheClear)},
		{"gateway-push", 10_000, "idle connections", idle(pushSockets(gateway), inTheClear)},
		{"go-sub", 10_000, "idle connections", idle(goSubscribers, inTheClear)},
		{"tls-sub", 10_000, "idle connections", idle(subSockets(gateway), overTLS)},
		{"frozen", 100, "frozen subscribers", frozen},
		{"queues", 1000, "queues", manyQueues(1, 5)},
		{"replicated-queues", 10_000, "queues on three hosts", manyQueues(3, 10)},
		{"biglog", 10_000, "MB", bigLog},
		{"failing-jobs", 1_000_000, "jobs", failingJobs},
		{"export", 2000, "MB", exportAndImport},
		{"rolling-restarts", 20, "restarts of three hosts", rollingRestarts},
		{"delayed", 1_000_000, "delayed messages", delaysUnderFaults},
		{"punctual", 10_000, "delayed messages", punctualDelays},
		{"split", 100_000, "remembered IDs", splitPauses},
		{"held-key", 1_000_000, "keys, and jobs behind a failing one", heldKey},
		{"memory-replay-large", 20, "stalled REPLAY sockets", oneHost.under(stalledReplays(true))},
		{"memory-replay-small", 1000, "stalled REPLAY sockets", oneHost.under(stalledReplays(false))},
		{"memory-publishers", 100, "publishers", oneHost.under(publishers(true, 1))},
		{"memory-groups", 64, "idle groups", oneHost.under(idleGroups)},
		{"memory-replay-crowd", 100, "stalled REPLAY sockets", oneHost.under(stalledReplays(true))},
		{"memory-subscribers", 40, "stalled Go subscribers", oneHost.under(stalledSubscribers)},
		{"memory-subs", 100, "stalled SUB sockets", oneHost.under(stalledSubs)},
		{"memory-workers", 60, "stalled WORK sockets", oneHost.under(stalledWorkers)},
		{"memory-pushes", 100, "PUSH sockets", oneHost.under(pushes)},
		{"memory-transient", 100, "publishers", oneHost.under(publishers(false, 1))},
		{"memory-peeks", 8, "peeks at a time", oneHost.under(peeks)},
		{"memory-tls", 100, "publishers", withTLS.under(publishers(true, 1))},
		{"memory-replicated-replay", 20, "stalled REPLAY sockets", threeHosts.under(stalledReplays(true))},
		{"memory-replicated", 100, "publishers", threeHosts.under(publishers(true, 1))},
		{"memory-replicated-queues", 100, "publishers, to 50 queues", threeHosts.under(publishers(true, 50))},
	}
}

func main() {
	roqd := flag.String("roqd", "bin/roqd", "the `program` to measure")
	size := flag.Int("size", 0, "run each case once, at this size")
	span := flag.Duration("soak", 0, "run no cases, but churn a cluster for this long")
	flag.Parse()
	testkit.Main("scale", func(ctx context.Context) error {
		if *span == 0 {
			return runCases(ctx, *roqd, flag.Args(), *size)
		}
		_, err := scaleCase{name: "soak", unit: "seconds", run: soak}.measure(ctx, *roqd, int(span.Seconds()), nil)
		return err
	})
}

func runCases(ctx context.Context, roqd string, names []string, size int) error {
	var known []string
	for _, c := range append(cases(), networkCases()...) {
		known = append(known, c.name)
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			return fmt.Errorf("there is no case %q: choose from %v", name, known)
		}
	}
	var failures []error
	for _, c := range cases() {
		if len(names) > 0 && !slices.Contains(names, c.name) {
			continue
		}
		sizes := []int{c.size / 10, c.size}
		if size > 0 {
			sizes = []int{size}
		}
		var smaller figures
		for _, size := range sizes {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			found, err := c.measure(ctx, roqd, size, smaller)
			smaller = found
			if err != nil {
				failures = append(failures, fmt.Errorf("%s at %d: %w", c.name, size, err))
			}
		}
	}
	for _, c := range networkCases() {
		if ctx.Err() != nil || len(names) > 0 && !slices.Contains(names, c.name) {
			continue
		}
		if err := c.measureConfined(ctx, roqd, cmp.Or(size, c.size)); err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", c.name, err))
		}
	}
	return errors.Join(append(failures, context.Cause(ctx))...)
}

// measure runs the case once, and prints its figures, also those that a failed run has come to.
func (c scaleCase) measure(ctx context.Context, roqd string, size int, tenth figures) (found figures, err error) {
	began := time.Now()
	err = testkit.Run(ctx, "", func(s *testkit.Scope) {
		r := &rig{Scope: s, program: roqd}
		defer func() {
			found = append(r.figures, r.figures.against(tenth)...)
			fmt.Printf("%s: %d %s, in %v\n%v", c.name, size, c.unit, time.Since(began).Round(time.Second), found)
			if err := found.misses(); err != nil {
				s.Errorf("%w", err)
			}
		}()
		c.run(r, size)
	})
	return found, err
}
