package commitlog

import (
	"errors"
	"io/fs"
	"os"
	"slices"
)

// minTrimBytes is the least that a trim must free to be worth writing a manifest.
const minTrimBytes = 64 << 10

// Trim deletes the segments whose messages are all at or below offset and whose entries are all at or below maxIndex.
// That includes the active one, unless it is small and holds no messages. A repairable log also frees such entries at
// the start of the next segment, if they include a hole or would fill a segment of the current size.
func (l *Log) Trim(offset int64, maxIndex uint64) error {
	return l.trim(offset, maxIndex, max(l.segmentBytes.Load(), minTrimBytes))
}

// TrimForFullDisk is Trim for a full disk: it frees the start of a segment even for a small gain.
func (l *Log) TrimForFullDisk(offset int64, maxIndex uint64) error {
	return l.trim(offset, maxIndex, minTrimBytes)
}

func (l *Log) trim(offset int64, maxIndex uint64, minBytes int64) error {
	return l.mutate(func() error {
		needed := func(b boundary) bool { return b.Offset > offset || b.Index > maxIndex }
		v := l.view()
		s, n := v.active, v.search(needed)
		start, err := l.startWithin(v, n, needed, minBytes)
		if err != nil {
			return err
		}
		if !needed(s.End) && (s.End.Offset > s.Start.Offset || s.entryBytes() >= minTrimBytes || start != s.Start) {
			v, n = v.rotated(l.generation+1), n+1
			start = v.active.Start
		}
		if n == 0 && start == v.base() {
			return nil
		}
		if err := l.sync(); err != nil {
			return err
		}
		if err := l.installView(v.trimmed(n, start)); err != nil {
			return err
		}
		return l.dir.punch(l.view().segment(0))
	})
}

// startWithin returns where segment i should start: before its first needed entry if that frees minBytes or drops
// a hole, and otherwise where it starts now.
func (l *Log) startWithin(v view, i int, needed boundaryTest, minBytes int64) (boundary, error) {
	s := v.segment(i)
	if !l.repairable() || needed(s.Start) {
		return s.Start, nil
	}
	dropsHole := slices.ContainsFunc(l.Holes(), func(h Hole) bool { return h.segment == s.Number && !h.IsHeader() && !needed(h.to) })
	if !dropsHole && s.entryBytes() < minBytes {
		return s.Start, nil
	}
	marks, err := l.sparseIndexOf(v, i)
	if _, after := marks.around(s, needed); err != nil || !dropsHole && after.Pos-s.Start.Pos < minBytes {
		return s.Start, err // This is the usual case, and it has read no entry.
	}
	start, _, err := l.find(v, i, needed)
	if err != nil && !IsHole(err) || !dropsHole && start.Pos-s.Start.Pos < minBytes {
		return s.Start, ignoreHole(err)
	}
	return start, nil
}

func ignoreHole(err error) error {
	if IsHole(err) {
		return nil
	}
	return err
}

// punch frees the bytes of a segment that lie before its start. Where the file system cannot do that, they stay
// until the file is deleted.
func (d directory) punch(s segment) error {
	if s.Start.Pos == segmentHeaderBytes {
		return nil
	}
	file, err := d.open(s.name(), os.O_WRONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // A read reports the missing file.
	}
	if err != nil {
		return err
	}
	err = d.spare.RetryIfFull(func() error { return file.Punch(segmentHeaderBytes, s.Start.Pos) })
	if errors.Is(err, errors.ErrUnsupported) {
		err = nil
	}
	return errors.Join(err, file.Close())
}
