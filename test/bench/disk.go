package main

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// fillDisk appends to a file and syncs it, as fast as the disk allows. It counts as a message the bytes that RoQ
// stores for one.
func fillDisk(s setup) func(*turn) sample {
	const keyIDAndFraming, writeSize = 27, 4 << 20
	return func(t *turn) sample {
		file, err := os.Create(filepath.Join(t.TempDir(), "log"))
		t.Must(err)
		t.Defer(file.Close)
		block := make([]byte, writeSize)
		rand.Read(block)
		return t.measure(func() (messages int64) {
			for began := time.Now(); time.Since(began) < t.length; messages += int64(writeSize / (s.size + keyIDAndFraming)) {
				_, err := file.Write(block)
				t.Must(err)
				t.Must(unix.Fdatasync(int(file.Fd())))
			}
			return messages
		})
	}
}
