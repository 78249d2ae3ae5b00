package faults

import (
	"fmt"
	"maps"
	"slices"
	"time"
)

const (
	storedTwice   violationKind = "stored twice"
	disagreed     violationKind = "in another order than for the live subscriber"
	againstTime   violationKind = "against real time"
	wrongReceipt  violationKind = "a wrong receipt"
	overlapped    violationKind = "two jobs of a key at once"
	passedDeadJob violationKind = "run behind a dead job"
)

// fact is what the whole history says of one message.
type fact struct {
	*publication
	orderingKey string
	// known is the first time at which the message was certain to have a place, or forever.
	known time.Duration
	// rank counts from 1 in the live subscriber's order, and is 0 if that lacks the message.
	rank int
}

func (f *fact) String() string { return fmt.Sprintf("%+v of %s", f.message, f.Key) }

// keyedCheck judges a keyedHistory.
type keyedCheck struct {
	*keyedHistory
	found violations
	// all is in the order of Published.
	all    []*fact
	facts  map[message]*fact
	places messageIndex
}

func (h *keyedHistory) check() violations {
	c := &keyedCheck{keyedHistory: h, facts: map[message]*fact{}, places: indexMessages(nil, nil)}
	for _, p := range h.Published {
		f := &fact{publication: p, orderingKey: p.orderingKey(), known: forever}
		if p.Delay == 0 {
			f.known = p.confirmedAt()
		}
		c.all, c.facts[p.message] = append(c.all, f), f
	}
	named := &view{Name: namedName, Since: -1, Deliveries: h.Named.asReader().Deliveries, Errors: h.Named.Errors}
	if h.Finished {
		named.Through = forever
	}
	views := append(slices.Clone(h.Views), named)
	for i, v := range views {
		for n, d := range v.Deliveries {
			if f := c.notePlace(d, v.Name); f != nil && i == 0 && f.rank == 0 {
				f.rank = n + 1
			}
		}
	}
	for _, v := range views {
		c.checkOrder(v)
		c.checkComplete(v)
	}
	history{Named: &h.Named, Disturbances: []span{{0, forever}}}.checkCommits(&c.found)
	c.checkReceipts()
	c.checkLastValues()
	c.checkJobs()
	c.checkStillDelayed()
	for _, epoch := range slices.Sorted(maps.Keys(h.Replicas)) {
		checkReplicas(epoch, h.Replicas[epoch], &c.found)
	}
	return c.found
}

// notePlace checks what a reader got on its own. It returns nil for a message that nobody has published.
func (c *keyedCheck) notePlace(d delivery, where string) *fact {
	f := c.facts[d.message]
	if f == nil {
		c.found.add(invented, where, "%+v", d)
		return nil
	}
	if d.At < f.earliest() {
		c.found.add(early, where, "%v, which was due at %v, at %v", f, f.earliest(), d.At)
	}
	f.known = min(f.known, d.At)
	if at, placed := c.places.places[d.message]; placed && at != d.place {
		c.found.add(storedTwice, where, "%v, at %+v and at %+v", f, at, d.place)
	} else {
		c.places.add(d, where, &c.found)
	}
	return f
}

// keyOrder follows the messages of one ordering key, as one reader gets them.
type keyOrder struct {
	// ranked has the highest rank so far, and latest is the last to have been published or due.
	ranked, latest *fact
	// highest is the highest number of each publisher, without the delayed messages.
	highest map[int]int
}

// next reports a message that should have come before an earlier one.
func (o *keyOrder) next(f *fact, where string, found *violations) {
	switch {
	case f.Delay == 0 && f.Number < o.highest[f.Publisher]:
		found.add(reordered, where, "%v after number %d", f, o.highest[f.Publisher])
	case o.latest != nil && f.known < o.latest.earliest():
		found.add(againstTime, where, "%v, which was stored by %v, after %v, which was not before %v", f, f.known, o.latest, o.latest.earliest())
	case o.ranked != nil && f.rank != 0 && f.rank < o.ranked.rank:
		found.add(disagreed, where, "%v after %v", f, o.ranked)
	}
	if f.Delay == 0 {
		o.highest[f.Publisher] = max(o.highest[f.Publisher], f.Number)
	}
	if o.latest == nil || f.earliest() > o.latest.earliest() {
		o.latest = f
	}
	if o.ranked == nil || f.rank > o.ranked.rank {
		o.ranked = f
	}
}

