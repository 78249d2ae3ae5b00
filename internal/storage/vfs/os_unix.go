//go:build unix

package vfs

import (
	"errors"

	"golang.org/x/sys/unix"
)

func (f osFile) Lock() error {
	err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return ErrLocked
	}
	return err
}

func (f osFile) Unlock() error { return unix.Flock(int(f.Fd()), unix.LOCK_UN) }

func (f osFile) Inode() (uint64, error) {
	var stat unix.Stat_t
	err := unix.Fstat(int(f.Fd()), &stat)
	return stat.Ino, err
}
