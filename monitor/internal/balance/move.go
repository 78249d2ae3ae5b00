package balance

import (
	"fmt"
	"math"
	"slices"
)

// The gaps between these ratios and 1 keep noise from moving publishers to and fro.
const (
	// overloadFactor is the multiple of the mean from which an Exchange is overloaded, when no limit is set.
	overloadFactor = 1.5
	// maxTargetShare is the share of the source's load that the target of a move may reach, with or without a limit.
	maxTargetShare = 0.8
	// maxTargetShareAtMaximum replaces it in a queue that may not grow, where only an even load makes more room.
	maxTargetShareAtMaximum = 0.9
	// fillTo is the share of the rate limit up to which an Exchange has room.
	fillTo = 0.95
	// rateMargin is the multiple of its rate that a publisher needs as room, since one sample can understate the rate.
	rateMargin = 1.2
	// relieveTo is the share of the rate limit at which an overloaded Exchange stops shedding.
	relieveTo = 0.9
)

// rebalance relieves the Exchanges that are overloaded now and were so before. It applies the moves
// to q, and returns them with the epochs that were overloaded in this sample.
func (q *queue) rebalance(before map[int64]bool) (moves []Move, overloaded map[int64]bool) {
	publishers, rate := q.totals(math.Inf(1))
	size := float64(len(q.open))
	overloaded = map[int64]bool{}
	var reliefs []func() []Move
	for _, x := range q.open {
		if planRelief := q.planRelief(x, publishers/size, rate/size); planRelief != nil {
			overloaded[x.Epoch] = true
			if before[x.Epoch] {
				reliefs = append(reliefs, planRelief)
			}
		}
	}
	for _, relieve := range reliefs {
		moves = append(moves, relieve()...)
	}
	return moves, overloaded
}

// planRelief returns a function that moves publishers off x, or nil if x is not overloaded.
func (q *queue) planRelief(x *Exchange, meanPublishers, meanRate float64) func() []Move {
	limits, publishers := q.limits, len(x.Publishers)
	anywhere := func(*Exchange) bool { return true }
	if publishers > limits.maxPublishers() {
		reason := fmt.Sprintf("%s on Exchange %d, limit %d", counted(publishers, "publisher"), x.ID, limits.Publishers)
		return func() []Move { return q.shedPublishers(x, limits.Publishers, anywhere, reason) }
	}
	if limit := limits.maxRate(); x.Rate > limit {
		reason, ceiling := limits.describeRate(x), maxTargetShare*x.Rate
		if limits.Max > 0 && q.size() >= limits.Max {
			ceiling = maxTargetShareAtMaximum * x.Rate
		}
		fits := func(to *Exchange, p Publisher) bool {
			return to.Rate+p.Rate <= ceiling || to.Rate+rateMargin*p.Rate <= fillTo*limit
		}
		goal := relieveTo * limit
		if q.hasEmpty() { // A full link hides how much more the publishers would send, so a new Exchange takes its whole share at once.
			goal = min(goal, meanRate)
		}
		return func() []Move { return q.shedRate(x, goal, fits, anywhere, reason) }
	}

	hostOverloaded := limits.isHostOverloaded(x)
	if !hostOverloaded && (limits.Publishers > 0 || limits.Rate > 0 || limits.MeanRate > 0) {
		return nil
	}
	factor, reason := overloadFactor, fmt.Sprintf("%s on Exchange %d, mean %s", perSecond(x.Rate), x.ID, perSecond(meanRate))
	if hostOverloaded {
		reason = limits.describeHostLoad(x)
		if q.hasEmpty() {
			factor = 1 // Among many Exchanges, the one that was added to relieve this host hardly lowers the mean.
		}
	}
	hostHasRoom := func(to *Exchange) bool { return !limits.isHostOverloaded(to) }
	if x.Rate >= quietRate && x.Rate > factor*meanRate {
		ceiling := min(maxTargetShare*x.Rate, fillTo*limits.maxRate())
		fits := func(to *Exchange, p Publisher) bool { return to.Rate+p.Rate <= ceiling }
		return func() []Move { return q.shedRate(x, meanRate, fits, hostHasRoom, reason) }
	}
	if hostOverloaded && meanRate < quietRate && float64(publishers) > factor*meanPublishers {
		return func() []Move { return q.shedPublishers(x, int(math.Ceil(meanPublishers)), hostHasRoom, reason) }
	}
	return nil
}

