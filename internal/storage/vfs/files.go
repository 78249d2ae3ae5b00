package vfs

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/roq-go/roq/internal/ident"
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

// RemoveAll deletes whatever is at path, with all that it holds. It follows no symbolic link. Once it has returned, a
// power loss brings nothing back.
func RemoveAll(fsys FS, path string) error {
	if err := removeTree(fsys, path); err != nil {
		return err
	}
	// This is done even if nothing was there, since a process may have been killed between the two steps.
	if err := fsys.SyncDir(filepath.Dir(path)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func removeTree(fsys FS, path string) error {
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
		if err := removeTree(fsys, filepath.Join(path, name)); err != nil {
			return err
		}
	}
	return fsys.Remove(path)
}

// TemporarySuffix ends the name of an unfinished replacement.
const TemporarySuffix = ".tmp"

// Replace writes a file atomically: a crash leaves the old content or the new, and the new once Replace has
// returned. Only the owner can read the file. A symbolic link at path is replaced, not followed.
//
// The content is first written to a new file with a random name, so no other file is touched, and concurrent
// calls do not mix their bytes. Only a crash leaves that file behind, for [RemoveTemporaries] to delete.
func Replace(fsys FS, path string, content []byte) error {
	return replace(fsys, path, func(file File) error { return file.WriteParts(0, content) })
}

func replace(fsys FS, path string, write func(File) error) error {
	temporary := path + "." + ident.New() + TemporarySuffix
	file, err := fsys.Open(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return err
	}
	err = write(file)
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
	return StreamUserFile(path, func(w io.Writer) error {
		_, err := w.Write(content)
		return err
	})
}

// StreamUserFile is [ReplaceUserFile] for the content that write produces. If that fails, path stays as it was.
func StreamUserFile(path string, write func(io.Writer) error) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return errors.New("it is not a regular file")
	}
	return replace(userFS{}, path, func(file File) error { return write(&appender{file: file}) })
}

// appender writes a file from its start.
type appender struct {
	file File
	pos  int64
}

func (a *appender) Write(data []byte) (int, error) {
	if err := a.file.WriteParts(a.pos, data); err != nil {
		return 0, err
	}
	a.pos += int64(len(data))
	return len(data), nil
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
