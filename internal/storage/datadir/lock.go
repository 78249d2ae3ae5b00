package datadir

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/roq-go/roq/internal/storage/vfs"
)

const lockFile = "lock"

// acquire keeps other processes out; the kernel drops the lock when its holder dies. It also returns the ID of the
// last process that opened the directory, or "" if none has.
func acquire(fsys vfs.FS, dir string) (_ vfs.File, holder string, _ error) {
	file, err := fsys.Open(filepath.Join(dir, lockFile), os.O_RDWR|os.O_CREATE)
	if err != nil {
		return nil, "", fmt.Errorf("cannot use the data directory: %w; choose another with --data-dir", err)
	}
	lockErr := file.Lock()
	pid, readErr := io.ReadAll(io.NewSectionReader(file, 0, 32))
	holder = strings.TrimSpace(string(pid))
	switch {
	case errors.Is(lockErr, vfs.ErrLocked):
		if holder != "" {
			holder = " (process " + holder + ")"
		}
		err = fmt.Errorf("the data directory %s is in use by another roqd%s: stop that one, or choose another --data-dir", dir, holder)
	case lockErr != nil || readErr != nil:
		err = fmt.Errorf("cannot lock %s: %w", filepath.Join(dir, lockFile), errors.Join(lockErr, readErr))
	default:
		return file, holder, nil
	}
	return nil, "", errors.Join(err, file.Close())
}

// release unlocks explicitly, because a child that is being forked shares the descriptor.
func release(lock vfs.File) error { return errors.Join(lock.Unlock(), lock.Close()) }

// IsInUse reports whether a roqd has the directory at path open.
func IsInUse(fsys vfs.FS, path string) bool {
	file, err := fsys.Open(filepath.Join(path, lockFile), os.O_RDWR)
	if err != nil {
		return false
	}
	defer release(file) //nolint:errcheck // Nothing was written.
	return errors.Is(file.Lock(), vfs.ErrLocked)
}
