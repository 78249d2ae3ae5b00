package faults

import (
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/roq-go/roq/internal/storage/vfs"
)

// file is a file or a directory on a host.
type file struct {
	host Host
	path string
}

func dataDir(h Host) file {
	_, path := h.Data()
	return file{h, path}
}

func (f file) String() string { return f.host.IP() + ":" + f.path }

func (f file) fs() vfs.FS {
	fsys, _ := f.host.Data()
	return fsys
}

// glob returns what lies below f and matches the patterns, one for each level, in the order of names.
func (f file) glob(patterns ...string) (found []file) {
	if len(patterns) == 0 {
		return []file{f}
	}
	names, _ := f.fs().List(f.path) // What is no directory, or has just been deleted, holds no match.
	for _, name := range slices.Sorted(maps.Keys(names)) {
		if matches, _ := filepath.Match(patterns[0], name); matches { // The patterns are fixed, and well formed.
			found = append(found, file{f.host, filepath.Join(f.path, name)}.glob(patterns[1:]...)...)
		}
	}
	return found
}

// glob is [file.glob] in the data directories of all hosts.
func (c *cluster) glob(patterns ...string) (found []file) {
	for _, h := range c.hosts {
		found = append(found, dataDir(h).glob(patterns...)...)
	}
	return found
}

func (f file) read() ([]byte, error) { return vfs.ReadFile(f.fs(), f.path) }

// readAt returns fewer bytes than size if the file ends before.
func (f file) readAt(start int64, size int) ([]byte, error) {
	opened, err := f.fs().Open(f.path, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer opened.Close()
	return io.ReadAll(io.NewSectionReader(opened, start, int64(size)))
}
