package vfs

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/roq-go/roq/internal/ident"
)

// TemporarySuffix ends the name of an unfinished replacement.
const TemporarySuffix = ".tmp"

// Replace writes a file atomically: a crash leaves the old content or the new, and the new once Replace has
// returned. Only the owner can read the file. A symbolic link at path is replaced, not followed.
//
// The content is first written to a new file with a random name, so no other file is touched, and concurrent
// calls do not mix their bytes. Only a crash leaves that file behind, for [RemoveTemporaries] to delete.
func Replace(fsys FS, path string, content []byte) error {
	temporary := path + "." + ident.New() + TemporarySuffix
	file, err := fsys.Open(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return err
	}
	err = file.WriteParts(0, content)
	if err == nil {
		err = file.Sync()
	}
	err = errors.Join(err, file.Close())
	if err == nil {
		err = fsys.Rename(temporary, path)
	}
	if err != nil {
		return errors.Join(err, fsys.Remove(temporary))
	}
	return fsys.SyncDir(filepath.Dir(path))
}

// ReplaceUserFile is [Replace] for a path that a user has named. It refuses to replace a device, a pipe or
// a directory, and it also works in a directory that cannot be synced.
func ReplaceUserFile(path string, content []byte) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return errors.New("it is not a regular file")
	}
	return Replace(userFS{}, path, content)
}

type userFS struct{ osFS }

// SyncDir ignores a failure: Windows, some network file systems and write-only directories allow no sync.
func (u userFS) SyncDir(dir string) error {
	_ = u.osFS.SyncDir(dir)
	return nil
}

// RemoveTemporaries deletes the unfinished replacements that crashes have left in dir, of the files whose
// names contain substring. No [Replace] of those may be under way. A missing dir is not an error.
func RemoveTemporaries(fsys FS, dir, substring string) error {
	sizes, err := fsys.List(dir)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	for name, size := range sizes {
		if size != IsDir && strings.HasSuffix(name, TemporarySuffix) && strings.Contains(name, substring) {
			err = errors.Join(err, fsys.Remove(filepath.Join(dir, name)))
		}
	}
	return err
}
