package msglog

import (
	"cmp"
	"slices"
	"time"
)

// ageClock is the time by which messages grow old. It follows the wall clock, but follows a step
// forward only once that can expire no message early.
type ageClock struct {
	// origin is this clock's time at the uptime 0.
	origin time.Time
	// steppedAt is the uptime at which the wall clock was first seen ahead, or 0. It has since stayed at least as far
	// ahead as a clock whose origin is stepped.
	steppedAt time.Duration
	stepped   time.Time
}

// maxDrift is the largest step forward that an ageClock follows at once.
const maxDrift = time.Second

func (c *ageClock) now(wall time.Time, uptime, maxAge time.Duration) time.Time {
	origin := wall.Round(0).Add(-uptime)
	for origin.Sub(c.origin) > maxDrift {
		if c.steppedAt == 0 || origin.Before(c.stepped) {
			c.steppedAt, c.stepped = cmp.Or(c.steppedAt, uptime), origin
		}
		if uptime-c.steppedAt < maxAge {
			return c.origin.Add(uptime)
		}
		c.origin, c.steppedAt = c.stepped, 0 // A further step needs a wait of its own.
	}
	c.origin, c.steppedAt = origin, 0
	return wall
}

// offsetSamples hold the log's end at some recent uptimes, oldest first.
type offsetSamples []offsetSample

type offsetSample struct {
	uptime        time.Duration
	offset, index int64
}

// advance takes a sample if one is due, and drops those that have reached age. It returns the last that
// it dropped, or zero.
func (s *offsetSamples) advance(now offsetSample, age time.Duration) (old offsetSample) {
	const perAge = 10
	if n := len(*s); n == 0 || now.uptime-(*s)[n-1].uptime >= age/perAge {
		*s = append(*s, now)
	}
	for now.uptime-(*s)[0].uptime >= age {
		old, *s = (*s)[0], (*s)[1:]
	}
	return old
}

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

// latestFor returns an uptime by which the message at offset had come.
func (a arrivals) latestFor(offset int64) time.Duration {
	i, _ := slices.BinarySearchFunc(a, offset, func(a arrival, offset int64) int { return cmp.Compare(a.offset, offset) })
	if i == 0 {
		return 0
	}
	return a[i-1].last
}
