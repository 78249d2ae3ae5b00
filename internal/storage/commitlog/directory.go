package commitlog

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/roq-go/roq/internal/storage/vfs"
)

// directory is where one log keeps its files.
type directory struct {
	fs    vfs.FS
	path  string
	spare *vfs.Spare
}

func (d directory) join(name string) string { return filepath.Join(d.path, name) }

func (d directory) open(name string, flag int) (vfs.File, error) {
	return d.fs.Open(d.join(name), flag)
}

func (d directory) sync() error { return d.fs.SyncDir(d.path) }

func (d directory) damage(name string, cause error) error {
	return &DamageError{File: d.join(name), Cause: cause}
}

func (d directory) read(name string) ([]byte, error) {
	content, err := vfs.ReadFile(d.fs, d.join(name))
	d.spare.Expect(len(content))
	return content, err
}

// write stores a file without an fsync, so a crash may lose or tear it.
func (d directory) write(name string, content []byte) error {
	file, err := d.open(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	return errors.Join(file.WriteParts(0, content), file.Close())
}

// replace writes a file atomically and durably, using the spare room on a full disk.
func (d directory) replace(name string, content []byte) error {
	d.spare.Expect(len(content))
	return d.spare.Write(func() error { return vfs.Replace(d.fs, d.join(name), content) })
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
