// Package commitlog stores a sequence of entries in checksummed, append-only
// segment files. What was synced survives any crash, and damage to it is
// reported, never served or skipped. docs/architecture.md describes the files.
package commitlog

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/roq-go/roq/internal/storage/vfs"
)

const defaultSegmentBytes = 64 << 20

var (
	// ErrTrimmed is the error for an entry that lies before the log's start.
	ErrTrimmed = errors.New("the entry is no longer in the log")
	// ErrBeyondEnd is the error for an entry that lies after the log's end.
	ErrBeyondEnd = errors.New("the entry is not yet in the log")
)

// DamageError says that a file no longer holds what was synced to it.
type DamageError struct {
	File  string
	Cause error
}

func (e *DamageError) Error() string { return fmt.Sprintf("%s is damaged: %v", e.File, e.Cause) }
func (e *DamageError) Unwrap() error { return e.Cause }

func isDamage(err error) bool { return errors.As(err, new(*DamageError)) }

// Options are a Log's settings. None of them is stored.
type Options struct {
	FS           vfs.FS // nil: OS
	SegmentBytes int64  // 0: 64 MiB
	TailBytes    int    // how much of the newest entries stays in memory; 0: 8 MiB
	// Repairable, if set, is asked whether damage to entries leaves a [Hole] in a log that goes on,
	// and whether a trim may end inside a segment. Once true it must stay so.
	Repairable func() bool
	// Damaged, if set, is called when a read meets a new hole. It must not block.
	Damaged func()
	// Spare gives room on a full disk to all writes but those of entries with a Count. With Vital
	// it does to those too.
	Spare *vfs.Spare
	Vital bool
}

// Log is an open log. One goroutine at a time may call Append, Sync, Trim,
// TrimClosely, Reset, Patch, RestoreManifest, SaveFile and Close;
// any may call the rest, and never waits for an fsync.
// After a failed write or fsync, the Log falls back to what was synced and
// refuses all further writes: close it and open it again.
type Log struct {
	dir          directory
	segmentBytes atomic.Int64
	current      atomic.Pointer[view]
	indexes      indexCache
	tail         tail
	timeFound    atomic.Pointer[timeFound]
	holes        holeList
	isRepairable func() bool
	vital        bool

	// reading is held shared throughout a read, and exclusively to publish a view
	// that lacks something. After that nobody can be reading what it lacks.
	reading sync.RWMutex
	closed  bool

	// The rest is the writer's.
	generation    uint64 // the manifest's
	listedTerms   int    // in the manifest
	synced        view
	activeFile    vfs.File // nil, or the active segment of synced
	watermarkFile vfs.File
	lastFile      vfs.File // nil until it is written
	refusal       error    // why there can be no more writes
}

func newLog(dir string, o Options) *Log {
	if o.FS == nil {
		o.FS = vfs.OS()
	}
	l := &Log{dir: directory{o.FS, filepath.Clean(dir), o.Spare}, isRepairable: o.Repairable, vital: o.Vital}
	l.holes.found = o.Damaged
	l.SetSegmentBytes(o.SegmentBytes)
	l.tail.limit = o.TailBytes
	return l
}

// repairable returns where to note holes, or nil if the log is to have none.
func (l *Log) repairable() *holeList {
	if l.isRepairable == nil || !l.isRepairable() {
		return nil
	}
	return &l.holes
}

// SetSegmentBytes sets the size from which the next Append starts a new segment; 0 is the default.
func (l *Log) SetSegmentBytes(n int64) { l.segmentBytes.Store(cmp.Or(max(n, 0), defaultSegmentBytes)) }

// Close syncs the log and its watermark, unless a write has failed, and releases it.
func (l *Log) Close() error {
	if l.closed {
		return nil
	}
	var err error
	if l.refusal == nil {
		if err = l.Sync(); err == nil {
			err = l.watermarkFile.Sync()
		}
		if err == nil && l.lastFile != nil {
			err = l.lastFile.Sync()
		}
	}
	l.refusal = fs.ErrClosed
	l.reading.Lock()
	l.closed = true
	l.reading.Unlock()
	l.tail.keep(0, 0)
	return errors.Join(err, l.closeFiles())
}

func (l *Log) closeFiles() error {
	var err error
	for _, file := range []vfs.File{l.activeFile, l.watermarkFile, l.lastFile} {
		if file != nil {
			err = errors.Join(err, file.Close())
		}
	}
	return err
}

func (l *Log) view() view { return *l.current.Load() }

// publish makes v, which is synced and may lack entries, the view of all readers.
func (l *Log) publish(v view) {
	l.synced = v
	l.reading.Lock()
	defer l.reading.Unlock()
	l.current.Store(&v)
	l.holes.keep(v)
	l.tail.keep(v.base().Index, v.last().Index)
}
