package stored

import (
	"cmp"
	"time"
)

// A wall clock can step either way, so these measure with the steady time since a replica was opened.

// ageClock is the time by which messages grow old. It follows the wall clock, but takes a step forward
// only once that can expire no message early.
type ageClock struct {
	// lead is the wall time at which the steady time was 0, as far as it is believed.
	lead time.Time
	// stepped is the steady time at which the wall clock was first seen ahead, or 0.
	stepped time.Duration
}

// maxDrift is the largest step that is taken at once.
const maxDrift = time.Second

func (c *ageClock) now(wall time.Time, steady, maxAge time.Duration) time.Time {
	lead := wall.Round(0).Add(-steady)
	if lead.Sub(c.lead) > maxDrift {
		c.stepped = cmp.Or(c.stepped, steady)
		if steady-c.stepped < maxAge {
			return c.lead.Add(steady)
		}
	}
	c.lead, c.stepped = lead, 0
	return wall
}

// milestones say how far the log had come at some recent steady times, oldest first.
type milestones []milestone

type milestone struct {
	at     time.Duration
	offset int64
}

// pass notes the log's offset now and then. It returns an offset that the log had reached at least
// age ago, once for each milestone, and otherwise 0.
func (m *milestones) pass(steady, age time.Duration, offset int64) (old int64) {
	const perAge = 10
	if n := len(*m); n == 0 || steady-(*m)[n-1].at >= age/perAge {
		*m = append(*m, milestone{steady, offset})
	}
	for steady-(*m)[0].at >= age {
		old, *m = (*m)[0].offset, (*m)[1:]
	}
	return old
}
