package commitlog

import (
	"errors"
	"io/fs"
	"os"
)

// minTrimBytes keeps a trim from writing a manifest for only a little bookkeeping.
const minTrimBytes = 64 << 10

// Trim deletes the segments whose messages are all at or below offset and whose
// entries are all at or below maxIndex. That includes the active one, unless it
// is small and holds no messages. A repairable log also gives up such entries at
// the start of the next segment, if they hold a hole, or would fill a segment of today's size.
func (l *Log) Trim(offset int64, maxIndex uint64) error {
	return l.trim(offset, maxIndex, max(l.segmentBytes.Load(), minTrimBytes))
}

// TrimClosely is Trim for a disk that is full: it leaves next to nothing that could go.
func (l *Log) TrimClosely(offset int64, maxIndex uint64) error {
	return l.trim(offset, maxIndex, minTrimBytes)
}

func (l *Log) trim(offset int64, maxIndex uint64, slack int64) error {
	return l.write(func() error {
		needed := func(b boundary) bool { return b.Offset > offset || b.Index > maxIndex }
		v := l.view()
		s, n := v.active, v.search(needed)
		start, err := l.startWithin(v, n, needed, slack)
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
		if err := l.commit(v.trimmed(n, start)); err != nil {
			return err
		}
		return l.dir.punch(l.view().segment(0))
	})
}

// startWithin returns where segment i should start: before its first needed entry, if that gets rid
// of slack bytes or of a hole, and else where it starts now.
func (l *Log) startWithin(v view, i int, needed goal, slack int64) (boundary, error) {
	s, holes := v.segment(i), l.Holes()
	if l.repairable() == nil || needed(s.Start) {
		return s.Start, nil
	}
	dropsHole := false
	for _, h := range holes {
		dropsHole = dropsHole || h.segment == s.Number && h.from != h.to && !needed(h.to)
	}
	if !dropsHole && s.entryBytes() < slack {
		return s.Start, nil
	}
	marks, err := l.marks(v, i)
	if _, after := marks.around(s, needed); err != nil || !dropsHole && after.Pos-s.Start.Pos < slack {
		return s.Start, err // the usual case, which reads no entry
	}
	start, _, err := l.find(v, i, needed)
	if err != nil && !IsHole(err) || !dropsHole && start.Pos-s.Start.Pos < slack {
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

// punch frees the bytes of a segment before its start. Where that cannot be done they go with the file.
func (d directory) punch(s segment) error {
	if s.Start.Pos == segmentHeaderBytes {
		return nil
	}
	file, err := d.open(s.name(), os.O_WRONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // reading it reports that
	}
	if err != nil {
		return err
	}
	err = d.spare.Write(func() error { return file.Punch(segmentHeaderBytes, s.Start.Pos) })
	if errors.Is(err, errors.ErrUnsupported) {
		err = nil
	}
	return errors.Join(err, file.Close())
}
