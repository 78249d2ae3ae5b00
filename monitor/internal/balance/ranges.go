package balance

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/keyspace"
)

// This file judges one sample of a keyed queue's ranges, and keys.go decides when to act on that.

const (
	// A part of a range is worth a move if it has reliefShare of the limit, and noiseShare of its range's load.
	reliefShare, noiseShare = 0.1, 0.02
	// idleShare is the share of the limit below which a range may join a neighbour however busy. It is far below
	// reliefShare, so that the range is not split off again.
	idleShare = 0.01
)

// Range is the keys of one Exchange, with their load. It has no publishers of its own.
type Range struct {
	Exchange
	Keys    bsonproto.KeyRange
	Load    keyspace.Load
	Hottest *bsonproto.HotKey
}

func (r Range) hottestRate() float64 { return cmp.Or(r.Hottest, new(bsonproto.HotKey)).Share * r.Rate }

// ranges is a private copy of a sample's ranges, in the order of their keys.
type ranges struct {
	all    []Range
	limits Limits
	// mean is their meanRate.
	mean float64
}

func newRanges(s KeySample) ranges {
	q := ranges{all: slices.Clone(s.Ranges), limits: s.Limits}
	for i, r := range q.all {
		q.all[i].Rate = r.Load.Rate()
	}
	q.mean = q.meanRate(len(q.all))
	return q
}

// meanRate returns the mean over so many Exchanges. No number of them satisfies a key that is over the limit by itself.
func (q ranges) meanRate(exchanges int) (mean float64) {
	for _, r := range q.all {
		mean += (r.Rate - max(r.hottestRate()-q.limits.MeanRate, 0)) / float64(exchanges)
	}
	return mean
}

// capacities returns the most traffic that r may have by each of the limits. A host's load is taken to follow the traffic.
func (q ranges) capacities(r Range) (byRate, byMean, byHost float64) {
	byRate, byMean, byHost = cmp.Or(q.limits.Rate, math.Inf(1)), math.Inf(1), math.Inf(1)
	if over(q.mean, q.limits.MeanRate) {
		byMean = q.limits.MeanRate
	}
	if over(r.CPU, q.limits.CPU) {
		byHost = r.Rate * q.limits.CPU / r.CPU
	}
	if over(r.RAM, q.limits.RAM) {
		byHost = min(byHost, r.Rate*q.limits.RAM/r.RAM)
	}
	return byRate, byMean, byHost
}

func (q ranges) capacity(r Range) float64 {
	byRate, byMean, byHost := q.capacities(r)
	return min(byRate, byMean, byHost)
}

func (q ranges) isOverloaded(r Range) bool { return r.Rate > q.capacity(r) }

// whyOverloaded names the limit that r is furthest over.
func (q ranges) whyOverloaded(r Range) string {
	switch byRate, byMean, _ := q.capacities(r); q.capacity(r) {
	case byRate:
		return fmt.Sprintf("%s on Exchange %d, limit %s", perSecond(r.Rate), r.ID, perSecond(byRate))
	case byMean:
		return fmt.Sprintf("%s per Exchange, limit %s", perSecond(q.mean), perSecond(byMean))
	}
	return q.limits.describeHostLoad(&r.Exchange)
}

// leastRelief returns the least traffic that is worth a move for the sake of an overloaded range.
func (q ranges) leastRelief(r Range) float64 {
	return max(reliefShare*q.capacity(r), noiseShare*r.Rate)
}

// isDivisible reports whether another Exchange would really relieve an overloaded range.
func (q ranges) isDivisible(r Range) bool { return r.Load.Half().BytesPerSecond >= q.leastRelief(r) }

// hasHotKey reports whether one key keeps r overloaded, whatever is split off. A key with little traffic is not blamed
// for a busy host.
func (q ranges) hasHotKey(r Range) bool {
	isToBlame := r.Rate > q.limits.maxRate() || r.Rate > quietRate
	return q.isOverloaded(r) && r.Hottest != nil && isToBlame && (r.hottestRate() > q.capacity(r) || !q.isDivisible(r))
}

