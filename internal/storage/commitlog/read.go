package commitlog

import (
	"fmt"
	"io/fs"
)

// Base returns the point just before the first entry.
func (l *Log) Base() Point { return l.view().base().Point }

// Last returns the point after the last entry, synced or not. In an empty log that is Base.
func (l *Log) Last() Point { return l.view().last().Point }

// LastTime returns the time of the last entry, below which no later one can have its own.
func (l *Log) LastTime() int64 { return l.view().last().Time }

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

// Read returns the entries from lo up to but not including hi, or to the log's end. It returns as many as are stored in
// maxBytes, but at least one. It stops before a hole, and returns the [Hole] as the error if lo is in it.
func (l *Log) Read(lo, hi uint64, maxBytes int) ([]Entry, error) {
	entries, _, err := l.ReadInto(nil, lo, hi, maxBytes)
	return entries, err
}

// ReadInto is Read, but puts the data that comes from a file into buffer, where it fits. It reports whether it has put any there.
func (l *Log) ReadInto(buffer []byte, lo, hi uint64, maxBytes int) (_ []Entry, used bool, _ error) {
	l.readLock.RLock()
	defer l.readLock.RUnlock()
	v := l.view()
	switch {
	case l.closed:
		return nil, false, fs.ErrClosed
	case lo <= v.base().Index:
		return nil, false, ErrTrimmed
	case lo >= hi:
		return nil, false, nil
	case lo > v.last().Index:
		return nil, false, beyondEnd(v, lo)
	}
	b := readBatch{next: lo, end: min(hi, v.last().Index+1), bytesLeft: maxBytes, space: buffer}
	l.tail.fill(&b)
	for !b.done() {
		if err := l.fillFromSegment(v, &b); err != nil {
			return nil, false, err
		}
	}
	return b.entries, len(b.space) < len(buffer), nil
}

// readBatch collects the entries of one Read.
type readBatch struct {
	entries   []Entry
	next, end uint64 // the index of the next entry, and the one after the last
	bytesLeft int
	space     []byte // what is left of the caller's buffer
}

func (b *readBatch) done() bool { return b.next == b.end }

// add appends the next entry if it fits, and otherwise ends the batch.
func (b *readBatch) add(e Entry) {
	if len(b.entries) > 0 && e.StoredBytes() > b.bytesLeft {
		b.end = b.next
		return
	}
	b.entries = append(b.entries, e)
	b.next++
	b.bytesLeft = max(b.bytesLeft, 0) - e.StoredBytes()
	if b.bytesLeft < entryHeaderBytes {
		b.end = b.next
	}
}

// fillFromSegment adds entries to b from the file of the segment that holds the next one.
func (l *Log) fillFromSegment(v view, b *readBatch) error {
	wanted := pastIndex(b.next - 1)
	i := v.search(wanted)
	scan, err := l.scanNear(v, i, wanted)
	if err != nil {
		return err
	}
	defer scan.Close()
	for !b.done() && b.next <= v.segment(i).End.Index {
		if len(b.entries) > 0 && scan.at.Index+1 == b.next && scan.nextExceeds(b.bytesLeft) {
			b.end = b.next
			break
		}
		scan.space = b.space
		switch e, err := scan.next(); {
		case err == nil && e.Index == b.next:
			b.add(e)
			if len(e.Data) <= len(b.space) {
				b.space = b.space[len(e.Data):]
			}
		case err == nil: // This entry lies between the mark and the first that is wanted.
		case !IsHole(err), scan.at.Index >= b.next && len(b.entries) == 0:
			return err
		case scan.at.Index >= b.next: // The next entry is in a hole, so the batch ends before it.
			b.end = b.next
		}
	}
	return nil
}

// scanNear returns a scanner of segment i that starts at the last mark before reached becomes true.
func (l *Log) scanNear(v view, i int, reached boundaryTest) (*scanner, error) {
	marks, err := l.sparseIndexOf(v, i)
	if err != nil {
		return nil, err
	}
	from, _ := marks.around(v.segment(i), reached)
	return l.dir.scan(v.segment(i), from, v.terms, l.holesIfRepairable())
}
