package commitlog

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/roq-go/roq/internal/storage/vfs"
)

const rewriteChunkBytes = 1 << 20

// Create makes an empty log that continues from base, and also dir if that is missing. A crash leaves a whole log
// or none. If dir holds a log already, the error is fs.ErrExist.
func Create(dir string, base Point, o Options) (*Log, error) {
	d := newLog(dir, o).dir
	if err := vfs.MkdirAll(d.fs, d.path); err != nil {
		return nil, err
	}
	files, err := d.fs.List(d.path)
	if err != nil {
		return nil, err
	}
	if holdsLog(files) {
		return nil, &fs.PathError{Op: "create log", Path: dir, Err: fs.ErrExist}
	}
	if err := d.writeManifest(1, emptyView(1, base, 0)); err != nil {
		return nil, err
	}
	return Open(dir, o)
}

// Open opens the log in dir and cuts off a torn tail. It returns fs.ErrNotExist if there is no log, or a *DamageError.
// Of the segments it reads only the last, so damage inside the others shows when they are read.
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
	v, syncedPos, err := l.loadView(files)
	if err != nil {
		return err
	}
	// The last process may have died between renaming a file and syncing its name.
	if err := l.dir.sync(); err != nil {
		return err
	}
	if err := l.dir.remove(leftovers(v, files)...); err != nil {
		return err
	}
	l.watermarkFile, err = l.dir.open(watermarkName, os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return err
	}
	synced := v.active
	synced.End.Pos = syncedPos
	if err := l.openActive(synced); err != nil {
		return err
	}
	if err := l.recoverActive(v, syncedPos, files[v.active.name()]); err != nil {
		return err
	}
	return l.dir.punch(v.segment(0)) // The last process may have died in the middle of a trim.
}

// loadView returns the log as far as it is known without reading a segment, and how much of the active one was synced.
func (l *Log) loadView(files map[string]int64) (v view, syncedPos int64, err error) {
	l.generation, v, err = l.dir.readManifest()
	if errors.Is(err, fs.ErrNotExist) && holdsLog(files) {
		err = l.dir.damage(manifestName, errMissing)
	}
	if err != nil {
		return v, 0, err
	}
	l.manifestTerms = len(v.terms)
	syncedPos, err = l.dir.syncedPos(l.generation, v.active)
	if err != nil {
		return v, 0, err
	}
	if l.repairable() {
		v.active.End, err = l.dir.knownEnd(l.generation, v.active)
		if err != nil {
			return v, 0, err
		}
	}
	return v, max(syncedPos, v.active.End.Pos), l.checkSizes(v, syncedPos, files)
}

// openActive opens s for writing. A segment is entered in the manifest before
// its file is made, so an empty one may still lack its name or its header.
func (l *Log) openActive(s segment) error {
	err := l.dir.spare.RetryIfFull(func() (err error) {
		l.activeFile, err = l.dir.open(s.name(), os.O_RDWR|os.O_CREATE)
		return err
	})
	if err != nil || !s.empty() {
		return err
	}
	if err := l.dir.spare.RetryIfFull(func() error { return l.activeFile.WriteParts(0, s.header()) }); err != nil {
		return err
	}
	return l.dir.sync()
}

// recoverActive cuts the active segment after its last whole entry, and makes the entries before that durable.
func (l *Log) recoverActive(v view, syncedPos, fileBytes int64) error {
	v, err := l.scanActive(v, syncedPos, fileBytes)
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
	l.setView(v)
	return l.writeWatermark()
}

// scanActive returns v with the entries of the active segment. A broken entry beyond syncedPos is a write that a
// crash has torn, and ends the log.
func (l *Log) scanActive(v view, syncedPos, fileBytes int64) (_ view, err error) {
	if !v.active.empty() {
		v.marks, _, err = l.buildIndex(v, v.active)
		if err != nil {
			return view{}, err
		}
	}
	for _, h := range l.Holes() {
		if h.segment == v.active.Number && errors.Is(h, errWrongSegment) {
			return view{}, h.cause // Nothing can be appended to another segment's file.
		}
	}
	rest := v.active
	rest.End.Pos = max(fileBytes, syncedPos)
	if rest.End.Pos <= v.last().Pos {
		return v, nil
	}
	scan, err := l.dir.scan(rest, v.last(), v.terms, l.holesIfRepairable())
	if err != nil {
		return view{}, err
	}
	defer scan.Close()
	if scan.unreadable != nil {
		return view{}, scan.unreadable
	}
	// Any damage ends this scan. The end of the log is not known here, so the end of a hole could not be found either.
	scan.holes, scan.file.lenient = nil, false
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
func rewrite(file vfs.File, from, to int64) error {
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

// checkSizes fails if a segment is missing or too short. A repairable log reads such a segment instead, to find
// its hole.
func (l *Log) checkSizes(v view, syncedPos int64, files map[string]int64) error {
	for i := range len(v.closed) + 1 {
		s := v.segment(i)
		want := s.End.Pos
		if i == len(v.closed) {
			want = max(want, syncedPos)
		}
		switch size, found := files[s.name()]; {
		case want == s.Start.Pos || size >= want:
		case want == s.End.Pos && l.repairable():
			if _, _, err := l.buildIndex(v, s); err != nil {
				return err
			}
		case !found:
			return l.dir.damage(s.name(), errMissing)
		default:
			return l.dir.damage(s.name(), fmt.Errorf("%w: it has %d bytes, and %d were synced", errShort, size, want))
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
		suffix := filepath.Ext(name)
		number, err := strconv.ParseUint(strings.TrimSuffix(name, suffix), 10, 64)
		isUnlisted := (suffix == segmentSuffix || suffix == indexSuffix) && err == nil && !v.has(number)
		if isUnlisted || suffix == vfs.TemporarySuffix {
			names = append(names, name)
		}
	}
	return names
}
