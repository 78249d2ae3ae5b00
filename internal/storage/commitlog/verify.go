package commitlog

import (
	"errors"
	"io/fs"
)

// verifyStepBytes is about how much Verify reads while it keeps a trim waiting.
const verifyStepBytes = 1 << 20

// Verify reads from the disk every entry that the log has now. Damage shows in [Log.Holes], or is
// the error if the log is not repairable. After each step it calls pace with the bytes that it has
// read, and ends if that fails.
func (l *Log) Verify(pace func(bytes int64) error) error {
	for next, last := uint64(0), l.Last().Index; next <= last; {
		var bytes int64
		var err error
		if next, bytes, err = l.verifyFrom(next, last); err != nil {
			return err
		}
		if err := pace(bytes); err != nil {
			return err
		}
	}
	return nil
}

// verifyFrom starts at the mark before an index, and ends at a later mark or at its segment's end.
func (l *Log) verifyFrom(index, last uint64) (next uint64, bytes int64, _ error) {
	l.reading.RLock()
	defer l.reading.RUnlock()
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
	marks, err := l.marks(v, i)
	if err != nil {
		return 0, 0, err
	}
	s := v.segment(i)
	from, _ := marks.around(s, wanted)
	_, to := marks.around(s, func(b boundary) bool { return b.Pos >= from.Pos+verifyStepBytes && b.Index >= index })
	scan, err := l.dir.scan(s, from, v.terms, l.repairable())
	if err != nil {
		return 0, 0, err
	}
	defer scan.Close()
	if scan.file != nil {
		if from == s.Start {
			scan.file.Uncache(0, s.End.Pos) // or it would be memory that is verified
		}
		defer scan.file.Uncache(from.Pos, to.Pos) // which leaves the cache to those who need it
	}
	for scan.at.Pos < to.Pos {
		if _, err := scan.next(); ignoreHole(err) != nil {
			return 0, 0, err
		}
	}
	return scan.at.Index + 1, to.Pos - from.Pos, nil
}

// RestoreManifest writes the manifest anew if it has been damaged since it was read, and reports that.
func (l *Log) RestoreManifest() (bool, error) {
	_, _, err := l.dir.readManifest()
	if !isDamage(err) && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	return true, l.write(func() error {
		if err := l.sync(); err != nil {
			return err
		}
		return l.commit(l.view())
	})
}
