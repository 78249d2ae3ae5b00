package datadir

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"syscall"

	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/storage/vfs"
)

const placeFile = "place"

// Place is where a data directory was last used.
type Place struct {
	// Host is the name that its roqd had.
	Host string `json:"host"`
	// Inode is the lock file's inode. That file is never replaced, so a moved directory keeps the number, and a
	// copy has another.
	Inode uint64 `json:"inode"`
}

// Places returns where the directory was last used, which is zero if that was never recorded, and
// where it is now, for a host of this name.
func (d *Dir) Places(host string) (last, now Place, err error) {
	inode, err := d.lock.Inode()
	if err != nil {
		return last, now, fmt.Errorf("cannot examine the lock of %s: %w", d.path, err)
	}
	now = Place{Host: host, Inode: inode}
	content, err := ReadChecked(d.fs, d.filePath(placeFile))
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
	return d.write(placeFile, level.First, content)
}

// IsJoined reports whether the directory at path has been part of a cluster, or may have been. It need not be open.
func IsJoined(fsys vfs.FS, path string) bool {
	var id identity
	content, err := ReadChecked(fsys, filepath.Join(path, identityFile+extension))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return false
	}
	return err != nil || json.Unmarshal(content, &id) != nil || id.Cluster != ""
}
