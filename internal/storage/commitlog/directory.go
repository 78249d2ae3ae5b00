package commitlog

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/roq-go/roq/internal/storage/vfs"
)

const stateSuffix = ".state"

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

// replace writes a file atomically and durably, using the spare room on a full disk.
func (d directory) replace(name string, content []byte) error {
	d.spare.Expect(len(content))
	return d.spare.RetryIfFull(func() error { return vfs.Replace(d.fs, d.join(name), content) })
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

// SaveFile stores a small checksummed file beside the segments, atomically and durably. It does not sync the entries.
func (l *Log) SaveFile(name string, data []byte) error {
	if err := checkFileName(name); err != nil {
		return err
	}
	return l.mutate(func() error { return l.dir.replace(name+stateSuffix, wrap(stateMagic, data)) })
}

// LoadFile returns what SaveFile stored. Its error may be fs.ErrNotExist or a *DamageError.
func (l *Log) LoadFile(name string) ([]byte, error) {
	if err := checkFileName(name); err != nil {
		return nil, err
	}
	return l.dir.load(name+stateSuffix, stateMagic)
}

// LoadFile is [Log.LoadFile] for a log that is not open.
func LoadFile(dir string, o Options, name string) ([]byte, error) {
	return newLog(dir, o).LoadFile(name)
}

func checkFileName(name string) error {
	if name == "" || strings.ContainsAny(name, "/\\\x00") {
		return fmt.Errorf("%q cannot name a log's file: use a plain name, without a directory", name)
	}
	return nil
}
