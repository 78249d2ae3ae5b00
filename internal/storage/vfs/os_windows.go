package vfs

import "errors"

// Only roqd locks files, and it does not run on Windows.

func (osFile) Lock() error            { return errors.ErrUnsupported }
func (osFile) Inode() (uint64, error) { return 0, errors.ErrUnsupported }
func (osFile) Unlock() error          { return errors.ErrUnsupported }
