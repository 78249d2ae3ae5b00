package datadir

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/roq-go/roq/internal/storage/vfs"
	"github.com/roq-go/roq/internal/testkit/faultfs"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, path string) *Dir {
	t.Helper()
	d, err := Open(vfs.OS(), path)
	must(t, err)
	t.Cleanup(func() { must(t, d.Close()) })
	return d
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got %v, want an error with %q", err, part)
		}
	}
}

func TestEverythingSurvivesReopening(t *testing.T) {
	t.Parallel()
	d := open(t, filepath.Join(t.TempDir(), "not", "there"))
	if _, err := d.ReadFile("notes"); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("a file that was never written: %v", err)
	}
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			if err := errors.Join(d.JoinCluster("c1"), d.WriteFile("notes", []byte("a\nb"))); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	leftover, unrelated := d.filePath("notes")+".0123.tmp", filepath.Join(d.Path(), "draft.tmp")
	must(t, errors.Join(os.WriteFile(leftover, []byte("cut short by a cra"), 0o600), os.WriteFile(unrelated, nil, 0o600)))
	must(t, d.Close())
	wantError(t, d.WriteFile("notes", nil), "closed")

	again := open(t, d.Path())
	notes, err := again.ReadFile("notes")
	must(t, err)
	if again.HostID() != d.HostID() || again.Cluster() != "c1" || string(notes) != "a\nb" {
		t.Fatalf("got host %q, cluster %q, notes %q", again.HostID(), again.Cluster(), notes)
	}
	if vfs.Exists(vfs.OS(), leftover) || !vfs.Exists(vfs.OS(), unrelated) {
		t.Error("opening must delete its own unfinished replacement, and no other file")
	}
	if open(t, t.TempDir()).HostID() == d.HostID() {
		t.Fatal("two directories have one ID")
	}
}

func TestJoinsOneClusterOnce(t *testing.T) {
	t.Parallel()
	d := open(t, t.TempDir())
	must(t, d.JoinCluster("c1"))
	must(t, d.Close()) // Any further write fails.
	must(t, d.JoinCluster("c1"))
	wantError(t, d.JoinCluster("c2"), d.Path(), "belongs to cluster c1")
}

func TestAPowerLossTakesBackNothingThatAStartHasRead(t *testing.T) {
	t.Parallel()
	disk := faultfs.New()
	d, err := Open(disk, "/data")
	must(t, errors.Join(err, vfs.MkdirAll(disk, "/data/gcm")))
	disk.SetHook(func(op faultfs.Op, _ string) error { // This leaves what a kill just after a rename does.
		if op == faultfs.SyncDir {
			return syscall.EIO
		}
		return nil
	})
	wantError(t, d.JoinCluster("c1"), "cannot write")
	wantError(t, WriteChecked(disk, "/data/gcm/member", nil), "cannot write")
	must(t, d.Close())
	disk.SetHook(nil)
	for _, after := range []string{"the kill", "the power loss"} {
		d, err := Open(disk, "/data")
		must(t, err)
		if _, err := ReadChecked(disk, "/data/gcm/member"); err != nil || d.Cluster() != "c1" {
			t.Errorf("after %s, the cluster is %q, and the GCM's file gives %v", after, d.Cluster(), err)
		}
		disk = disk.Crash(nil)
		must(t, d.Close())
	}
}

func TestSecondOpenIsRefused(t *testing.T) {
	t.Parallel()
	d := open(t, t.TempDir())
	_, err := Open(vfs.OS(), d.Path())
	wantError(t, err, d.Path(), "in use by another roqd")
	if !IsInUse(vfs.OS(), d.Path()) {
		t.Error("an open directory is not in use")
	}
	must(t, d.Close())
	if IsInUse(vfs.OS(), d.Path()) {
		t.Error("a closed directory is in use")
	}
	open(t, d.Path())
}

func TestDamageIsRefused(t *testing.T) {
	t.Parallel()
	for want, spoil := range map[string]func([]byte) []byte{
		"is missing":        func([]byte) []byte { return nil },
		"it is empty":       func([]byte) []byte { return []byte{} },
		"it has no header":  func(b []byte) []byte { return make([]byte, len(b)) },
		"checksum is wrong": func(b []byte) []byte { return b[:len(b)-1] },
		"has format 3":      func(b []byte) []byte { return bytes.Replace(b, []byte("roq 1"), []byte("roq 3"), 1) },
	} {
		for _, name := range []string{identityFile, "notes"} {
			t.Run(name+" "+want, func(t *testing.T) {
				t.Parallel()
				d := open(t, t.TempDir())
				must(t, d.WriteFile("notes", []byte("content")))
				must(t, d.Close())
				path := d.filePath(name)
				data, err := os.ReadFile(path)
				must(t, err)
				must(t, os.Remove(path))
				if data = spoil(data); data != nil {
					must(t, os.WriteFile(path, data, 0o600))
				}
				for range 2 { // a refusal must not make the next start succeed
					again, err := Open(vfs.OS(), d.Path())
					if err == nil {
						_, err = again.ReadFile("notes")
						must(t, again.Close())
					}
					wantError(t, err, path, want)
					if errors.Is(err, fs.ErrNotExist) {
						t.Fatal("damage looks like a first start")
					}
				}
			})
		}
	}
}

func TestLossOfTheOnlyFileIsNoticed(t *testing.T) {
	t.Parallel()
	d := open(t, t.TempDir())
	must(t, d.Close())
	must(t, os.Remove(d.filePath(identityFile)))
	_, err := Open(vfs.OS(), d.Path())
	wantError(t, err, d.filePath(identityFile), "is missing")
}

func TestEveryFlippedBitIsNoticed(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "file")
	data := append(header(1, []byte("content")), "content"...)
	for bit := range 8 * len(data) {
		flipped := bytes.Clone(data)
		flipped[bit/8] ^= 1 << (bit % 8)
		must(t, os.WriteFile(path, flipped, 0o600))
		_, err := ReadChecked(vfs.OS(), path)
		wantError(t, err, path)
	}
}
