package commitlog

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// FS is what a Log needs of a file system. Tests put a failing one here.
type FS interface {
	// Open takes the flags of os.OpenFile.
	Open(path string, flag int) (File, error)
	// List returns the size of everything in dir, by name.
	List(dir string) (map[string]int64, error)
	Mkdir(dir string) error
	Rename(from, to string) error
	Remove(path string) error
	// SyncDir makes the names in dir durable.
	SyncDir(dir string) error
}

// File is an open file of an FS.
type File interface {
	io.ReaderAt
	io.Closer
	// WriteParts writes parts end to end, starting at byte pos.
	WriteParts(pos int64, parts ...[]byte) error
	Size() (int64, error)
	Truncate(size int64) error
	// Sync makes the file's content and size durable, but not its name.
	Sync() error
	// Punch frees the bytes between two positions, which then read as zeros. It may be [errors.ErrUnsupported].
	Punch(from, to int64) error
	// Uncache advises the system to drop its copy of the bytes between two positions.
	Uncache(from, to int64)
}

// OS returns the operating system's file system.
func OS() FS { return osFS{} }

type osFS struct{}

func (osFS) Mkdir(dir string) error       { return os.Mkdir(dir, 0o700) }
func (osFS) Rename(from, to string) error { return os.Rename(from, to) }
func (osFS) Remove(path string) error     { return os.Remove(path) }

func (osFS) Open(path string, flag int) (File, error) {
	file, err := os.OpenFile(path, flag, 0o600)
	if err != nil {
		return nil, err
	}
	return osFile{file}, nil
}

func (osFS) List(dir string) (map[string]int64, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	sizes := make(map[string]int64, len(entries))
	for _, entry := range entries {
		info, err := entry.Info()
		if errors.Is(err, fs.ErrNotExist) {
			continue // removed since it was listed
		}
		if err != nil {
			return nil, err
		}
		sizes[entry.Name()] = info.Size()
	}
	return sizes, nil
}

func (osFS) SyncDir(dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

type osFile struct{ *os.File }

func (f osFile) Size() (int64, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

// directory is where one log keeps its files.
type directory struct {
	fs    FS
	path  string
	spare *Spare
}

const temporarySuffix = ".tmp"

func (d directory) join(name string) string { return filepath.Join(d.path, name) }

func (d directory) open(name string, flag int) (File, error) { return d.fs.Open(d.join(name), flag) }

func (d directory) sync() error { return d.fs.SyncDir(d.path) }

func (d directory) damage(name string, cause error) error {
	return &DamageError{File: d.join(name), Cause: cause}
}

// create makes the directory and its missing parents, durably.
func (d directory) create() error {
	parent := directory{fs: d.fs, path: filepath.Dir(d.path)}
	err := d.fs.Mkdir(d.path)
	if errors.Is(err, fs.ErrNotExist) && parent.path != d.path {
		if err = parent.create(); err == nil {
			err = d.fs.Mkdir(d.path)
		}
	}
	if errors.Is(err, fs.ErrExist) {
		return parent.sync()
	}
	if err != nil {
		return err
	}
	if err := parent.sync(); err != nil {
		return errors.Join(err, d.fs.Remove(d.path)) // or the next attempt would build on it
	}
	return nil
}

func (d directory) read(name string) ([]byte, error) {
	file, err := d.open(name, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	size, err := file.Size()
	if err != nil {
		return nil, err
	}
	d.spare.expect(int(size))
	content := make([]byte, size)
	_, err = io.ReadFull(io.NewSectionReader(file, 0, size), content)
	return content, err
}

// write is for files that may be lost or torn.
func (d directory) write(name string, content []byte) error {
	file, err := d.open(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	return errors.Join(file.WriteParts(0, content), file.Close())
}

// replace leaves the old content or the new after a crash, and the new once it has returned.
func (d directory) replace(name string, content []byte) error {
	d.spare.expect(len(content))
	if err := d.spare.Write(func() error { return d.writeAndRename(name, content) }); err != nil {
		return err
	}
	return d.sync()
}

func (d directory) writeAndRename(name string, content []byte) error {
	temporary := name + temporarySuffix
	file, err := d.open(temporary, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	if err = file.WriteParts(0, content); err == nil {
		err = file.Sync()
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return d.fs.Rename(d.join(temporary), d.join(name))
}

// remove deletes those of the named files that exist.
func (d directory) remove(names ...string) error {
	for _, name := range names {
		if err := d.fs.Remove(d.join(name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