// shedPublishers moves x's lightest publishers until it has goal of them, or no move evens the counts.
func (q *queue) shedPublishers(x *Exchange, goal int, allowed func(*Exchange) bool, reason string) []Move {
	var moves []Move
	for i := len(x.Publishers) - 1; i >= 0 && len(x.Publishers) > goal; i-- {
		p := x.Publishers[i]
		if !p.movable() {
			continue
		}
		// Room for one more publisher comes first: that limit is exact, and rates are not.
		cost := func(to *Exchange) float64 {
			n := float64(len(to.Publishers))
			if len(to.Publishers) < q.limits.maxPublishers() && to.Rate+p.Rate <= q.limits.maxRate() {
				return -1 / (n + 1)
			}
			return n
		}
		to := cheapest(q.open, cost, func(to *Exchange) bool { return len(to.Publishers)+1 < len(x.Publishers) && allowed(to) })
		if to == nil {
			break
		}
		moves = append(moves, transfer(x, i, to, reason))
	}
	return moves
}

// shedRate moves x's heaviest publishers that fit elsewhere, until its rate is at goal.
func (q *queue) shedRate(x *Exchange, goal float64, fits func(*Exchange, Publisher) bool, allowed func(*Exchange) bool, reason string) []Move {
	target := func() *Exchange {
		return cheapest(q.open,
			func(to *Exchange) float64 { return to.Rate },
			func(to *Exchange) bool {
				return to != x && len(to.Publishers) < q.limits.maxPublishers() && allowed(to)
			})
	}
	var moves []Move
	for i, to := 0, target(); to != nil && i < len(x.Publishers) && x.Rate > goal; {
		p := x.Publishers[i]
		if !p.movable() || p.Rate == 0 || !fits(to, p) || to.Rate+p.Rate >= x.Rate {
			i++
			continue
		}
		moves = append(moves, transfer(x, i, to, reason))
		to = target()
	}
	return moves
}

// cheapest returns the allowed Exchange that costs least, the first on a tie, or nil.
func cheapest(exchanges []*Exchange, cost func(*Exchange) float64, allowed func(*Exchange) bool) *Exchange {
	var best *Exchange
	for _, x := range exchanges {
		if allowed(x) && (best == nil || cost(x) < cost(best)) {
			best = x
		}
	}
	return best
}

// transfer moves from's publisher i, and pins it so that one decision moves it only once.
func transfer(from *Exchange, i int, to *Exchange, reason string) Move {
	p := from.Publishers[i]
	from.Publishers = slices.Delete(from.Publishers, i, i+1)
	from.Rate -= p.Rate
	p.Pinned = true
	to.Add(p)
	return Move{Publisher: p.ID, From: from.Epoch, To: to.Epoch, Reason: reason}
}

// Evacuate returns the moves that empty the retiring Exchanges. Unlike [Decide], it may be called at any time.
func Evacuate(exchanges []*Exchange) []Move {
	if !slices.ContainsFunc(exchanges, func(x *Exchange) bool { return x.Retiring }) {
		return nil
	}
	type evacuee struct {
		Publisher
		from *Exchange
	}
	var evacuees []evacuee
	var staying []*Exchange
	for _, x := range sortedCopy(exchanges) {
		if !x.Retiring {
			staying = append(staying, x)
			continue
		}
		for _, p := range x.Publishers {
			if p.movable() {
				evacuees = append(evacuees, evacuee{p, x})
			}
		}
	}
	slices.SortStableFunc(evacuees, func(a, b evacuee) int { return heaviestFirst(a.Publisher, b.Publisher) })

	var moves []Move
	for _, p := range evacuees {
		to := LeastLoaded(staying)
		if to == nil {
			return nil
		}
		to.Add(p.Publisher)
		moves = append(moves, Move{p.ID, p.from.Epoch, to.Epoch, fmt.Sprintf("Exchange %d is retiring", p.from.ID)})
	}
	return moves
}
