package faults

import (
	"cmp"
	"slices"
	"time"
)

const orderedName = "the ordered group"

// checkJobs checks that the jobs of each ordering key have run one at a time, in order, and to their end.
func (c *keyedCheck) checkJobs() {
	crashed, done := map[int64]time.Duration{}, map[message]bool{}
	for _, crash := range c.Group.Crashes {
		crashed[crash.Worker] = crash.Began
	}
	dead := c.deadJobs()
	orders, last := keyOrders{}, map[string]run{}
	for _, r := range slices.SortedStableFunc(slices.Values(c.Group.Runs), func(a, b run) int { return cmp.Compare(a.Began, b.Began) }) {
		f := c.facts[r.message]
		if f == nil {
			c.found.add(invented, orderedName, "%+v", r)
			continue
		}
		done[r.message] = done[r.message] || r.Result == succeeded
		if at, hasCrashed := crashed[r.Worker]; hasCrashed {
			r.Ended = min(r.Ended, at)
		}
		if r.Ended < r.Began {
			continue // A worker that had really crashed would not have begun it.
		}
		if r.Began < f.earliest() {
			c.found.add(early, orderedName, "%v, which was due at %v, at %v", f, f.earliest(), r.Began)
		}
		orders.of(f.orderingKey).next(f, orderedName, &c.found)
		before, hasRun := last[f.orderingKey]
		switch purged, isDead := dead[before.message]; {
		case hasRun && r.Began < before.Ended:
			c.found.add(overlapped, orderedName, "%+v and %+v, of %s", before, r, f.orderingKey)
		case c.HoldOnDead && isDead && r.message != before.message && r.Began < purged:
			c.found.add(passedDeadJob, orderedName, "%+v, before %+v was purged at %v", r, before, purged)
		}
		if r.Ended >= before.Ended {
			last[f.orderingKey] = r
		}
	}
	for _, f := range c.all {
		if _, isDead := dead[f.message]; c.Finished && f.mustArrive() && !done[f.message] && !isDead {
			c.found.add(unfinished, orderedName, "%v at %+v", f, c.places.places[f.message])
		}
	}
}

// deadJobs returns each job that was listed as dead, with the first time at which it may have been purged.
func (c *keyedCheck) deadJobs() map[message]time.Duration {
	dead := map[message]time.Duration{}
	for _, l := range c.Group.Listings {
		for _, job := range l.Jobs {
			dead[job.message] = forever
		}
	}
	for _, call := range c.Group.Calls {
		for _, m := range call.Jobs {
			dead[m] = min(dead[m], call.Began)
		}
	}
	return dead
}
