package msglog

import (
	"cmp"
	"slices"
	"time"
)

// arrivals record at what uptime this process has applied messages, oldest first. They
// turn "five minutes ago" into an offset, which the log's own times cannot do once the wall clock has stepped.
type arrivals []arrival

// arrival is the messages after offset, which were applied between the uptimes first and last.
type arrival struct {
	first, last time.Duration
	offset      int64
}

const (
	maxArrivals = 512
	// Arrivals are merged once they are this many times as old as they are far apart. So the list
	// needs under 300 entries to reach back a year.
	mergeAge = 4
)

func (a *arrivals) add(now time.Duration, offset int64) {
	if len(*a) >= maxArrivals {
		a.merge(now)
	}
	*a = append(*a, arrival{now, now, offset})
}

func (a *arrivals) merge(now time.Duration) {
	kept := (*a)[:1]
	for _, next := range (*a)[1:] {
		if previous := &kept[len(kept)-1]; next.last-previous.first <= (now-next.last)/mergeAge {
			previous.last = next.last
		} else {
			kept = append(kept, next)
		}
	}
	*a = kept
}

// offsetAt returns an offset after which lies every message that came at or after the uptime t.
// End is the log's present offset.
func (a arrivals) offsetAt(t time.Duration, end int64) int64 {
	i, _ := slices.BinarySearchFunc(a, t, func(a arrival, t time.Duration) int { return cmp.Compare(a.last, t) })
	if i == len(a) {
		return end
	}
	return min(a[i].offset, end)
}
