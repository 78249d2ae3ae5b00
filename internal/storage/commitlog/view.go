package commitlog

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"sort"

	"github.com/roq-go/roq/internal/storage/vfs"
)

// termStart says that entries have Term from Index on.
type termStart struct{ Index, Term uint64 }

// terms says where each term starts. The first covers the log's base.
type terms []termStart

// countThrough counts the terms that start at or before index.
func (t terms) countThrough(index uint64) int {
	return sort.Search(len(t), func(i int) bool { return t[i].Index > index })
}

// of returns the term of an index, or 0 if that lies before them all.
func (t terms) of(index uint64) uint64 {
	if n := t.countThrough(index); n > 0 {
		return t[n-1].Term
	}
	return 0
}

// view describes a log's segments and terms at one moment. Its methods return a new view, and at most append to
// the old one's slices, so readers need no lock to use one.
type view struct {
	closed []segment
	active segment
	marks  sparseIndex // the sparse index of the active segment
	terms  terms
}

func emptyView(number uint64, base Point, micros int64) view {
	return view{active: newSegment(number, base, micros), terms: terms{{base.Index, base.Term}}}
}

// segment returns segment i, counted from the oldest. The active one is number len(v.closed).
func (v view) segment(i int) segment {
	if i < len(v.closed) {
		return v.closed[i]
	}
	return v.active
}

func (v view) base() boundary { return v.segment(0).Start }
func (v view) last() boundary { return v.active.End }

// search returns the first segment at whose end reached is true, or else the active one.
func (v view) search(reached boundaryTest) int {
	return sort.Search(len(v.closed), func(i int) bool { return reached(v.closed[i].End) })
}

// appended returns the view with e added to the active segment.
func (v view) appended(e Entry) view {
	if e.Term != v.last().Term {
		v.terms = append(v.terms, termStart{e.Index, e.Term})
	}
	v.active.End = v.last().after(e)
	v.marks = v.marks.withBoundary(v.last())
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
		terms:  slices.Clone(v.terms[:v.terms.countThrough(end.Index)]),
	}
}

// trimmed drops the n oldest segments, which are closed, and what lies before start in the next.
func (v view) trimmed(n int, start boundary) view {
	v.closed = slices.Clone(v.closed[n:])
	if len(v.closed) > 0 {
		v.closed[0].Start = start
	} else {
		v.active.Start = start
	}
	v.terms = slices.Clone(v.terms[v.terms.countThrough(start.Index)-1:])
	return v
}

// indexOfSegment returns the position in v of the segment with a Number, if that is part of the log.
func (v view) indexOfSegment(number uint64) int {
	return sort.Search(len(v.closed), func(i int) bool { return v.closed[i].Number >= number })
}

func (v view) has(number uint64) bool { return v.segment(v.indexOfSegment(number)).Number == number }

const (
	segmentSuffix      = ".seg"
	indexSuffix        = ".idx"
	segmentHeaderBytes = envelopeBytes + 40
	segmentNumberEnd   = 16
)

var errWrongSegment = errors.New("it is not the segment that the manifest describes")

// segment describes one file of entries.
type segment struct {
	// Number is never reused, so a file that a crash brings back cannot pass for a newer one.
	Number     uint64
	Start, End boundary
	IndexSum   uint32 // the checksum of a closed segment's index, which tells it from an index that was written before a cut
}

func newSegment(number uint64, base Point, micros int64) segment {
	start := boundary{base, micros, segmentHeaderBytes}
	return segment{Number: number, Start: start, End: start}
}

func (s segment) name() string      { return fmt.Sprintf("%012d%s", s.Number, segmentSuffix) }
func (s segment) indexName() string { return fmt.Sprintf("%012d%s", s.Number, indexSuffix) }
func (s segment) entryBytes() int64 { return s.End.Pos - s.Start.Pos }
func (s segment) empty() bool       { return s.entryBytes() == 0 }

func (s segment) header() []byte {
	return wrap(segmentMagic, pack(s.Number, s.Start.Point, s.Start.Time))
}

func (d directory) checkHeader(s segment, file vfs.File) error {
	header := make([]byte, segmentHeaderBytes)
	n, err := file.ReadAt(header, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if _, err := d.unwrap(s.name(), segmentMagic, header[:n]); err != nil {
		return err
	}
	expected := s.header()
	if s.Start.Pos > segmentHeaderBytes { // A trim has moved the start since the header was written.
		header, expected = header[:segmentNumberEnd], expected[:segmentNumberEnd]
	}
	if !bytes.Equal(header, expected) {
		return d.damage(s.name(), errWrongSegment)
	}
	return nil
}
