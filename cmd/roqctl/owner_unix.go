//go:build unix

package main

import (
	"io/fs"
	"os"
	"syscall"
)

// copyOwner gives a file the user and the group of another.
func copyOwner(path string, other fs.FileInfo) error {
	owner := other.Sys().(*syscall.Stat_t)
	return os.Chown(path, int(owner.Uid), int(owner.Gid))
}
