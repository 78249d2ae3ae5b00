//go:build !linux

package vfs

import (
	"errors"
	"slices"
)

func (f osFile) WriteParts(pos int64, parts ...[]byte) error {
	_, err := f.WriteAt(slices.Concat(parts...), pos)
	return err
}

func (osFile) Punch(_, _ int64) error { return errors.ErrUnsupported }

func (osFile) Uncache(_, _ int64) {}
