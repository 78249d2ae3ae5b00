package vfs

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"slices"

	"golang.org/x/sys/unix"
)

// maxParts is the kernel's IOV_MAX.
const maxParts = 1024

// sliceBytes is about the most that one system call writes.
const sliceBytes = 512 << 10

func (f osFile) WriteParts(pos int64, parts ...[]byte) error {
	parts = slices.DeleteFunc(slices.Clone(parts), func(part []byte) bool { return len(part) == 0 })
	return f.call("write", func(fd int) error {
		for len(parts) > 0 {
			n, err := unix.Pwritev(fd, firstSlice(parts), pos)
			if err != nil || n == 0 {
				return cmp.Or(err, io.ErrShortWrite)
			}
			parts = skipBytes(parts, n)
			if len(parts) > 0 { // The disk starts on this slice while the next is copied. An error shows at the fsync.
				_ = unix.SyncFileRange(fd, pos, int64(n), unix.SYNC_FILE_RANGE_WRITE)
			}
			pos += int64(n)
		}
		return nil
	})
}

// firstSlice returns the parts for one system call.
func firstSlice(parts [][]byte) [][]byte {
	size := 0
	for i, part := range parts {
		if size >= sliceBytes || i == maxParts {
			return parts[:i]
		}
		size += len(part)
	}
	return parts
}

func skipBytes(parts [][]byte, n int) [][]byte {
	for ; len(parts) > 0; parts = parts[1:] {
		if n < len(parts[0]) {
			parts[0] = parts[0][n:]
			break
		}
		n -= len(parts[0])
	}
	return parts
}

func (f osFile) Sync() error {
	return f.call("fdatasync", unix.Fdatasync)
}

func (f osFile) Punch(from, to int64) error {
	return f.call("punch", func(fd int) error {
		return unix.Fallocate(fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, from, to-from)
	})
}

// call makes a system call, and repeats it for as long as a signal interrupts it.
func (f osFile) call(op string, systemCall func(fd int) error) error {
	for {
		err := systemCall(int(f.Fd()))
		if err == nil {
			return nil
		}
		if !errors.Is(err, unix.EINTR) {
			return &fs.PathError{Op: op, Path: f.Name(), Err: err}
		}
	}
}

func (f osFile) Uncache(from, to int64) {
	_ = unix.Fadvise(int(f.Fd()), from, to-from, unix.FADV_DONTNEED) // Advice that fails does no harm.
}
