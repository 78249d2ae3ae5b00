package commitlog

import (
	"errors"
	"fmt"
	"os"
	"slices"
)

// Excerpt is what one log has of the entries that another lacks.
type Excerpt struct {
	Entries []Entry
	// Span is the stored size of all entries from the first of Entries to the last that was asked for, or 0 if
	// that is not known. It gives the position of entries that belong in the middle of a hole.
	Span int64
}

// Extract returns the first run of readable entries from index first up to last, as many as are stored in
// maxBytes. The run is empty if no such entry can be read.
func (l *Log) Extract(first uint64, last Point, maxBytes int) (Excerpt, error) {
	for first = max(first, l.Base().Index+1); first <= min(last.Index, l.Last().Index); {
		entries, err := l.Read(first, last.Index+1, maxBytes)
		if h, is := errors.AsType[Hole](err); is {
			first = h.to.Index + 1
			continue
		}
		if err != nil {
			return Excerpt{}, err
		}
		span, err := l.span(first-1, last)
		return Excerpt{entries, span}, err
	}
	return Excerpt{}, nil
}

// span returns the bytes that are stored after an index and up to last, or 0 if this log cannot tell.
func (l *Log) span(after uint64, last Point) (bytes int64, _ error) {
	l.readLock.RLock()
	defer l.readLock.RUnlock()
	v := l.view()
	if last.Index > v.last().Index || v.terms.of(last.Index) != last.Term {
		return 0, nil
	}
	i, from, err := l.boundaryAt(v, after)
	j, to, laterErr := l.boundaryAt(v, last.Index)
	err = errors.Join(err, laterErr)
	if IsHole(err) {
		return 0, nil
	}
	for ; i < j; i, from = i+1, v.segment(i+1).Start {
		bytes += v.segment(i).End.Pos - from.Pos
	}
	return bytes + to.Pos - from.Pos, err
}

// Patch writes into a hole those entries of x that belong there, and returns how many. Entries of
// one index and term are the same in every log, so they fit exactly, and a crash can harm nothing
// that was intact. A failure leaves the log as it was.
func (l *Log) Patch(h Hole, x Excerpt) (int, error) {
	if l.writeErr != nil {
		return 0, l.writeErr
	}
	v := l.view()
	filled, entries := h.fit(x, v.terms)
	i := v.indexOfSegment(h.segment)
	s := v.segment(i)
	if len(entries) == 0 && !h.IsHeader() || s.Number != h.segment || filled.from.Pos < s.Start.Pos || filled.to.Pos > s.End.Pos {
		return 0, nil
	}
	if err := l.dir.overwrite(s, filled.from.Pos, entries); err != nil {
		return 0, fmt.Errorf("cannot repair %s: %w", l.dir.join(s.name()), err)
	}
	l.holes.remove(filled)
	if i == len(v.closed) {
		if err := l.mutate(l.reopenActive); err != nil { // The file may have been deleted and made anew.
			return 0, err
		}
	}
	if slices.ContainsFunc(l.Holes(), func(other Hole) bool { return other.segment == h.segment }) {
		return len(entries), nil
	}
	return len(entries), l.reindex(i)
}

// fit returns the entries of x that belong in the hole, and the part of it that they fill.
func (h Hole) fit(x Excerpt, t terms) (filled Hole, entries []Entry) {
	filled = Hole{h.from, h.from, h.segment, h.cause}
	if len(x.Entries) == 0 {
		return filled, nil
	}
	if e := x.Entries[0]; e.Index != h.from.Index+1 {
		before := boundary{Point{e.Index - 1, t.of(e.Index - 1), e.Offset - e.Count}, min(max(e.Time, h.from.Time), h.to.Time), h.to.Pos - x.Span}
		if before.Index < h.from.Index || before.Offset < h.from.Offset || before.Pos <= h.from.Pos {
			return filled, nil
		}
		filled.from, filled.to = before, before
	}
	for _, e := range x.Entries {
		e.Time = min(max(e.Time, filled.to.Time), h.to.Time) // A log that started later may have raised the time less.
		after := filled.to.after(e)
		inside := after.Index < h.to.Index && after.Offset <= h.to.Offset && after.Pos < h.to.Pos
		ends := after.Point == h.to.Point && after.Pos == h.to.Pos
		if !filled.to.isFollowedBy(e) || e.Term != t.of(e.Index) || !inside && !ends {
			break
		}
		filled.to, entries = after, append(entries, e)
	}
	return filled, entries
}

// overwrite stores a segment's header, and entries from pos on, durably.
func (d directory) overwrite(s segment, pos int64, entries []Entry) (err error) {
	file, err := d.open(s.name(), os.O_RDWR|os.O_CREATE)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	if errors.Is(d.checkHeader(s, file), errWrongSegment) { // Under the right header, the wrong entries could pass for this segment's.
		if err := errors.Join(file.Truncate(0), file.Sync()); err != nil {
			return err
		}
	}
	parts := encodeEntries(entries)
	if pos == segmentHeaderBytes { // A page that cannot be read can only be written whole.
		pos, parts = 0, slices.Insert(parts, 0, s.header())
	} else if d.checkHeader(s, file) != nil {
		err = file.WriteParts(0, s.header())
	}
	if err := errors.Join(err, file.WriteParts(pos, parts...)); err != nil {
		return err
	}
	return errors.Join(file.Sync(), d.sync())
}

func (l *Log) reopenActive() error {
	if err := l.sync(); err != nil {
		return err
	}
	return l.switchActive(l.view().active)
}

// reindex replaces the index of segment i, which may have been made while that had holes.
func (l *Log) reindex(i int) error {
	v := l.view()
	if i < len(v.closed) {
		l.indexes.forget(v.closed[i])
		return nil
	}
	marks, _, err := l.buildIndex(v, v.active)
	if err == nil {
		v.marks = marks
		l.setView(v)
	}
	return err
}
