package datadir

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

const lockFile = "lock"

// lock keeps other processes out. The kernel drops it when its holder dies.
type lock struct {
	file *os.File
	// previousHolder is the ID of the last process that opened the directory, or "" if none has.
	previousHolder string
}

func acquire(dir string) (*lock, error) {
	file, err := os.OpenFile(filepath.Join(dir, lockFile), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("cannot use the data directory: %w; choose another with --data-dir", err)
	}
	lockErr := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	signature, readErr := io.ReadAll(io.LimitReader(file, 32))
	holder := strings.TrimSpace(string(signature))
	switch {
	case errors.Is(lockErr, unix.EWOULDBLOCK):
		if holder != "" {
			holder = " (process " + holder + ")"
		}
		err = fmt.Errorf("the data directory %s is in use by another roqd%s: stop that one, or choose another --data-dir", dir, holder)
	case lockErr != nil || readErr != nil:
		err = fmt.Errorf("cannot lock %s: %w", file.Name(), errors.Join(lockErr, readErr))
	default:
		return &lock{file: file, previousHolder: holder}, nil
	}
	return nil, errors.Join(err, file.Close())
}

// sign writes this process's ID over the last, so that the file is never empty again.
func (l *lock) sign() error {
	_, err := l.file.WriteAt(fmt.Appendf(nil, "%-10d\n", os.Getpid()), 0)
	return err
}

// release unlocks explicitly, because a child that is being forked shares the descriptor.
func (l *lock) release() error {
	return errors.Join(unix.Flock(int(l.file.Fd()), unix.LOCK_UN), l.file.Close())
}
