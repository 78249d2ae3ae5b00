package datadir

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/storage/vfs"
	"golang.org/x/sys/unix"
)

const placeFile = "place"

// Place is where a data directory was last used.
type Place struct {
	// Host is the name that its roqd had.
	Host string `json:"host"`
	// Inode is that of the lock file, which is never replaced. A copy has another.
	Inode uint64 `json:"inode"`
}

// Places returns where the directory was last used, which is zero if that was never recorded, and
// where it is now, for a host of this name.
func (d *Dir) Places(host string) (last, now Place, err error) {
	inode, err := d.lock.file.Inode()
	if err != nil {
		return last, now, fmt.Errorf("cannot examine the lock of %s: %w", d.path, err)
	}
	now = Place{Host: host, Inode: inode}
	content, err := ReadChecked(d.fs, d.FilePath(placeFile))
	if errors.Is(err, fs.ErrNotExist) {
		return last, now, nil
	}
	if err == nil {
		err = json.Unmarshal(content, &last)
	}
	return last, now, err
}

// SavePlace records where the directory is used.
func (d *Dir) SavePlace(p Place) error {
	content, err := json.Marshal(p)
	if err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.replace(placeFile, level.First, content)
}

// IsJoined reports whether the directory at path has been part of a cluster, or may have been. It need
// not be open.
func IsJoined(path string) bool {
	var id identity
	content, err := ReadChecked(vfs.OS(), filepath.Join(path, identityFile+extension))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) {
		return false
	}
	return err != nil || json.Unmarshal(content, &id) != nil || id.Cluster != ""
}

// IsInUse reports whether a roqd has the directory at path open.
func IsInUse(path string) bool {
	file, err := os.Open(filepath.Join(path, lockFile))
	if err != nil {
		return false
	}
	defer file.Close() // That also drops the lock.
	return errors.Is(unix.Flock(int(file.Fd()), unix.LOCK_SH|unix.LOCK_NB), unix.EWOULDBLOCK)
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