// keyOrders has a keyOrder for each key that it is asked for.
type keyOrders map[string]*keyOrder

func (all keyOrders) of(key string) *keyOrder {
	if all[key] == nil {
		all[key] = &keyOrder{highest: map[int]int{}}
	}
	return all[key]
}

func (c *keyedCheck) checkOrder(v *view) {
	for _, text := range v.Errors {
		c.found.add(interrupted, v.Name, "%s", text)
	}
	orders, wholeKeys, seen := keyOrders{}, keyOrders{}, map[message]bool{}
	for _, d := range v.Deliveries {
		switch f := c.facts[d.message]; {
		case f == nil:
		case seen[d.message]:
			c.found.add(repeated, v.Name, "%v", f)
		case !v.FromLast:
			orders.of(f.orderingKey).next(f, v.Name, &c.found)
		default:
			// The last values come in no particular order, but each before the later messages of its own key.
			if mayBeValue := wholeKeys[f.Key] == nil && f.earliest() <= v.Opened; !mayBeValue {
				orders.of(f.orderingKey).next(f, v.Name, &c.found)
			}
			wholeKeys.of(f.Key).next(f, v.Name, &c.found)
		}
		seen[d.message] = true
	}
}

// checkComplete reports each message that a reader has read past, and lacks.
func (c *keyedCheck) checkComplete(v *view) {
	// reached is the highest rank by ordering key. After a key's last value, whose rank is in began, nothing may be missing.
	seen, reached, began := map[*fact]bool{}, map[string]int{}, map[string]int{}
	for _, d := range v.Deliveries {
		if f := c.facts[d.message]; f != nil {
			seen[f], reached[f.orderingKey] = true, max(reached[f.orderingKey], f.rank)
			if v.FromLast && began[f.Key] == 0 {
				began[f.Key] = f.rank
			}
		}
	}
	for _, f := range c.all {
		isWanted := f.earliest() > v.Since || v.FromLast && began[f.Key] != 0 && f.rank > began[f.Key]
		if !isWanted || !f.mustArrive() || min(f.known, f.confirmedAt()) == forever {
			continue
		}
		if isPassed := f.known <= v.Through || f.rank != 0 && f.rank < reached[f.orderingKey]; isPassed && !seen[f] {
			c.found.add(lost, v.Name, "%v at %+v, which was published at %v", f, c.places.places[f.message], f.Attempts[0].Began)
		}
	}
}

// checkReceipts checks that one attempt at most has stored a message, and that all name its place.
func (c *keyedCheck) checkReceipts() {
	for _, f := range c.all {
		originals := 0
		for _, a := range f.Attempts {
			if a.Ended == forever {
				continue
			}
			if !a.Duplicate {
				originals++
			}
			switch {
			case !a.Duplicate && (originals > 1 || f.known < a.Began):
				c.found.add(storedTwice, receiptsName, "%v, with the attempts %+v", f, f.Attempts)
			case a.Duplicate && len(f.Attempts) == 1:
				c.found.add(wrongReceipt, receiptsName, "%v was published once, and is a duplicate", f)
			case a.Offset != 0:
				c.places.add(delivery{message: f.message, place: a.place, Stored: a.Stored}, receiptsName, &c.found)
			case f.Delay == 0 && a.Ended-a.Began < longestLookUp:
				c.found.add(wrongReceipt, receiptsName, "%v has no place in %+v", f, a)
			}
		}
	}
}

// checkStillDelayed shows whether a move has lost or doubled a message that is due long after the run.
func (c *keyedCheck) checkStillDelayed() {
	var waiting int64
	for _, f := range c.all {
		if f.Delay == distant {
			waiting++
		}
	}
	if c.Finished && c.StillDelayed != waiting {
		c.found.add(wrongFigure, "the queue", "%d messages are delayed, and there should be %d", c.StillDelayed, waiting)
	}
}
