package log

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

const rewriteChunkBytes = 1 << 20

// Create makes an empty log that continues from base, and dir if that is
// missing. A crash leaves a whole log or none. If there is one, it returns fs.ErrExist.
func Create(dir string, base Point, o Options) (*Log, error) {
	d := newLog(dir, o).dir
	if err := d.create(); err != nil {
		return nil, err
	}
	files, err := d.fs.List(d.path)
	if err != nil {
		return nil, err
	}
	if holdsLog(files) {
		return nil, &fs.PathError{Op: "create log", Path: dir, Err: fs.ErrExist}
	}
	if err := d.writeManifest(1, emptyView(1, base)); err != nil {
		return nil, err
	}
	return Open(dir, o)
}

// Open opens the log in dir and cuts off a torn tail. It returns fs.ErrNotExist
// if there is no log, or a *DamageError. Of the segments it reads only the last,
// so damage inside the others shows when they are read.
func Open(dir string, o Options) (*Log, error) {
	l := newLog(dir, o)
	if err := l.load(); err != nil {
		return nil, errors.Join(err, l.closeFiles())
	}
	return l, nil
}

func (l *Log) load() error {
	files, err := l.dir.fs.List(l.dir.path)
	if err != nil {
		return err
	}
	generation, v, err := l.dir.readManifest()
	if errors.Is(err, fs.ErrNotExist) && holdsLog(files) {
		return l.dir.damage(manifestName, errMissing)
	}
	if err != nil {
		return err
	}
	l.generation = generation
	if v.active.End.Pos, err = l.dir.syncedPos(generation, v.active); err != nil {
		return err
	}
	if err := l.dir.checkSizes(v, files); err != nil {
		return err
	}
	// The last process may have died between renaming a file and syncing its name.
	if err := l.dir.sync(); err != nil {
		return err
	}
	if err := l.dir.remove(leftovers(v, files)...); err != nil {
		return err
	}
	if l.watermarkFile, err = l.dir.open(watermarkName, os.O_WRONLY|os.O_CREATE); err != nil {
		return err
	}
	if err := l.openActive(v.active); err != nil {
		return err
	}
	return l.recoverActive(v, max(files[v.active.name()], segmentHeaderBytes))
}

// openActive opens s for writing. A segment is entered in the manifest before
// its file is made, so an empty one may still lack its name or its header.
func (l *Log) openActive(s segment) (err error) {
	if l.activeFile, err = l.dir.open(s.name(), os.O_RDWR|os.O_CREATE); err != nil || !s.empty() {
		return err
	}
	if err := l.activeFile.WriteParts(0, s.header()); err != nil {
		return err
	}
	return l.dir.sync()
}

// recoverActive keeps the entries that are whole, and makes them durable.
func (l *Log) recoverActive(v view, fileBytes int64) error {
	syncedPos := v.last().Pos
	v, err := l.dir.replay(v, fileBytes)
	if err != nil {
		return err
	}
	if err := l.activeFile.Truncate(v.last().Pos); err != nil {
		return err
	}
	if err := rewrite(l.activeFile, syncedPos, v.last().Pos); err != nil {
		return err
	}
	if err := l.activeFile.Sync(); err != nil {
		return err
	}
	l.publish(v)
	return l.writeWatermark()
}

// replay reads the active segment into v. What is broken beyond v's end is a torn tail.
func (d directory) replay(v view, fileBytes int64) (view, error) {
	syncedPos, whole := v.last().Pos, v.active
	whole.End.Pos = fileBytes
	scan, err := d.scan(whole, whole.Start)
	if err != nil {
		return view{}, err
	}
	defer scan.Close()
	v = v.cut(len(v.closed), nil, whole.Start)
	for scan.more() {
		e, err := scan.next()
		if isDamage(err) && scan.at.Pos >= syncedPos {
			break
		}
		if err != nil {
			return view{}, err
		}
		v = v.appended(e)
	}
	return v, nil
}

// rewrite writes a range over itself. After a failed fsync the kernel may hold
// pages that read well and count as written, but never reached the disk.
func rewrite(file File, from, to int64) error {
	for ; from < to; from += rewriteChunkBytes {
		chunk := make([]byte, min(to-from, rewriteChunkBytes))
		if _, err := file.ReadAt(chunk, from); err != nil {
			return err
		}
		if err := file.WriteParts(from, chunk); err != nil {
			return err
		}
	}
	return nil
}

func (d directory) checkSizes(v view, files map[string]int64) error {
	for i := range len(v.closed) + 1 {
		s := v.segment(i)
		switch size, found := files[s.name()]; {
		case s.empty():
		case !found:
			return d.damage(s.name(), errMissing)
		case size < s.End.Pos:
			return d.damage(s.name(), fmt.Errorf("%w: it has %d bytes, and %d were synced", errShort, size, s.End.Pos))
		}
	}
	return nil
}

func holdsLog(files map[string]int64) bool {
	for name := range files {
		if name == manifestName || name == watermarkName || strings.HasSuffix(name, segmentSuffix) {
			return true
		}
	}
	return false
}

// leftovers names the files that a crash kept from being renamed or removed.
func leftovers(v view, files map[string]int64) []string {
	var names []string
	for name := range files {
		switch suffix := filepath.Ext(name); suffix {
		case temporarySuffix:
			names = append(names, name)
		case segmentSuffix, indexSuffix:
			if number, err := strconv.ParseUint(strings.TrimSuffix(name, suffix), 10, 64); err == nil && !v.has(number) {
				names = append(names, name)
			}
		}
	}
	return names
}
