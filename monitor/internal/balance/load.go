// Package balance decides which publisher uses which Exchange, and when a queue grows or shrinks. Its functions are pure.
package balance

import (
	"cmp"
	"fmt"
	"math"
	"slices"
)

// Publisher is one publisher's share of a queue's load.
type Publisher struct {
	ID string
	// Rate is payload bytes a second.
	Rate float64
	// Pinned is true for a publisher that cannot be moved, or is moving already.
	Pinned bool
}

// Exchange is one Exchange, and the publishers that it has or is about to have.
type Exchange struct {
	Epoch int64
	// Open is true if the Exchange takes new publishers.
	Open bool
	// Retiring is true if the Exchange is being removed. One that is neither open nor retiring is starting.
	Retiring bool
	// ID and Host name the Exchange and its host, and CPU and RAM are that host's load in percent.
	ID         int
	Host       string
	CPU, RAM   float64
	Publishers []Publisher
	// Rate is the sum of its publishers' rates.
	Rate float64
}

// Add counts p toward the Exchange.
func (x *Exchange) Add(p Publisher) {
	x.Publishers = append(x.Publishers, p)
	x.Rate += p.Rate
}

// quietRate is the traffic below which only the number of publishers matters.
const quietRate = 1 << 20

// LeastLoaded returns the open Exchange that suits a new publisher best, or nil if none is open. An Exchange's
// share of the publishers and its share of the traffic count alike.
func LeastLoaded(exchanges []*Exchange) *Exchange {
	publishers, rate := 1.0, 0.0
	for _, x := range exchanges {
		publishers += float64(len(x.Publishers))
		rate += x.Rate
	}
	share := func(x *Exchange) float64 { return float64(len(x.Publishers))/publishers + x.Rate/max(rate, quietRate) }
	return cheapest(exchanges, share, func(x *Exchange) bool { return x.Open })
}

// queue is a private copy of a sample, on which moves can be tried.
type queue struct {
	open               []*Exchange
	starting, retiring int
	limits             Limits
	ratesUnreliable    bool // because of recent moves
}

func newQueue(s Sample) *queue {
	q := &queue{}
	if s.Limits != nil {
		q.limits = *s.Limits
	}
	for _, x := range sortedCopy(s.Exchanges) {
		switch {
		case x.Retiring:
			q.retiring++
		case x.Open:
			q.open = append(q.open, x)
		default:
			q.starting++
		}
	}
	return q
}

// sortedCopy puts the oldest Exchange and the heaviest publisher first, and adds up the rates in
// that order, so that not even rounding depends on the order of the input.
func sortedCopy(exchanges []*Exchange) []*Exchange {
	copies := make([]*Exchange, len(exchanges))
	for i, original := range exchanges {
		x := *original
		x.Publishers = slices.Clone(x.Publishers)
		slices.SortFunc(x.Publishers, heaviestFirst)
		x.Rate = 0
		for _, p := range x.Publishers {
			x.Rate += p.Rate
		}
		copies[i] = &x
	}
	slices.SortFunc(copies, func(a, b *Exchange) int { return cmp.Compare(a.Epoch, b.Epoch) })
	return copies
}

func heaviestFirst(a, b Publisher) int {
	if a.Rate != b.Rate {
		return cmp.Compare(b.Rate, a.Rate)
	}
	return cmp.Compare(a.ID, b.ID)
}

// movable is false for a publisher without an ID too, as no notice could name it.
func (p Publisher) movable() bool { return !p.Pinned && p.ID != "" }

func (q *queue) size() int { return len(q.open) + q.starting }

// totals adds up the publishers and their rates. A rate above most counts as most.
func (q *queue) totals(most float64) (publishers, rate float64) {
	for _, x := range q.open {
		publishers += float64(len(x.Publishers))
		for _, p := range x.Publishers {
			rate += min(p.Rate, most)
		}
	}
	return publishers, rate
}

func (q *queue) hasEmpty() bool {
	return slices.ContainsFunc(q.open, func(x *Exchange) bool { return len(x.Publishers) == 0 })
}

// maxPublishers is the most publishers that one Exchange should have.
func (l Limits) maxPublishers() int { return cmp.Or(l.Publishers, math.MaxInt) }

// maxRate is the most traffic that one Exchange should have. MeanRate counts too, or an Exchange
// that was added for its sake would stay empty.
func (l Limits) maxRate() float64 {
	return min(cmp.Or(l.Rate, math.Inf(1)), cmp.Or(l.MeanRate, math.Inf(1)))
}

func (l Limits) isHostOverloaded(x *Exchange) bool { return over(x.CPU, l.CPU) || over(x.RAM, l.RAM) }

// describeHostLoad says which limit x's host is over.
func (l Limits) describeHostLoad(x *Exchange) string {
	if over(x.CPU, l.CPU) {
		return fmt.Sprintf("%.0f%% CPU on %s, limit %g%%", x.CPU, x.Host, l.CPU)
	}
	return fmt.Sprintf("%.0f%% RAM on %s, limit %g%%", x.RAM, x.Host, l.RAM)
}

func over(value, limit float64) bool { return limit > 0 && value > limit }

// counted writes "1 publisher" or "4.5 publishers". It rounds up, so that a mean that is just over
// its limit does not read as equal to it.
func counted[N int | float64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%g %ss", math.Ceil(float64(n)*10)/10, noun)
}

// perSecond writes a rate with three digits, as in "1.25 MB/s".
func perSecond(rate float64) string {
	for _, unit := range []string{"B", "kB", "MB"} {
		if rate < 999.5 {
			return fmt.Sprintf("%.3g %s/s", rate, unit)
		}
		rate /= 1000
	}
	return fmt.Sprintf("%.3g GB/s", rate)
}

func (l Limits) describeRate(x *Exchange) string {
	return fmt.Sprintf("%s on Exchange %d, limit %s", perSecond(x.Rate), x.ID, perSecond(l.maxRate()))
}
