package faultfs

import (
	"errors"
	"io/fs"
)

var errKilled = errors.New("the process was killed")

// Process returns the same files as another process sees them, with a hook of its own.
func (f *FS) Process() *FS { return &FS{disk: f.disk} }

// Kill fails every later call of this process, without effect.
func (f *FS) Kill() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.killed = true
}

func killedError(op Op, path string) error {
	return &fs.PathError{Op: string(op), Path: path, Err: errKilled}
}
