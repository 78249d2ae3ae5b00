package vfs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// TemporarySuffix ends the name of an unfinished replacement.
const TemporarySuffix = ".tmp"

// ReadFile returns a file's content.
func ReadFile(fsys FS, path string) ([]byte, error) {
	file, err := fsys.Open(path, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	size, err := file.Size()
	if err != nil {
		return nil, err
	}
	content := make([]byte, size)
	_, err = io.ReadFull(io.NewSectionReader(file, 0, size), content)
	return content, err
}

// Replace writes a file atomically: a crash leaves the old content or the new, and the new once
// Replace has returned.
func Replace(fsys FS, path string, content []byte) error {
	temporary := path + TemporarySuffix // One that a crash left behind is overwritten.
	file, err := fsys.Open(temporary, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	err = file.WriteParts(0, content)
	if err == nil {
		err = file.Sync()
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	if err := fsys.Rename(temporary, path); err != nil {
		return err
	}
	return fsys.SyncDir(filepath.Dir(path))
}

// Exists reports whether there is something at path, or may be.
func Exists(fsys FS, path string) bool {
	file, err := fsys.Open(path, os.O_RDONLY)
	if err == nil {
		file.Close()
	}
	return !errors.Is(err, fs.ErrNotExist)
}

// MkdirAll makes a directory and its missing parents, so that they outlast a power loss.
func MkdirAll(fsys FS, dir string) error {
	parent := filepath.Dir(dir)
	err := fsys.Mkdir(dir)
	if errors.Is(err, fs.ErrNotExist) && parent != dir {
		if err := MkdirAll(fsys, parent); err != nil {
			return err
		}
		err = fsys.Mkdir(dir)
	}
	if errors.Is(err, fs.ErrExist) {
		return fsys.SyncDir(parent)
	}
	if err != nil {
		return err
	}
	if err := fsys.SyncDir(parent); err != nil {
		return errors.Join(err, fsys.Remove(dir)) // Otherwise the next attempt would build on it.
	}
	return nil
}

// RemoveAll deletes whatever is at path, with all that it holds. It follows no symbolic link.
func RemoveAll(fsys FS, path string) error {
	err := fsys.Remove(path)
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if !errors.Is(err, fs.ErrExist) { // That is how a directory says that it is not empty.
		return err
	}
	names, err := fsys.List(path)
	if err != nil {
		return err
	}
	for name := range names {
		if err := RemoveAll(fsys, filepath.Join(path, name)); err != nil {
			return err
		}
	}
	return fsys.Remove(path)
}