// fits reports whether r stays below a share of every limit with more traffic, which comes from another range.
func (q ranges) fits(r, from Range, more, share float64) bool {
	isBelow := func(value, limit float64) bool { return limit == 0 || value < share*limit }
	cpu := r.CPU
	if more > 0 && r.Host != from.Host { // The work lands on this host's CPU. Its RAM hardly follows the traffic.
		cpu += from.CPU * more / from.Rate
	}
	return r.Rate+more < share*q.limits.maxRate() && isBelow(cpu, q.limits.CPU) && isBelow(r.RAM, q.limits.RAM)
}

// bestShift returns the move of an end of range i to a neighbour that leaves the two most even, and the neighbour below
// a share of every limit. It is for the sake of an overloaded range, and goes away from that. It returns nil if no move is worth it.
func (q ranges) bestShift(i, overloaded int, share float64) (best *bsonproto.KeyMove) {
	source := q.all[i]
	lowestPeak := source.Rate - q.leastRelief(q.all[overloaded])
	for _, end := range source.Load.Ends() {
		next := i + 1
		if end.From == source.Keys.From {
			next = i - 1
		}
		if next < 0 || next == len(q.all) || (next-i)*(i-overloaded) < 0 {
			continue
		}
		target, rate := q.all[next], end.BytesPerSecond
		peak := max(source.Rate-rate, target.Rate+rate)
		if peak < lowestPeak && q.fits(target, source, rate, share) {
			best, lowestPeak = &bsonproto.KeyMove{KeyRange: end.KeyRange, Source: source.ID, Target: target.ID}, peak
		}
	}
	return best
}

// shiftAway returns the nearest move that takes load away from range i. If its neighbours have no room, they first hand keys
// on to theirs.
func (q ranges) shiftAway(i int) *bsonproto.KeyMove {
	shift := q.bestShift(i, i, fillTo)
	for distance := 1; shift == nil && distance < len(q.all); distance++ {
		if lower := i - distance; lower > 0 {
			shift = q.bestShift(lower, i, fillTo)
		}
		if upper := i + distance; shift == nil && upper < len(q.all) {
			shift = q.bestShift(upper, i, fillTo)
		}
	}
	return shift
}

// merge is the lighter of two neighbours, and the heavier, which is to take its keys.
type merge struct{ source, target Range }

func (m merge) rate() float64 { return m.source.Rate + m.target.Rate }

// pair names the two Exchanges, whichever is the lighter.
func (m merge) pair() [2]int {
	return [2]int{min(m.source.ID, m.target.ID), max(m.source.ID, m.target.ID)}
}

// merges returns each pair of neighbours, the cheapest first.
func (q ranges) merges() (all []merge) {
	for i := 1; i < len(q.all); i++ {
		m := merge{q.all[i-1], q.all[i]}
		if cmp.Or(cmp.Compare(m.source.Rate, m.target.Rate), cmp.Compare(m.target.ID, m.source.ID)) > 0 { // The newer goes on a tie.
			m.source, m.target = m.target, m.source
		}
		all = append(all, m)
	}
	slices.SortStableFunc(all, func(a, b merge) int { return cmp.Compare(a.rate(), b.rate()) })
	return all
}

// whyMerge says why the queue would do well without the source of m, or returns "".
func (q ranges) whyMerge(m merge) string {
	limit := q.limits.maxRate()
	switch {
	case q.fits(m.target, m.source, m.source.Rate, scaleInBelow) && !over(q.meanRate(len(q.all)-1), q.limits.MeanRate):
		return fmt.Sprintf("%s on Exchanges %d and %d fit on one", perSecond(m.rate()), m.pair()[0], m.pair()[1])
	case m.source.Rate == 0, m.source.Rate < idleShare*min(limit, m.target.Rate):
		return fmt.Sprintf("Exchange %d has only %s", m.source.ID, perSecond(m.source.Rate))
	}
	return ""
}
