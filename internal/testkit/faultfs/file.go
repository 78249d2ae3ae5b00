package faultfs

import (
	"bytes"
	"io"
	"io/fs"
	"syscall"
)

type inode struct {
	isDir   bool
	content image  // as programs see it
	durable image  // as the disk has it
	pending []edit // what the next Sync stores
	punched int64  // how much of content takes no room
}

func (n *inode) edit(e edit) {
	n.content.apply(e)
	n.pending = append(n.pending, e)
}

type file struct {
	fs     *FS
	path   string
	node   *inode
	closed bool
}

func (f *file) call(op Op, do func(injected error) error) error {
	return f.fs.call(op, f.path, func(injected error) error {
		if f.closed {
			return fs.ErrClosed
		}
		return do(injected)
	})
}

func (f *file) ReadAt(buffer []byte, pos int64) (n int, err error) {
	err = f.call(Read, func(injected error) error {
		if injected == nil {
			n = f.node.content.read(buffer, pos)
		}
		return injected
	})
	if err == nil && n < len(buffer) {
		err = io.EOF
	}
	return n, err
}

func (f *file) WriteParts(pos int64, parts ...[]byte) error {
	return f.call(Write, func(err error) error {
		data := bytes.Join(parts, nil)
		if err != nil {
			data = data[:len(data)/2]
		}
		if f.fs.capacity >= 0 {
			room := f.node.content.size - pos + max(f.fs.capacity-f.fs.used(), 0)
			if room < int64(len(data)) {
				data, err = data[:max(room, 0)], syscall.ENOSPC
			}
		}
		if len(data) > 0 {
			f.node.edit(edit{pos: pos, data: data})
			f.fs.written += int64(len(data))
		}
		return err
	})
}

func (f *file) Size() (size int64, err error) {
	err = f.call(Size, func(injected error) error {
		size = f.node.content.size
		return injected
	})
	return size, err
}

func (f *file) Truncate(size int64) error {
	return f.call(Truncate, func(injected error) error {
		if injected == nil {
			f.node.edit(edit{pos: size, truncate: true})
		}
		return injected
	})
}

// Punch counts only the largest range of a file as freed, which suits ranges that start alike.
func (f *file) Punch(from, to int64) error {
	return f.call(Punch, func(injected error) error {
		if size := min(to, f.node.content.size) - from; injected == nil && size > 0 {
			f.node.edit(edit{pos: from, data: make([]byte, size)})
			f.node.punched = max(f.node.punched, size)
		}
		return injected
	})
}

func (f *file) Uncache(_, _ int64) {}

func (f *file) Sync() error {
	return f.call(Sync, func(injected error) error {
		for _, e := range f.node.pending {
			if injected == nil || e.truncate { // a failure loses pages, not the journal
				f.node.durable.apply(e)
			}
		}
		f.node.pending = nil
		return injected
	})
}

func (f *file) Close() error {
	return f.call(Close, func(injected error) error {
		f.closed = true
		f.fs.openFiles--
		return injected
	})
}

// Lock always succeeds, since one process at a time uses an FS.
func (f *file) Lock() error { return nil }

// Inode is the same for all files, since none is ever copied.
func (f *file) Inode() (uint64, error) { return 1, nil }

func (f *file) Unlock() error { return nil }
