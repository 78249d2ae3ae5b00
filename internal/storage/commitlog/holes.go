package commitlog

import (
	"cmp"
	"errors"
	"io/fs"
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
func (l *Log) Holes() []Hole {
	l.holes.mu.Lock()
	defer l.holes.mu.Unlock()
	return l.holes.holes
}

// verifyStepBytes is about how much Verify reads under the read lock, which keeps a trim waiting.
const verifyStepBytes = 1 << 20

// Verify reads from the disk every entry that the log has now. Damage shows in [Log.Holes], or is the error if the log
// is not repairable. After each step it calls pace with the bytes that it has read, and ends if that fails.
func (l *Log) Verify(pace func(bytes int64) error) error {
	for next, last := uint64(0), l.Last().Index; next <= last; {
		after, bytes, err := l.verifyFrom(next, last)
		if err != nil {
			return err
		}
		if err := pace(bytes); err != nil {
			return err
		}
		next = after
	}
	return nil
}

// verifyFrom verifies one step: from the mark before an index to a later mark, or to the segment's end.
func (l *Log) verifyFrom(index, last uint64) (next uint64, bytes int64, _ error) {
	l.readLock.RLock()
	defer l.readLock.RUnlock()
	v := l.view()
	index = max(index, v.base().Index+1)
	switch {
	case l.closed:
		return 0, 0, fs.ErrClosed
	case index > v.last().Index:
		return last + 1, 0, nil
	}
	wanted := pastIndex(index - 1)
	i := v.search(wanted)
	marks, err := l.sparseIndexOf(v, i)
	if err != nil {
		return 0, 0, err
	}
	s := v.segment(i)
	from, _ := marks.around(s, wanted)
	_, to := marks.around(s, func(b boundary) bool { return b.Pos >= from.Pos+verifyStepBytes && b.Index >= index })
	scan, err := l.dir.scan(s, from, v.terms, l.holesIfRepairable())
	if err != nil {
		return 0, 0, err
	}
	defer scan.Close()
	if scan.file != nil {
		if from == s.Start {
			scan.file.Uncache(0, s.End.Pos) // Otherwise the page cache would be verified, and not the disk.
		}
		defer scan.file.Uncache(from.Pos, to.Pos) // This leaves the page cache to readers.
	}
	for scan.at.Pos < to.Pos {
		if _, err := scan.next(); ignoreHole(err) != nil {
			return 0, 0, err
		}
	}
	return scan.at.Index + 1, to.Pos - from.Pos, nil
}
