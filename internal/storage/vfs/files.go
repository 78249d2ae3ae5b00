package vfs

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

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
	reader, isStream := file.(io.Reader) // A pipe can be read only this way, and its size means nothing.
	if !isStream {
		reader = io.NewSectionReader(file, 0, size)
	}
	content := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
	_, err = content.ReadFrom(reader)
	return content.Bytes(), err
}

// Exists reports whether there is something at path. It also reports true if an error keeps it from finding out.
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
		return fsys.SyncDir(parent) // Whoever made the directory may have died before it synced the name.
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
