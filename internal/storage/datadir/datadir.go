// Package datadir owns the directory in which roqd keeps its state: the lock, the identity of the
// host, and small files that are replaced whole and survive a crash.
package datadir

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/storage/vfs"
)

const (
	identityFile = "identity"
	spareFile    = "spare"
	// The spare file takes at most its disk's size divided by spareDivisor.
	spareDivisor = 8
)

// GCM names the subdirectory in which a member of the GCM keeps its state.
const GCM = "gcm"

// HoldsGCM reports whether the data directory at path has a member of a GCM. It need not be open.
func HoldsGCM(fsys vfs.FS, path string) bool { return vfs.Exists(fsys, filepath.Join(path, GCM)) }

// identity is the content of the identity file.
type identity struct {
	HostID  string `json:"host_id"`
	Cluster string `json:"cluster,omitempty"`
	// Files names the small files that have been written, so that a missing one is known to be lost.
	Files []string `json:"files,omitempty"`
}

// Dir is an open data directory. It is safe for concurrent use.
type Dir struct {
	fs    vfs.FS
	path  string
	spare *vfs.Spare
	// level is the cluster's level. It is stored as the identity file's format, which an older roqd refuses.
	level atomic.Int64

	mu       sync.Mutex
	lock     vfs.File // nil once closed
	identity identity
}

// Open locks the directory at path, and creates it if need be. It refuses one that is in use,
// damaged, or of an unknown format.
func Open(fsys vfs.FS, path string) (*Dir, error) {
	if path == "" {
		return nil, errors.New("no data directory given: set --data-dir")
	}
	path, err := filepath.Abs(path)
	if err == nil && !vfs.Exists(fsys, path) {
		err = vfs.MkdirAll(fsys, path)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot create the data directory: %w; choose another with --data-dir", err)
	}
	lock, previousHolder, err := acquire(fsys, path)
	if err != nil {
		return nil, err
	}
	d := &Dir{fs: fsys, path: path, lock: lock, spare: vfs.NewSpare(fsys, filepath.Join(path, spareFile))}
	d.level.Store(level.First)
	err = d.syncNames()
	if err == nil {
		err = d.loadIdentity(previousHolder != "")
	}
	if err == nil {
		// The ID is overwritten and never truncated, because an empty lock file means a directory that was never used.
		pid := fmt.Appendf(nil, "%-10d\n", os.Getpid())
		err = errors.Join(lock.WriteParts(0, pid), vfs.RemoveTemporaries(fsys, path, extension+"."))
	}
	if err == nil {
		err = vfs.RemoveTemporaries(fsys, filepath.Join(path, GCM), "")
	}
	if err != nil {
		return nil, errors.Join(err, release(lock))
	}
	return d, nil
}

// syncNames makes the small files durable, since the last process may have died between renaming one and syncing its name.
func (d *Dir) syncNames() error {
	if err := d.fs.SyncDir(filepath.Join(d.path, GCM)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return d.fs.SyncDir(d.path)
}

func (d *Dir) loadIdentity(wasUsed bool) error {
	path := d.filePath(identityFile)
	content, format, err := readFormatted(d.fs, path)
	if errors.Is(err, fs.ErrNotExist) {
		return d.createIdentity(wasUsed)
	}
	if err != nil {
		return err
	}
	d.level.Store(int64(format))
	if err := json.Unmarshal(content, &d.identity); err != nil {
		return &DamageError{path, err.Error()}
	}
	if d.identity.HostID == "" {
		return &DamageError{path, "it has no host ID"}
	}
	for _, name := range d.identity.Files {
		if !vfs.Exists(d.fs, d.filePath(name)) {
			return missingError(d.filePath(name))
		}
	}
	return nil
}

func (d *Dir) createIdentity(wasUsed bool) error {
	entries, err := d.fs.List(d.path)
	if err != nil {
		return err
	}
	isOurs := func(name string) bool { return filepath.Ext(name) == extension }
	if wasUsed || slices.ContainsFunc(slices.Collect(maps.Keys(entries)), isOurs) {
		return missingError(d.filePath(identityFile))
	}
	return d.storeIdentity(level.First, identity{HostID: rand.Text()})
}

func (d *Dir) storeIdentity(format int, next identity) error {
	content, err := json.Marshal(next)
	if err == nil {
		err = d.write(identityFile, format, content)
	}
	if err == nil {
		d.identity = next
		d.level.Store(int64(format))
	}
	return err
}

func (d *Dir) write(name string, format int, content []byte) error {
	if d.lock == nil {
		return fmt.Errorf("cannot write %s: %w", d.filePath(name), fs.ErrClosed)
	}
	return d.spare.RetryIfFull(func() error { return writeFormatted(d.fs, d.filePath(name), format, content) })
}

// FS returns the file system that the directory is on.
func (d *Dir) FS() vfs.FS { return d.fs }

// Path returns the directory's absolute path.
func (d *Dir) Path() string { return d.path }

// filePath returns where the small file of this name is kept.
func (d *Dir) filePath(name string) string { return filepath.Join(d.path, name+extension) }

// HostID returns the random ID that the directory got when it was created.
func (d *Dir) HostID() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.identity.HostID
}

