// Package vfs is the file system as RoQ uses it, behind an interface so that tests can make it fail.
package vfs

import (
	"errors"
	"io"
)

// IsDir stands for a directory's size in a listing.
const IsDir = -1

// ErrLocked means that another opener holds a file's lock.
var ErrLocked = errors.New("the file is locked")

// FS is a file system.
type FS interface {
	// Open takes the flags of os.OpenFile. Only the owner can use a file that it creates.
	Open(path string, flag int) (File, error)
	// List returns the size of everything in dir, by name. A directory's size is [IsDir].
	List(dir string) (map[string]int64, error)
	Mkdir(dir string) error
	Rename(from, to string) error
	Remove(path string) error
	// SyncDir makes the names in dir durable.
	SyncDir(dir string) error
	// Usage returns the size of the disk that holds path, and how much of it is free, in bytes.
	Usage(path string) (total, free int64, err error)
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
	// Punch frees the bytes between two positions, which then read as zeros. It may fail with [errors.ErrUnsupported].
	Punch(from, to int64) error
	// Uncache advises the system to drop its copy of the bytes between two positions.
	Uncache(from, to int64)
	// Lock keeps other openers from locking the file until Unlock. If one holds it, the error is [ErrLocked].
	Lock() error
	Unlock() error
	// Inode returns the number that a file keeps when it is moved, and that a copy does not share.
	Inode() (uint64, error)
}
