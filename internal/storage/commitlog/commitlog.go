// Package commitlog stores a sequence of entries in checksummed, append-only segment files. What was synced survives
// any crash, and damage to it is reported, never served or skipped. docs/architecture.md describes the files.
//
// Entries are appended and synced in write.go, and read in read.go: from the cache of the newest ones (tail.go),
// or else from a segment (scan.go). "Log" in this package always means the commit log.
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
	FS           vfs.FS // nil means the operating system's
	SegmentBytes int64  // 0 means 64 MiB
	TailBytes    int    // how much of the newest entries stays in memory; 0 means 8 MiB
	// Repairable, if set, says whether damaged entries become a [Hole] in a log that goes on, and whether a trim
	// may end inside a segment. Once it has returned true it must keep doing so.
	Repairable func() bool
	// OnDamage, if set, is called when a read meets a new hole. It must not block.
	OnDamage func()
	// Spare gives room on a full disk to all writes but those of entries that hold messages.
	Spare *vfs.Spare
	// AlwaysUseSpare lets entries that hold messages use the Spare too.
	AlwaysUseSpare bool
}

// Log is an open commit log. Only one goroutine at a time, the writer, may call Append, Sync, Trim, TrimForFullDisk, Reset,
// Patch, RestoreManifest, SaveFile and Close. Any goroutine may call the other methods, which never wait for an fsync.
//
// After a failed write or fsync, the Log falls back to what was synced and refuses all further writes: close it
// and open it again.
type Log struct {
	options      Options
	dir          directory
	segmentBytes atomic.Int64
	current      atomic.Pointer[view] // the log as readers see it
	indexes      indexCache
	tail         tail
	lastTimeSeek atomic.Pointer[timeSeek]
	holes        holeList

	// readLock is held shared throughout a read, and exclusively to install a view that drops entries. After that
	// nobody can be reading the dropped entries, so their files can go.
	readLock sync.RWMutex
	closed   bool

	// Only the writer uses the remaining fields.
	generation    uint64   // the manifest's generation
	manifestTerms int      // how many terms the manifest lists
	synced        view     // the log as of the last fsync
	activeFile    vfs.File // nil, or the active segment of synced
	zeroedTo      int64    // where the zeros after the last entry end, if there are any
	watermarkFile vfs.File
	lastFile      vfs.File // the file "last"; nil until it is first written
	writeErr      error    // why there can be no more writes
}

func newLog(dir string, o Options) *Log {
	if o.FS == nil {
		o.FS = vfs.OS()
	}
	l := &Log{options: o, dir: directory{o.FS, filepath.Clean(dir), o.Spare}}
	l.holes.onNew = o.OnDamage
	l.SetSegmentBytes(o.SegmentBytes)
	l.tail.limit = o.TailBytes
	return l
}

// repairable is true from the cluster's level 2 on; see [Options.Repairable].
func (l *Log) repairable() bool { return l.options.Repairable != nil && l.options.Repairable() }

// holesIfRepairable returns the list in which to record holes, or nil if damage is to be an error instead.
func (l *Log) holesIfRepairable() *holeList {
	if !l.repairable() {
		return nil
	}
	return &l.holes
}

// SetSegmentBytes sets the size at which the next Append starts a new segment. 0 means the default.
func (l *Log) SetSegmentBytes(n int64) { l.segmentBytes.Store(cmp.Or(max(n, 0), defaultSegmentBytes)) }

// Close syncs the log and its watermark, unless a write has failed, and closes its files.
func (l *Log) Close() error {
	if l.closed {
		return nil
	}
	var err error
	if l.writeErr == nil {
		err = l.Sync()
		if err == nil {
			err = l.dropZeros()
		}
		if err == nil {
			err = l.watermarkFile.Sync()
		}
		if err == nil && l.lastFile != nil {
			err = l.lastFile.Sync()
		}
	}
	l.writeErr = fs.ErrClosed
	l.readLock.Lock()
	l.closed = true
	l.readLock.Unlock()
	l.tail.dropOutside(0, 0)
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

// setView makes v the view of all readers. All entries of v must be synced, and it may lack some that the previous
// view had.
func (l *Log) setView(v view) {
	l.synced = v
	l.readLock.Lock()
	defer l.readLock.Unlock()
	l.current.Store(&v)
	l.holes.clipTo(v)
	l.tail.dropOutside(v.base().Index, v.last().Index)
}
