package balance

import (
	"cmp"
	"fmt"
	"math"
	"slices"
)

// scaleInBelow is the share of every limit that the load must stay under with one Exchange fewer.
const scaleInBelow = 0.7

// scaleOutReason says why the queue needs one more Exchange, or returns "". It compares only the Exchanges in
// overloaded with the Rate limit.
func (q *queue) scaleOutReason(overloaded map[int64]bool) string {
	limits, size := q.limits, float64(len(q.open))
	// No number of Exchanges satisfies a publisher that is over the limit by itself.
	publishers, rate := q.totals(limits.MeanRate)
	if over(publishers/size, float64(limits.Publishers)) {
		return fmt.Sprintf("%s per Exchange, limit %d", counted(publishers/size, "publisher"), limits.Publishers)
	}
	if q.ratesUnreliable {
		return ""
	}
	if over(rate/size, limits.MeanRate) {
		_, actual := q.totals(math.Inf(1))
		return fmt.Sprintf("%s per Exchange, limit %s", perSecond(actual/size), perSecond(limits.MeanRate))
	}
	if q.hasEmpty() {
		return "" // Another Exchange would stay empty too.
	}
	for _, x := range q.open {
		if overloaded[x.Epoch] && over(x.Rate, limits.Rate) && worthSplitting(x, limits.Rate) {
			return limits.describeRate(x)
		}
		if limits.isHostOverloaded(x) && len(x.Publishers) >= 2 {
			return limits.describeHostLoad(x)
		}
	}
	return ""
}

// worthSplitting is true if an empty Exchange would really relieve x.
func worthSplitting(x *Exchange, limit float64) bool {
	var heaviest, pinned float64
	for _, p := range x.Publishers {
		heaviest = max(heaviest, p.Rate)
		if !p.movable() {
			pinned += p.Rate
		}
	}
	indivisible := max(heaviest, pinned)
	return indivisible <= max(limit, maxTargetShare*x.Rate) || x.Rate-indivisible > limit
}

// removable returns the Exchange that the queue could best do without, and why, or nil.
func (q *queue) removable() (*Exchange, string) {
	limits, fewer := q.limits, float64(len(q.open)-1)
	publishers, rate := q.totals(limits.maxRate())
	near := func(value, limit float64) bool { return limit > 0 && value >= scaleInBelow*limit }
	if near(publishers/fewer, float64(limits.Publishers)) || near(rate/fewer, limits.maxRate()) {
		return nil, ""
	}
	for _, x := range q.open {
		// The retiree's work lands on the others' CPUs. A host's RAM hardly follows its publishers.
		if near(x.CPU*(fewer+1)/fewer, limits.CPU) || near(x.RAM, limits.RAM) {
			return nil, ""
		}
	}
	for _, x := range q.cheapestFirst() {
		if q.fitsWithout(x) {
			_, actual := q.totals(math.Inf(1))
			return x, fmt.Sprintf("%s and %s fit on %s",
				counted(publishers, "publisher"), perSecond(actual), counted(fewer, "Exchange"))
		}
	}
	return nil, ""
}

// cheapestFirst orders the open Exchanges by what it costs to empty them, the newest first on a tie.
func (q *queue) cheapestFirst() []*Exchange {
	pinned := map[*Exchange]int{}
	for _, x := range q.open {
		for _, p := range x.Publishers {
			if !p.movable() {
				pinned[x]++
			}
		}
	}
	return slices.SortedFunc(slices.Values(q.open), func(a, b *Exchange) int {
		return cmp.Or(
			cmp.Compare(pinned[a], pinned[b]),
			cmp.Compare(len(a.Publishers), len(b.Publishers)),
			cmp.Compare(max(a.Rate, quietRate), max(b.Rate, quietRate)),
			cmp.Compare(b.Epoch, a.Epoch))
	})
}

// fitsWithout places retiree's publishers as Evacuate would, and checks that each finds room.
// Pinned ones count too, since they come back when their Exchange stops.
func (q *queue) fitsWithout(retiree *Exchange) bool {
	var others []*Exchange
	for _, x := range q.open {
		if x != retiree {
			trial := *x
			trial.Publishers = slices.Clip(x.Publishers)
			others = append(others, &trial)
		}
	}
	for _, p := range retiree.Publishers {
		to := LeastLoaded(others)
		to.Add(p)
		if len(to.Publishers) > q.limits.maxPublishers() || p.Rate > 0 && to.Rate > fillTo*q.limits.maxRate() {
			return false
		}
	}
	return true
}
