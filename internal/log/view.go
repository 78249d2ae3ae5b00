package log

import (
	"slices"
	"sort"
)

// termStart says that entries have Term from Index on.
type termStart struct{ Index, Term uint64 }

// view is the shape of a log at one moment. Its methods return a new view and
// at most append to the old one's slices, so readers need no lock to use one.
type view struct {
	closed []segment
	active segment
	marks  sparseIndex // of the active segment
	terms  []termStart // the first covers the base
}

func emptyView(number uint64, base Point) view {
	return view{active: newSegment(number, base, 0), terms: []termStart{{base.Index, base.Term}}}
}

// segment counts from the oldest; the active one is number len(v.closed).
func (v view) segment(i int) segment {
	if i < len(v.closed) {
		return v.closed[i]
	}
	return v.active
}

func (v view) base() boundary { return v.segment(0).Start }
func (v view) last() boundary { return v.active.End }

// search returns the first segment whose end has reached a goal, or else the active one.
func (v view) search(reached goal) int {
	return sort.Search(len(v.closed), func(i int) bool { return reached(v.closed[i].End) })
}

// termsThrough counts the terms that start at or before index.
func (v view) termsThrough(index uint64) int {
	return sort.Search(len(v.terms), func(i int) bool { return v.terms[i].Index > index })
}

func (v view) appended(e Entry) view {
	if e.Term != v.last().Term {
		v.terms = append(v.terms, termStart{e.Index, e.Term})
	}
	v.active.End = v.last().after(e)
	v.marks = v.marks.noting(v.last())
	return v
}

// rotated closes the active segment and starts another.
func (v view) rotated(number uint64) view {
	v.active.IndexSum = checksum(pack(v.marks))
	v.closed = append(v.closed, v.active)
	v.active, v.marks = newSegment(number, v.last().Point, v.last().Time), nil
	return v
}

// cut ends the log at a boundary in segment i, whose index is marks.
func (v view) cut(i int, marks sparseIndex, end boundary) view {
	s := v.segment(i)
	return view{
		closed: slices.Clone(v.closed[:i]),
		active: segment{Number: s.Number, Start: s.Start, End: end},
		marks:  slices.Clone(marks[:marks.search(pastIndex(end.Index))]),
		terms:  slices.Clone(v.terms[:v.termsThrough(end.Index)]),
	}
}

// trimmed drops the n oldest segments, which are closed.
func (v view) trimmed(n int) view {
	v.closed = slices.Clone(v.closed[n:])
	v.terms = slices.Clone(v.terms[v.termsThrough(v.base().Index)-1:])
	return v
}

// has reports whether the segment with a number is part of the log.
func (v view) has(number uint64) bool {
	i := sort.Search(len(v.closed), func(i int) bool { return v.closed[i].Number >= number })
	return v.segment(i).Number == number
}
