package commitlog

import (
	"errors"
	"fmt"
	"os"
)

// Append adds consecutive entries in one write, and fills in their Offset and
// raised Time. If the first has an Index at or below Last, the log is cut there
// first. The entries can be read at once, and are durable after Sync.
func (l *Log) Append(entries []Entry) error {
	if l.refusal != nil || len(entries) == 0 {
		return l.refusal
	}
	if err := checkAppend(l.view(), entries); err != nil {
		return err
	}
	return l.write(func() error {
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
		return l.extend(entries)
	})
}

// Sync makes all appended entries durable.
func (l *Log) Sync() error { return l.write(l.sync) }

// Reset empties the log, which then continues from base. Saved files stay.
func (l *Log) Reset(base Point) error {
	return l.write(func() error { return l.commit(emptyView(l.generation+1, base)) })
}

// write runs a change, and makes its failure final: the kernel reports lost
// pages only once, so a second fsync would succeed without having stored them.
func (l *Log) write(change func() error) error {
	if l.refusal != nil {
		return l.refusal
	}
	err := change()
	if err == nil {
		return nil
	}
	l.publish(l.synced)
	if l.activeFile != nil {
		err = errors.Join(err, l.activeFile.Truncate(l.synced.last().Pos))
	}
	l.refusal = fmt.Errorf("the log takes no writes until it is reopened: %w", err)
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

func (l *Log) extend(entries []Entry) error {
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
	case l.vital:
		err = l.dir.spare.Write(write)
	case v.last().Offset == start.Offset: // Entries without messages, such as a trim, must get through a full disk.
		err = l.dir.spare.WriteWithinHalf(write)
	default:
		err = write()
	}
	if err != nil {
		return err
	}
	l.tail.add(entries)
	l.current.Store(&v)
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
	// With every term in the manifest, the entries of a hole can be told from others of their index.
	if len(v.terms) != l.listedTerms && l.repairable() != nil {
		if err := l.dir.writeManifest(l.generation, v); err != nil {
			return err
		}
		l.listedTerms = len(v.terms)
	}
	return l.writeWatermark()
}

func (l *Log) writeWatermark() error {
	end := l.synced.last()
	return l.dir.spare.Write(func() (err error) {
		if err := l.watermarkFile.WriteParts(0, watermark{l.generation, end.Pos}.encode()); err != nil {
			return err
		}
		if len(l.synced.terms) != l.listedTerms || l.repairable() == nil {
			return nil
		}
		if l.lastFile == nil {
			if l.lastFile, err = l.dir.open(lastName, os.O_WRONLY|os.O_CREATE); err != nil {
				return err
			}
		}
		return l.lastFile.WriteParts(0, wrap(lastMagic, pack(l.generation, end)))
	})
}

func (l *Log) rotate() error {
	if err := l.sync(); err != nil {
		return err
	}
	v := l.view()
	if err := l.dir.spare.Write(func() error { return l.dir.writeIndex(v.active, v.marks) }); err != nil {
		return err
	}
	return l.commit(v.rotated(l.generation + 1))
}

// cutAfter drops the entries after index. The manifest goes first, or a crash
// would leave a log shorter than its watermark. The truncation is synced before
// anything is appended, or a crash could mix old entries with new ones.
func (l *Log) cutAfter(index uint64) error {
	if err := l.sync(); err != nil {
		return err
	}
	v := l.view()
	i, end, err := l.boundaryAt(v, index)
	if err != nil {
		return err
	}
	marks, err := l.marks(v, i)
	if err != nil {
		return err
	}
	if err := l.commit(v.cut(i, marks, end)); err != nil {
		return err
	}
	if err := l.activeFile.Truncate(end.Pos); err != nil {
		return err
	}
	return l.activeFile.Sync()
}

// commit makes next the log, first in the manifest, then for readers, then in the files.
func (l *Log) commit(next view) error {
	previous := l.view()
	if err := l.dir.writeManifest(l.generation+1, next); err != nil {
		return err
	}
	l.generation++
	l.listedTerms = len(next.terms)
	l.publish(next)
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
	l.activeFile = nil
	if err := file.Close(); err != nil {
		return err
	}
	return l.openActive(s)
}
