// Package faultfs is an in-memory vfs.FS for tests. It can fail any call, run
// out of room, flip bits, and show what a power loss would leave on the disk.
package faultfs

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/roq-go/roq/internal/storage/vfs"
)

// Op names a kind of call.
type Op string

// The calls of a vfs.FS and its files.
const (
	Open     Op = "open"
	List     Op = "list"
	Mkdir    Op = "mkdir"
	Rename   Op = "rename"
	Remove   Op = "remove"
	SyncDir  Op = "syncdir"
	Read     Op = "read"
	Write    Op = "write"
	Size     Op = "size"
	Truncate Op = "truncate"
	Punch    Op = "punch"
	Sync     Op = "sync"
	Close    Op = "close"
)

// Hook runs before a call, and fails it by returning an error. It may block, and may use the FS.
type Hook func(op Op, path string) error

// FS is a file system in which only "/" and "." exist at first. It is safe for concurrent use.
type FS struct {
	*disk
	hook   Hook
	killed bool
}

// disk is what the processes of one machine share.
type disk struct {
	mu        sync.Mutex
	names     map[string]*inode // as programs see them
	durable   map[string]*inode // as the disk has them
	pending   []nameChange      // what lies between the two
	capacity  int64
	openFiles int
	written   int64
}

// nameChange is atomic: it removes the name from, if any, and makes the name to, if any.
type nameChange struct {
	dir, from, to string
	node          *inode
}

func (c nameChange) apply(names map[string]*inode) {
	delete(names, c.from)
	if c.from != "" && c.to != "" && c.node.isDir {
		for path, node := range maps.Clone(names) {
			if rest, inside := strings.CutPrefix(path, c.from+"/"); inside {
				delete(names, path)
				names[c.to+"/"+rest] = node
			}
		}
	}
	if c.to != "" {
		names[c.to] = c.node
	}
}

// New returns an empty file system with unlimited room.
func New() *FS {
	roots := map[string]*inode{"/": {isDir: true}, ".": {isDir: true}}
	return &FS{disk: &disk{names: roots, durable: maps.Clone(roots), capacity: -1}}
}

// SetHook installs a hook; nil removes it. A Write that it fails stores half of
// its bytes. A Sync that it fails acts as on Linux: the unsynced writes can
// still be read, but no later Sync stores them.
func (f *FS) SetHook(hook Hook) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.hook = hook
}

// SetCapacity limits the files' total size; a write beyond it is cut short with
// syscall.ENOSPC. A negative capacity is unlimited.
func (f *FS) SetCapacity(bytes int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.capacity = bytes
}

// Used returns the files' total size.
func (f *FS) Used() int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.used()
}

func (f *FS) used() (bytes int64) {
	for _, node := range f.names {
		bytes += max(node.content.size-node.punched, 0)
	}
	return bytes
}

// Written returns how many bytes have been written to the disk.
func (f *FS) Written() int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.written
}

// OpenFiles counts the files that are opened and not closed.
func (f *FS) OpenFiles() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.openFiles
}

// FlipBit inverts one bit of a file, on the disk too. Bit 8 is the lowest of the second byte.
func (f *FS) FlipBit(path string, bit int64) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	node := f.names[filepath.Clean(path)]
	if node == nil || bit < 0 || bit/8 >= node.content.size {
		return &fs.PathError{Op: "flip", Path: path, Err: fs.ErrInvalid}
	}
	node.content.flipBit(bit)
	node.durable.flipBit(bit)
	return nil
}

