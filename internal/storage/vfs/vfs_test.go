//go:build unix

package vfs_test

import (
	"bytes"
	"errors"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/roq-go/roq/internal/storage/vfs"
	"github.com/roq-go/roq/internal/testkit/faultfs"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, fsys vfs.FS, path string) string {
	t.Helper()
	content, err := vfs.ReadFile(fsys, path)
	must(t, err)
	return string(content)
}

func wantNames(t *testing.T, fsys vfs.FS, dir string, want ...string) {
	t.Helper()
	sizes, err := fsys.List(dir)
	must(t, err)
	if got := slices.Sorted(maps.Keys(sizes)); !slices.Equal(got, want) {
		t.Errorf("%s holds %v; want %v", dir, got, want)
	}
}

func TestReplaceTouchesNoOtherFile(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	path, other := filepath.Join(dir, "file"), filepath.Join(dir, "other")
	must(t, errors.Join(os.WriteFile(other, []byte("other"), 0o600), os.Symlink(other, path), os.Symlink(other, path+".tmp")))
	must(t, vfs.ReplaceUserFile(path, []byte("new")))
	if read(t, vfs.OS(), path) != "new" || read(t, vfs.OS(), other) != "other" {
		t.Error("a link was followed")
	}
	if info, err := os.Lstat(path); err != nil || info.Mode() != 0o600 {
		t.Errorf("the file is %v, %v; want a private regular file", info, err)
	}
	wantNames(t, vfs.OS(), dir, "file", "file.tmp", "other")
}

func TestOnlyARegularUserFileIsReplaced(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	must(t, errors.Join(syscall.Mkfifo(filepath.Join(dir, "pipe"), 0o600), os.Mkdir(filepath.Join(dir, "dir"), 0o700)))
	for _, name := range []string{"dir", "pipe", "missing/file"} {
		if vfs.ReplaceUserFile(filepath.Join(dir, name), nil) == nil {
			t.Errorf("%s was replaced", name)
		}
	}
	wantNames(t, vfs.OS(), dir, "dir", "pipe")
}

func TestConcurrentReplacementsDoNotMix(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "file")
	var writers sync.WaitGroup
	for i := range 8 {
		writers.Go(func() {
			err := vfs.Replace(vfs.OS(), path, bytes.Repeat([]byte{byte(i)}, 1000+i))
			got, readErr := vfs.ReadFile(vfs.OS(), path)
			if err != nil || readErr != nil || !bytes.Equal(got, bytes.Repeat(got[:1], 1000+int(got[0]))) {
				t.Errorf("writer %d reads %d bytes: %v, %v", i, len(got), err, readErr)
			}
		})
	}
	writers.Wait()
}

func TestAFailedReplaceLeavesTheOldFileAndNoOther(t *testing.T) {
	t.Parallel()
	for _, failing := range []faultfs.Op{faultfs.Open, faultfs.Write, faultfs.Sync, faultfs.Close, faultfs.Rename} {
		disk := faultfs.New()
		must(t, vfs.Replace(disk, "/file", []byte("old")))
		disk.SetHook(func(op faultfs.Op, _ string) error {
			if op == failing {
				return syscall.EIO
			}
			return nil
		})
		err := vfs.Replace(disk, "/file", []byte("new"))
		disk.SetHook(nil)
		if got := read(t, disk, "/file"); !errors.Is(err, syscall.EIO) || got != "old" || disk.OpenFiles() != 0 {
			t.Errorf("a failed %s gives %v, and leaves %q and %d open files", failing, err, got, disk.OpenFiles())
		}
		wantNames(t, disk, "/", "file")
	}
}

