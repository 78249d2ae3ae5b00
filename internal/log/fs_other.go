//go:build !linux

package log

import "slices"

func (f osFile) WriteParts(pos int64, parts ...[]byte) error {
	_, err := f.WriteAt(slices.Concat(parts...), pos)
	return err
}
