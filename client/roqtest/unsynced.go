package roqtest

import "github.com/roq-go/roq/internal/storage/vfs"

// unsyncedFS leaves out every fsync. No test outlives a loss of power, and on a slow disk the syncs would take
// most of a test's time.
type unsyncedFS struct{ vfs.FS }

func (unsyncedFS) SyncDir(string) error { return nil }

func (fs unsyncedFS) Open(path string, flag int) (vfs.File, error) {
	file, err := fs.FS.Open(path, flag)
	if err != nil {
		return nil, err
	}
	return unsyncedFile{file}, nil
}

type unsyncedFile struct{ vfs.File }

func (unsyncedFile) Sync() error { return nil }
