package faults

import (
	"slices"
	"sort"
	"time"
)

const (
	receiptsName = "the receipts"
	// longestLookUp is the wait for a confirm within which retention cannot have deleted its message.
	longestLookUp = 10 * time.Second
)

// receiptOf returns zero for a message that has none.
func (h history) receiptOf(m message) receipt {
	if all := h.Receipts[m.Publisher]; m.Number >= 1 && m.Number <= len(all) {
		return all[m.Number-1]
	}
	return receipt{}
}

// checkReceipts compares the places that publishers were told with those at which the readers have found the
// messages, and adds those that no reader got.
func (h history) checkReceipts(l messageIndex, found *violations) {
	for publisher, all := range h.Receipts {
		for i, r := range all {
			d := delivery{message: message{publisher, i + 1}, place: r.place, Stored: r.Stored}
			seenAt, seen := l.places[d.message]
			switch {
			case h.statusOf(d.message) != confirmed:
			case d.delay() != 0:
				if r.Offset != 0 || seen && seenAt.Epoch != r.Epoch {
					found.add(misplaced, receiptsName, "the delayed %+v, which was at %+v", d, seenAt)
				}
			case r.Offset != 0:
				l.add(d, receiptsName, found)
			case r.Ended-r.Began < longestLookUp:
				found.add(misplaced, receiptsName, "%+v has no place", d)
			}
		}
	}
}

// clockError returns how far apart the faults may have put two readings of the hosts' wall clocks in s.
func (h history) clockError(s span) (most time.Duration) {
	for _, step := range h.ClockSteps {
		// A log's times never go back, so those after a step forward stay ahead for as long again.
		if step.widened(0, max(step.By, 0)).overlaps(s) {
			most += step.By.Abs()
		}
	}
	return most
}

// checkArrival reports a message that has arrived before it was due, or well past its TTL.
func (h history) checkArrival(m message, at time.Duration, where string, found *violations) {
	delay, ttl := m.times()
	if delay == 0 && ttl == 0 {
		return
	}
	sent := h.receiptOf(m)
	clockError := h.clockError(span{sent.Began, at})
	if at < sent.Began+delay-clockError {
		found.add(early, where, "%+v, which was sent at %v with a delay of %v, at %v", m, sent.Began, delay, at)
	}
	onItsWay := recordLag
	if h.disturbed(span{at, at}) {
		onItsWay = awaitLimit
	}
	if ttl != 0 && h.statusOf(m) == confirmed && at > sent.Ended+delay+ttl+onItsWay+clockError {
		found.add(stale, where, "%+v, which was confirmed at %v with a delay of %v and a TTL of %v, at %v", m, sent.Ended, delay, ttl, at)
	}
}

// checkSkipped reports a perishable message that a reader has passed before it had expired. The reader's
// deliveries are by epoch.
func (h history) checkSkipped(m message, r readerLog, deliveries map[int64][]delivery, l messageIndex, found *violations) {
	delay, ttl := m.times()
	sent := h.receiptOf(m)
	life := span{sent.Began, sent.Began + delay + ttl}
	at, placed := l.places[m]
	if !placed { // No reader got it, so only a fault can have kept it from a live one for so long.
		if r.Live && h.statusOf(m) == confirmed && ttl > recordLag && !h.disturbed(life) && h.clockError(life) == 0 {
			found.add(skippedEarly, r.Name, "%+v, which should have lived in %v", m, life)
		}
		return
	}
	all := deliveries[at.Epoch]
	next := sort.Search(len(all), func(i int) bool { return all[i].Offset > at.Offset })
	if next < len(all) && all[next].At < life.Ended-h.clockError(life) {
		found.add(skippedEarly, r.Name, "%+v, which should have lived in %v, before %+v", m, life, all[next])
	}
}

// checkStillDelayed compares the queue's figure with the messages that are due long after the run.
func (h history) checkStillDelayed(found *violations) {
	var fewest, most int64
	for i := range h.Receipts[timedPublisher] {
		if m := (message{timedPublisher, i + 1}); m.delay() == distant && h.statusOf(m) != unsent {
			most++
			if h.statusOf(m) == confirmed {
				fewest++
			}
		}
	}
	if h.StillDelayed < fewest || h.StillDelayed > most {
		found.add(wrongFigure, "the queue", "%d messages are delayed, and there should be %d to %d", h.StillDelayed, fewest, most)
	}
}

// disturbed reports whether an unplanned fault may have struck what happened in s.
func (h history) disturbed(s span) bool {
	return slices.ContainsFunc(h.Disturbances, func(d span) bool { return d.widened(recordLag, aftermath).overlaps(s) })
}
