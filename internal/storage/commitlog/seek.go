package commitlog

import (
	"fmt"
	"io/fs"
)

// SeekOffset returns the index of the entry at which to read on after message number offset. That is the entry
// that holds the message, if more follow in it, and otherwise the next entry, even one without messages. The
// result is from Base.Index+1 to Last.Index+1. For a message in a hole it is the hole's first entry.
func (l *Log) SeekOffset(offset int64) (index uint64, err error) {
	l.readLock.RLock()
	defer l.readLock.RUnlock()
	v := l.view()
	if offset <= v.base().Offset {
		return v.base().Index + 1, nil
	}
	reached := func(b boundary) bool { return b.Offset >= offset }
	before, after, err := l.find(v, v.search(reached), reached)
	if ignoreHole(err) != nil {
		return 0, err
	}
	if after.Offset > offset {
		return before.Index + 1, nil
	}
	return after.Index + 1, nil
}

// EntryOf returns the entry that holds message number offset. If that lies in a hole, the [Hole] is the error.
func (l *Log) EntryOf(offset int64) (Entry, error) {
	l.readLock.RLock()
	defer l.readLock.RUnlock()
	v := l.view()
	if offset <= v.base().Offset {
		return Entry{}, ErrTrimmed
	}
	if offset > v.last().Offset {
		return Entry{}, fmt.Errorf("message %d: %w", offset, ErrBeyondEnd)
	}
	reached := func(b boundary) bool { return b.Offset >= offset }
	e, _, _, err := l.findEntry(v, v.search(reached), reached)
	return e, err
}

// timeSeek caches the last result of SeekTime. Retention asks again and again, and an idle log should not be read
// for that.
type timeSeek struct {
	view          *view
	before, after boundary
}

// SeekTime returns the number of messages before the first entry with a Time of micros or later, or Last.Offset if
// there is none. If that entry may be in a hole, it returns the messages before the hole, and the hole as the error.
func (l *Log) SeekTime(micros int64) (offset int64, err error) {
	l.readLock.RLock()
	defer l.readLock.RUnlock()
	v := l.current.Load()
	reached := func(b boundary) bool { return b.Time >= micros }
	if f := l.lastTimeSeek.Load(); f != nil && f.view == v && !l.closed && !reached(f.before) && reached(f.after) {
		return f.before.Offset, nil
	}
	before, after, err := l.find(*v, v.search(reached), reached)
	if err == nil {
		l.lastTimeSeek.Store(&timeSeek{v, before, after})
	}
	return before.Offset, err
}

// SeekSize returns the offset at the first boundary between entries after which
// at most bytes are stored, the entries' headers included. A hole is kept whole.
func (l *Log) SeekSize(bytes int64) (offset int64, err error) {
	l.readLock.RLock()
	defer l.readLock.RUnlock()
	v := l.view()
	for i := len(v.closed); i >= 0; i-- {
		s := v.segment(i)
		if s.entryBytes() > bytes {
			before, after, err := l.find(v, i, func(b boundary) bool { return s.End.Pos-b.Pos <= bytes })
			if IsHole(err) {
				return before.Offset, nil
			}
			return after.Offset, err
		}
		bytes -= s.entryBytes()
	}
	return v.base().Offset, nil
}

// BytesAfter estimates, without I/O, the bytes stored after message number
// offset. It is exact from Base.Offset down, and 0 from Last.Offset up.
func (l *Log) BytesAfter(offset int64) int64 {
	v := l.view()
	if offset >= v.last().Offset {
		return 0
	}
	offset = max(offset, v.base().Offset)
	reached := func(b boundary) bool { return b.Offset >= offset }
	i, marks := v.search(reached), v.marks
	if i < len(v.closed) {
		marks, _ = l.indexes.peek(v.closed[i]) // Without a cached index, the estimate uses the segment's two ends.
	}
	before, after := marks.around(v.segment(i), reached)
	bytes := v.segment(i).End.Pos - before.Pos
	if offset > before.Offset {
		share := float64(offset-before.Offset) / float64(after.Offset-before.Offset)
		bytes -= int64(share * float64(after.Pos-before.Pos))
	}
	for i++; i <= len(v.closed); i++ {
		bytes += v.segment(i).entryBytes()
	}
	return bytes
}

// find returns the boundaries around the first entry of segment i at whose end reached is true. If there is none,
// both are the segment's end. If the entry is in a hole, they are those around the hole, which is also the error.
func (l *Log) find(v view, i int, reached boundaryTest) (before, after boundary, err error) {
	_, before, after, err = l.findEntry(v, i, reached)
	return before, after, err
}

// findEntry is find, and returns the entry too.
func (l *Log) findEntry(v view, i int, reached boundaryTest) (e Entry, before, after boundary, err error) {
	if l.closed {
		return e, before, after, fs.ErrClosed
	}
	if s := v.segment(i); s.empty() || !reached(s.End) {
		return e, s.End, s.End, nil
	}
	scan, err := l.scanNear(v, i, reached)
	if err != nil {
		return e, before, after, err
	}
	defer scan.Close()
	for {
		before = scan.at
		e, err := scan.next()
		if ignoreHole(err) != nil {
			return e, boundary{}, boundary{}, err
		}
		if reached(scan.at) {
			return e, before, scan.at, err
		}
	}
}

// boundaryAt returns the boundary after an index, and the segment in which the next entry lies.
func (l *Log) boundaryAt(v view, index uint64) (int, boundary, error) {
	i := v.search(pastIndex(index))
	b, _, err := l.find(v, i, pastIndex(index))
	if IsHole(err) && b.Index == index {
		err = nil
	}
	return i, b, err
}
