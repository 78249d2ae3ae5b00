package commitlog

import (
	"errors"
	"fmt"
	"os"
)

// Append adds consecutive entries in one write. It sets their Offset, and raises a Time that is below the previous
// entry's. If the first has an Index at or below Last, the entries from that index on are dropped first. The new
// entries can be read at once, and are durable after Sync.
func (l *Log) Append(entries []Entry) error {
	if l.writeErr != nil || len(entries) == 0 {
		return l.writeErr
	}
	if err := checkAppend(l.view(), entries); err != nil {
		return err
	}
	return l.mutate(func() error {
		if first := entries[0].Index; first <= l.Last().Index {
			if err := l.cutAfter(first - 1); err != nil {
				return err
			}
		}
		if s := l.view().active; !s.empty() && s.End.Pos >= l.segmentBytes.Load() {
			if err := l.rotate(); err != nil {
				return err
			}
		}
		return l.writeEntries(entries)
	})
}

// Sync makes all appended entries durable.
func (l *Log) Sync() error { return l.mutate(l.sync) }

// Reset empties the log, which then continues from base. The files of SaveFile stay.
func (l *Log) Reset(base Point) error {
	return l.mutate(func() error { return l.installView(emptyView(l.generation+1, base, 0)) })
}

// mutate runs a change to the files. If that fails, the log falls back to what was synced and takes no more
// writes: the kernel reports lost pages only once, so a second fsync would succeed without having stored them.
func (l *Log) mutate(change func() error) error {
	if l.writeErr != nil {
		return l.writeErr
	}
	err := change()
	if err == nil {
		return nil
	}
	l.setView(l.synced)
	if l.activeFile != nil {
		err = errors.Join(err, l.truncateActive(l.synced.last().Pos))
	}
	l.writeErr = fmt.Errorf("the log takes no writes until it is reopened: %w", err)
	return err
}

func checkAppend(v view, entries []Entry) error {
	first := entries[0].Index
	if first <= v.base().Index {
		return fmt.Errorf("cannot replace entry %d: %w", first, ErrTrimmed)
	}
	if first-1 > v.last().Index {
		return fmt.Errorf("cannot append entry %d: the log ends at %d", first, v.last().Index)
	}
	for i, e := range entries {
		switch {
		case e.Index != first+uint64(i):
			return fmt.Errorf("cannot append entry %d after entry %d", e.Index, entries[i-1].Index)
		case e.Count < 0:
			return fmt.Errorf("cannot append entry %d: it counts %d messages", e.Index, e.Count)
		case len(e.Data) > maxDataBytes:
			return fmt.Errorf("cannot append entry %d: it has %d bytes, and the limit is %d", e.Index, len(e.Data), maxDataBytes)
		}
	}
	return nil
}

// writeEntries writes entries to the end of the active segment, and then shows them to readers.
func (l *Log) writeEntries(entries []Entry) error {
	v := l.view()
	start := v.last()
	for i := range entries {
		e := &entries[i]
		e.Offset, e.Time = v.last().Offset+e.Count, max(e.Time, v.last().Time)
		v = v.appended(*e)
	}
	parts := encodeEntries(entries)
	write := func() error { return l.activeFile.WriteParts(start.Pos, parts...) }
	var err error
	switch {
	case l.options.AlwaysUseSpare:
		err = l.dir.spare.RetryIfFull(write)
	case v.last().Offset == start.Offset: // Entries without messages, such as a trim, must get through a full disk.
		err = l.dir.spare.RetryIfFullKeepingHalf(write)
	default:
		err = write()
	}
	if err != nil {
		return err
	}
	l.zeroAhead(start.Pos, v.last().Pos)
	l.tail.add(entries)
	l.current.Store(&v) // This view drops no entry, so unlike setView it need not wait for readers.
	return nil
}

func (l *Log) sync() error {
	v := l.view()
	if v.last() == l.synced.last() {
		return nil
	}
	if err := l.activeFile.Sync(); err != nil {
		return err
	}
	l.synced = v
	// A new term goes into the manifest, so that a repair can check the term of each entry that it is offered.
	if len(v.terms) != l.manifestTerms && l.repairable() {
		if err := l.dir.writeManifest(l.generation, v); err != nil {
			return err
		}
		l.manifestTerms = len(v.terms)
	}
	return l.writeWatermark()
}

// writeWatermark records how far the active segment is synced, so that a start can tell damage from a torn write.
// A repairable log also records its last entry in the file "last".
func (l *Log) writeWatermark() error {
	end := l.synced.last()
	return l.dir.spare.RetryIfFull(func() (err error) {
		if err := l.watermarkFile.WriteParts(0, wrap(watermarkMagic, pack(watermark{l.generation, end.Pos}))); err != nil {
			return err
		}
		if len(l.synced.terms) != l.manifestTerms || !l.repairable() {
			return nil
		}
		if l.lastFile == nil {
			l.lastFile, err = l.dir.open(lastName, os.O_WRONLY|os.O_CREATE)
			if err != nil {
				return err
			}
		}
		return l.lastFile.WriteParts(0, wrap(lastMagic, pack(l.generation, end)))
	})
}

// rotate closes the active segment, with its index, and starts a new one.
func (l *Log) rotate() error {
	if err := l.sync(); err != nil {
		return err
	}
	if err := l.dropZeros(); err != nil {
		return err
	}
	v := l.view()
	if err := l.dir.spare.RetryIfFull(func() error { return l.dir.writeIndex(v.active, v.marks) }); err != nil {
		return err
	}
	return l.installView(v.rotated(l.generation + 1))
}

// cutAfter drops the entries after index. The manifest goes first, or a crash would leave a log shorter than its
// watermark. The truncation is synced before anything is appended, or a crash could mix old entries with new ones.
func (l *Log) cutAfter(index uint64) error {
	if err := l.sync(); err != nil {
		return err
	}
	v := l.view()
	i, end, err := l.boundaryAt(v, index)
	if err != nil {
		return err
	}
	sparse, err := l.sparseIndexOf(v, i)
	if err != nil {
		return err
	}
	if err := l.installView(v.cut(i, sparse, end)); err != nil {
		return err
	}
	if err := l.truncateActive(end.Pos); err != nil {
		return err
	}
	return l.activeFile.Sync()
}

// installView makes next the log: first in the manifest, then for readers, and last in the segment files.
func (l *Log) installView(next view) error {
	previous := l.view()
	if err := l.dir.writeManifest(l.generation+1, next); err != nil {
		return err
	}
	l.generation++
	l.manifestTerms = len(next.terms)
	l.setView(next)
	if next.active.Number != previous.active.Number {
		if err := l.switchActive(next.active); err != nil {
			return err
		}
	}
	for i := range len(previous.closed) + 1 {
		if s := previous.segment(i); !next.has(s.Number) {
			if err := l.dir.remove(s.name(), s.indexName()); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *Log) switchActive(s segment) error {
	file := l.activeFile
	l.activeFile, l.zeroedTo = nil, 0
	if err := file.Close(); err != nil {
		return err
	}
	return l.openActive(s)
}
