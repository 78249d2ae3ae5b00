package commitlog

import (
	"errors"
	"io/fs"
)

// verifyStepBytes is about how much Verify reads under the read lock, which keeps a trim waiting.
const verifyStepBytes = 1 << 20

// Verify reads from the disk every entry that the log has now. Damage shows in [Log.Holes], or is the error if the log
// is not repairable. After each step it calls pace with the bytes that it has read, and ends if that fails.
func (l *Log) Verify(pace func(bytes int64) error) error {
	for next, last := uint64(0), l.Last().Index; next <= last; {
		var bytes int64
		var err error
		next, bytes, err = l.verifyFrom(next, last)
		if err != nil {
			return err
		}
		if err := pace(bytes); err != nil {
			return err
		}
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

// RestoreManifest writes the manifest anew if it has been damaged since it was read, and reports that.
func (l *Log) RestoreManifest() (bool, error) {
	_, _, err := l.dir.readManifest()
	if !isDamage(err) && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	return true, l.mutate(func() error {
		if err := l.sync(); err != nil {
			return err
		}
		return l.installView(l.view())
	})
}