func TestAPowerLossLeavesTheOldFileOrTheNew(t *testing.T) {
	t.Parallel()
	const dir, path = "/a/b", "/a/b/file"
	disk, random := faultfs.New(), rand.New(rand.NewPCG(1, 2))
	must(t, errors.Join(vfs.MkdirAll(disk, dir), vfs.Replace(disk, path, []byte("old"))))
	disk.SetHook(func(op faultfs.Op, _ string) error {
		for range 20 {
			after := disk.Crash(random)
			if got := read(t, after, path); got != "old" && got != "new" {
				t.Errorf("a power loss before %s leaves %q", op, got)
			}
			must(t, vfs.RemoveTemporaries(after, dir, ""))
			wantNames(t, after, dir, "file")
		}
		return nil
	})
	must(t, vfs.Replace(disk, path, []byte("new")))
	if got := read(t, disk.Crash(nil), path); got != "new" {
		t.Errorf("a power loss afterwards leaves %q", got)
	}
}

func TestReadFileReadsAPipe(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "pipe")
	must(t, syscall.Mkfifo(path, 0o600))
	written := make(chan error, 1)
	go func() { written <- os.WriteFile(path, []byte("piped"), 0o600) }()
	if got := read(t, vfs.OS(), path); got != "piped" {
		t.Errorf("got %q", got)
	}
	must(t, <-written)
}

func TestAPowerLossBringsBackNothingThatWasRemoved(t *testing.T) {
	for _, wasKilled := range []bool{false, true} {
		disk := faultfs.New()
		must(t, errors.Join(disk.Mkdir("/replica"), disk.SyncDir("/"), vfs.Replace(disk, "/replica/log", []byte("messages"))))
		if wasKilled {
			must(t, errors.Join(disk.Remove("/replica/log"), disk.Remove("/replica")))
		}
		must(t, vfs.RemoveAll(disk, "/replica"))
		if left, err := disk.Crash(nil).List("/"); err != nil || len(left) > 0 {
			t.Errorf("the disk has %v: %v", left, err)
		}
	}
}

func TestRemoveAllFollowsNoLink(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	tree, kept := filepath.Join(dir, "tree"), filepath.Join(dir, "kept")
	must(t, errors.Join(vfs.MkdirAll(vfs.OS(), filepath.Join(tree, "a", "b")), vfs.MkdirAll(vfs.OS(), filepath.Join(kept, "c"))))
	must(t, os.Symlink(kept, filepath.Join(tree, "a", "link")))
	must(t, errors.Join(vfs.RemoveAll(vfs.OS(), tree), vfs.RemoveAll(vfs.OS(), tree)))
	wantNames(t, vfs.OS(), dir, "kept")
	wantNames(t, vfs.OS(), kept, "c")
}

func TestTheSpareGivesRoomOnAFullDisk(t *testing.T) {
	t.Parallel()
	const size = 1 << 20
	disk := faultfs.New()
	spare := vfs.NewSpare(disk, "/spare")
	must(t, spare.Refill(size))
	disk.SetCapacity(disk.Used())
	write := func() error { return vfs.Replace(disk, "/file", make([]byte, size*3/4)) }
	if err := spare.RetryIfFullKeepingHalf(write); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("a write that may use half of the room took three quarters: %v", err)
	}
	must(t, spare.RetryIfFull(write))
	must(t, errors.Join(disk.Remove("/file"), spare.Refill(size)))
	if disk.Used() != size {
		t.Errorf("the spare was refilled to %d bytes", disk.Used())
	}
}

func TestTheSpareIsRefilledWhenThereIsRoomAgain(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		disk := faultfs.New()
		spare := vfs.NewSpare(disk, "/spare")
		go func() {
			if err := spare.Keep(t.Context(), 1<<30); err != nil {
				t.Error(err)
			}
		}()
		time.Sleep(time.Minute)
		whole := disk.Used()
		disk.SetCapacity(whole)
		must(t, spare.RetryIfFull(func() error { return vfs.Replace(disk, "/file", make([]byte, 1000)) }))
		time.Sleep(time.Minute)
		disk.SetCapacity(-1)
		must(t, disk.Remove("/file"))
		time.Sleep(time.Second)
		if disk.Used() != whole {
			t.Errorf("the spare has %d of its %d bytes", disk.Used(), whole)
		}
		spare.Expect(500)
		time.Sleep(time.Second)
		if disk.Used() != whole+1000 {
			t.Errorf("the spare has grown by %d bytes for two copies of 500", disk.Used()-whole)
		}
	})
}