// call asks the hook, and then runs do under the lock with the hook's verdict.
func (f *FS) call(op Op, path string, do func(injected error) error) error {
	f.mu.Lock()
	hook := f.hook
	f.mu.Unlock()
	var injected error
	if hook != nil {
		injected = hook(op, path)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.killed {
		return killedError(op, path)
	}
	if err := do(injected); err != nil {
		return &fs.PathError{Op: string(op), Path: path, Err: err}
	}
	return nil
}

// callWhole is call for those that have no effect when they fail.
func (f *FS) callWhole(op Op, path string, do func() error) error {
	return f.call(op, path, func(injected error) error {
		if injected != nil {
			return injected
		}
		return do()
	})
}

func (f *FS) change(c nameChange) {
	c.apply(f.names)
	f.pending = append(f.pending, c)
}

// commit makes the chosen changes of names durable.
func (f *FS) commit(chosen func(nameChange) bool) {
	for _, c := range f.pending {
		if chosen(c) {
			c.apply(f.durable)
		}
	}
	f.pending = slices.DeleteFunc(f.pending, chosen)
}

func (f *FS) isDir(path string) bool { return f.names[path] != nil && f.names[path].isDir }

func (f *FS) create(path string, node *inode) error {
	if f.names[path] != nil {
		return fs.ErrExist
	}
	if !f.isDir(filepath.Dir(path)) {
		return fs.ErrNotExist
	}
	f.change(nameChange{dir: filepath.Dir(path), to: path, node: node})
	return nil
}

func (f *FS) children(dir string) map[string]int64 {
	sizes := map[string]int64{}
	for path, node := range f.names {
		if path != dir && filepath.Dir(path) == dir {
			sizes[filepath.Base(path)] = node.content.size
			if node.isDir {
				sizes[filepath.Base(path)] = vfs.IsDir
			}
		}
	}
	return sizes
}

// Open heeds os.O_CREATE and os.O_TRUNC.
func (f *FS) Open(path string, flag int) (opened vfs.File, err error) {
	path = filepath.Clean(path)
	err = f.callWhole(Open, path, func() error {
		if f.names[path] == nil && flag&os.O_CREATE != 0 {
			if err := f.create(path, &inode{}); err != nil {
				return err
			}
		}
		node := f.names[path]
		if node == nil {
			return fs.ErrNotExist
		}
		if flag&os.O_TRUNC != 0 {
			node.edit(edit{truncate: true})
		}
		f.openFiles++
		opened = &file{fs: f, path: path, node: node}
		return nil
	})
	return opened, err
}

// List implements vfs.FS.
func (f *FS) List(dir string) (sizes map[string]int64, err error) {
	dir = filepath.Clean(dir)
	err = f.callWhole(List, dir, func() error {
		if !f.isDir(dir) {
			return fs.ErrNotExist
		}
		sizes = f.children(dir)
		return nil
	})
	return sizes, err
}

// Mkdir implements vfs.FS.
func (f *FS) Mkdir(dir string) error {
	dir = filepath.Clean(dir)
	return f.callWhole(Mkdir, dir, func() error { return f.create(dir, &inode{isDir: true}) })
}

// Rename renames a file or a directory within its parent.
func (f *FS) Rename(from, to string) error {
	from, to = filepath.Clean(from), filepath.Clean(to)
	return f.callWhole(Rename, from, func() error {
		if f.names[from] == nil {
			return fs.ErrNotExist
		}
		if filepath.Dir(from) != filepath.Dir(to) {
			return syscall.ENOTSUP
		}
		if f.isDir(from) { // Changes are kept by path, so those inside it cannot wait beyond the rename.
			f.commit(func(c nameChange) bool { return strings.HasPrefix(c.dir+"/", from+"/") })
		}
		f.change(nameChange{filepath.Dir(from), from, to, f.names[from]})
		return nil
	})
}

// Remove implements vfs.FS.
func (f *FS) Remove(path string) error {
	path = filepath.Clean(path)
	return f.callWhole(Remove, path, func() error {
		if f.names[path] == nil {
			return fs.ErrNotExist
		}
		if f.isDir(path) && len(f.children(path)) > 0 {
			return syscall.ENOTEMPTY
		}
		f.change(nameChange{dir: filepath.Dir(path), from: path})
		return nil
	})
}

// SyncDir implements vfs.FS.
func (f *FS) SyncDir(dir string) error {
	dir = filepath.Clean(dir)
	return f.callWhole(SyncDir, dir, func() error {
		if !f.isDir(dir) {
			return fs.ErrNotExist
		}
		f.commit(func(c nameChange) bool { return c.dir == dir })
		return nil
	})
}

// Usage implements vfs.FS. Without a capacity, the disk has a terabyte.
func (f *FS) Usage(string) (total, free int64, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	total = f.capacity
	if total < 0 {
		total = 1 << 40
	}
	return total, max(total-f.used(), 0), nil
}
