package faultfs

import (
	"errors"
	"math/rand/v2"
	"os"
	"syscall"
	"testing"

	"github.com/roq-go/roq/internal/storage/vfs"
)

func TestCrashKeepsLosesAndTearsOnlyWhatIsUnsynced(t *testing.T) {
	t.Parallel()
	disk := New()
	file, err := disk.Open("/old", os.O_CREATE)
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(file.WriteParts(0, []byte("a")), file.Sync(), disk.SyncDir("/"),
		file.WriteParts(1, []byte("b"), []byte("c")), disk.Rename("/old", "/new")); err != nil {
		t.Fatal(err)
	}
	seen, random := map[string]bool{}, rand.New(rand.NewPCG(1, 1))
	for range 500 {
		for path, node := range disk.Crash(random).names {
			if !node.isDir {
				seen[path+" "+node.content.String()] = true
			}
		}
	}
	for _, path := range []string{"/old ", "/new "} {
		for _, content := range []string{"a", "ab", "abc", "a\x00c", "a\x00\x00"} {
			if !seen[path+content] {
				t.Errorf("never saw %q", path+content)
			}
		}
	}
	if len(seen) != 10 || disk.Crash(nil).names["/old"].content.String() != "a" {
		t.Errorf("saw %v", seen)
	}
}

func TestASecondSyncDoesNotStoreWhatTheFirstLost(t *testing.T) {
	t.Parallel()
	disk := New()
	file, err := disk.Open("/f", os.O_CREATE)
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(file.WriteParts(0, []byte("a")), disk.SyncDir("/")); err != nil {
		t.Fatal(err)
	}
	disk.SetHook(func(Op, string) error { return syscall.EIO })
	first := file.Sync()
	disk.SetHook(nil)
	if second := file.Sync(); !errors.Is(first, syscall.EIO) || second != nil || disk.Used() != 1 || disk.Crash(nil).Used() != 0 {
		t.Fatalf("Sync = %v, then %v, with %d bytes stored", first, second, disk.Crash(nil).Used())
	}
}

func TestAKilledProcessChangesNothingMore(t *testing.T) {
	t.Parallel()
	killed := New()
	next := killed.Process()
	if err := errors.Join(killed.Mkdir("/old"), vfs.Replace(killed, "/old/file", []byte("a")), killed.Rename("/old", "/new")); err != nil {
		t.Fatal(err)
	}
	killed.Kill()
	if err := vfs.Replace(killed, "/new/file", []byte("b")); err == nil {
		t.Error("a killed process wrote a file")
	}
	if content, err := vfs.ReadFile(next, "/new/file"); string(content) != "a" {
		t.Errorf("the next process reads %q, %v", content, err)
	}
}
