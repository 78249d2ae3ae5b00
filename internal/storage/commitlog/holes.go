package commitlog

import (
	"cmp"
	"errors"
	"slices"
	"sync"
)

// Hole is the error for a run of entries that damage has made unreadable, in a log that is repairable. The entries
// around it can be read, and [Log.Patch] fills it.
type Hole struct {
	from, to boundary
	segment  uint64
	cause    error
}

// From returns the point before the hole's first entry.
func (h Hole) From() Point { return h.from.Point }

// To returns the point after the hole's last entry.
func (h Hole) To() Point { return h.to.Point }

// IsHeader reports whether the hole has no entries, and so stands for a segment's damaged header.
func (h Hole) IsHeader() bool { return h.from == h.to }

func (h Hole) Error() string { return h.cause.Error() }
func (h Hole) Unwrap() error { return h.cause }

// IsHole reports whether err is about a [Hole].
func IsHole(err error) bool {
	_, is := errors.AsType[Hole](err)
	return is
}

func (h Hole) touches(other Hole) bool {
	return h.segment == other.segment && h.from.Pos <= other.to.Pos && other.from.Pos <= h.to.Pos
}

// maxHoles bounds a holeList. A hole that drops out of it is found again by the next read.
const maxHoles = 4096

// holeList holds the holes that reads have met, in the order of the log. No read depends on it.
type holeList struct {
	mu    sync.Mutex
	holes []Hole // replaced, never changed
	onNew func()
}

func (l *holeList) all() []Hole {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.holes
}

// add records a hole, merged with the known holes that it touches.
func (l *holeList) add(h Hole) {
	l.mu.Lock()
	var others []Hole
	known := false
	for _, old := range l.holes {
		if !old.touches(h) {
			others = append(others, old)
			continue
		}
		known = known || old.from.Pos <= h.from.Pos && h.to.Pos <= old.to.Pos
		if old.from.Pos <= h.from.Pos {
			h.from, h.cause = old.from, old.cause
		}
		if old.to.Pos > h.to.Pos {
			h.to = old.to
		}
	}
	if !known {
		l.holes = append(others[:min(len(others), maxHoles-1)], h)
		slices.SortFunc(l.holes, func(a, b Hole) int {
			return cmp.Or(cmp.Compare(a.segment, b.segment), cmp.Compare(a.from.Pos, b.from.Pos))
		})
	}
	l.mu.Unlock()
	if !known && l.onNew != nil {
		l.onNew()
	}
}

// remove takes out a range that is intact again.
func (l *holeList) remove(filled Hole) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var left []Hole
	for _, h := range l.holes {
		if !h.touches(filled) {
			left = append(left, h)
			continue
		}
		if h.from.Pos < filled.from.Pos {
			left = append(left, Hole{h.from, filled.from, h.segment, h.cause})
		}
		if filled.to.Pos < h.to.Pos {
			left = append(left, Hole{filled.to, h.to, h.segment, h.cause})
		}
	}
	l.holes = left
}

// clipTo drops the holes, and the parts of holes, that lie outside v.
func (l *holeList) clipTo(v view) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var left []Hole
	for _, h := range l.holes {
		s := v.segment(v.indexOfSegment(h.segment))
		if s.Number != h.segment {
			continue
		}
		header := h.IsHeader()
		if h.from.Pos < s.Start.Pos {
			h.from = s.Start
		}
		if h.to.Pos > s.End.Pos {
			h.to = s.End
		}
		if header {
			h.to = h.from
		}
		if header || h.from.Pos < h.to.Pos {
			left = append(left, h)
		}
	}
	l.holes = left
}

// Holes returns the holes that have been met and not filled, oldest first. The caller must not change them.
func (l *Log) Holes() []Hole { return l.holes.all() }
