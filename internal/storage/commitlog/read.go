package commitlog

import (
	"fmt"
	"io/fs"
)

// Base returns the point just before the first entry.
func (l *Log) Base() Point { return l.view().base().Point }

// Last returns the point after the last entry, synced or not. In an empty log that is Base.
func (l *Log) Last() Point { return l.view().last().Point }

// Term returns, from memory, the term of an index from Base to Last.
func (l *Log) Term(index uint64) (uint64, error) {
	v := l.view()
	switch {
	case index < v.base().Index:
		return 0, ErrTrimmed
	case index > v.last().Index:
		return 0, beyondEnd(v, index)
	}
	return v.terms.of(index), nil
}

func beyondEnd(v view, index uint64) error {
	return fmt.Errorf("entry %d of a log that ends at %d: %w", index, v.last().Index, ErrBeyondEnd)
}

// Read returns the entries from lo up to but not including hi, or to the log's
// end. It returns as many as are stored in maxBytes, but at least one. It stops
// before a hole, and returns that as the error if lo is in it.
func (l *Log) Read(lo, hi uint64, maxBytes int) ([]Entry, error) {
	l.reading.RLock()
	defer l.reading.RUnlock()
	v := l.view()
	switch {
	case l.closed:
		return nil, fs.ErrClosed
	case lo <= v.base().Index:
		return nil, ErrTrimmed
	case lo >= hi:
		return nil, nil
	case lo > v.last().Index:
		return nil, beyondEnd(v, lo)
	}
	b := batch{next: lo, end: min(hi, v.last().Index+1), room: maxBytes}
	l.tail.fill(&b)
	for !b.done() {
		if err := l.fillFromSegment(v, &b); err != nil {
			return nil, err
		}
	}
	return b.entries, nil
}

// batch collects the entries of one Read.
type batch struct {
	entries   []Entry
	next, end uint64
	room      int
}

func (b *batch) done() bool { return b.next == b.end }

// offer takes the next entry if it fits, and else ends the batch.
func (b *batch) offer(e Entry) {
	if len(b.entries) > 0 && e.storedBytes() > b.room {
		b.end = b.next
		return
	}
	b.entries = append(b.entries, e)
	b.next++
	if b.room = max(b.room, 0) - e.storedBytes(); b.room < entryHeaderBytes {
		b.end = b.next
	}
}

func (l *Log) fillFromSegment(v view, b *batch) error {
	wanted := pastIndex(b.next - 1)
	i := v.search(wanted)
	scan, err := l.scanNear(v, i, wanted)
	if err != nil {
		return err
	}
	defer scan.Close()
	for !b.done() && b.next <= v.segment(i).End.Index {
		switch e, err := scan.next(); {
		case err == nil && e.Index == b.next:
			b.offer(e)
		case err == nil:
		case !IsHole(err), scan.at.Index >= b.next && len(b.entries) == 0:
			return err
		case scan.at.Index >= b.next:
			b.end = b.next
		}
	}
	return nil
}

// scanNear scans segment i from the last indexed boundary before a goal.
func (l *Log) scanNear(v view, i int, reached goal) (*scanner, error) {
	marks, err := l.marks(v, i)
	if err != nil {
		return nil, err
	}
	from, _ := marks.around(v.segment(i), reached)
	return l.dir.scan(v.segment(i), from, v.terms, l.repairable())
}

func (l *Log) marks(v view, i int) (sparseIndex, error) {
	if i == len(v.closed) {
		return v.marks, nil
	}
	return l.indexes.get(v.closed[i], func() (sparseIndex, error) { return l.loadIndex(v, v.closed[i]) })
}