// Cluster returns the ID of the cluster that was joined, or "".
func (d *Dir) Cluster() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.identity.Cluster
}

// JoinCluster records the cluster that this directory belongs to. It fails if the directory belongs to another.
func (d *Dir) JoinCluster(id string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.identity.Cluster == id {
		return nil
	}
	if d.identity.Cluster != "" {
		return fmt.Errorf("the data directory %s belongs to cluster %s, not %s: check --gcm, or use another --data-dir",
			d.path, d.identity.Cluster, id)
	}
	next := d.identity
	next.Cluster = id
	return d.storeIdentity(d.Level(), next)
}

// Level returns the highest level that the directory's cluster is known to have reached.
func (d *Dir) Level() int { return int(d.level.Load()) }

// RaiseLevel records the cluster's level. From then on, a version below it cannot open the directory.
func (d *Dir) RaiseLevel(to int) error {
	if to <= d.Level() {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.storeIdentity(max(to, d.Level()), d.identity)
}

// ReadFile returns what WriteFile last stored. The error is [fs.ErrNotExist] only if the file was never written.
func (d *Dir) ReadFile(name string) ([]byte, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	content, err := ReadChecked(d.fs, d.filePath(name))
	if errors.Is(err, fs.ErrNotExist) && slices.Contains(d.identity.Files, name) {
		return nil, missingError(d.filePath(name))
	}
	if err == nil {
		err = d.recordFile(name) // A crash may have come between the first write and its record.
	}
	return content, err
}

// WriteFile replaces a small file, and returns when that is on disk. After a crash the file has
// either its old content or its new.
func (d *Dir) WriteFile(name string, content []byte) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.write(name, level.First, content); err != nil {
		return err
	}
	return d.recordFile(name)
}

// recordFile adds a name to the identity's list of the files that must exist.
func (d *Dir) recordFile(name string) error {
	if slices.Contains(d.identity.Files, name) {
		return nil
	}
	next := d.identity
	next.Files = append(slices.Clip(next.Files), name)
	return d.storeIdentity(d.Level(), next)
}

// Close releases the lock. It may be called many times.
func (d *Dir) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.lock == nil {
		return nil
	}
	lock := d.lock
	d.lock = nil
	return release(lock)
}

// LeaveCluster undoes the founding of a cluster that has stored nothing.
func (d *Dir) LeaveCluster() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	next := d.identity
	next.Cluster = ""
	if err := d.storeIdentity(level.First, next); err != nil {
		return err
	}
	return vfs.RemoveAll(d.fs, filepath.Join(d.path, GCM))
}

// Spare returns the room that is kept for writing when another program has filled the disk.
func (d *Dir) Spare() *vfs.Spare { return d.spare }

// KeepSpare makes the spare file, and refills it after use, until ctx ends or the disk fails.
func (d *Dir) KeepSpare(ctx context.Context) error {
	total, _, err := d.fs.Usage(d.path)
	if err != nil {
		return err
	}
	return d.spare.Keep(ctx, total/spareDivisor)
}
