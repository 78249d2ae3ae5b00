package faults

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/roq-go/roq/internal/storage/vfs"
)

// realDisk is a host of which only the files exist.
type realDisk struct{ Host }

func (realDisk) IP() string             { return "127.0.0.1" }
func (realDisk) Data() (vfs.FS, string) { return vfs.OS(), "" }

func TestDamageCountsUntilItHasGone(t *testing.T) {
	t.Parallel()
	const trimmed = 1000
	path := filepath.Join(t.TempDir(), "1.seg")
	whole := slices.Concat(bytes.Repeat([]byte{7}, segmentHeaderBytes), make([]byte, trimmed), bytes.Repeat([]byte{9}, 400))
	restore := func() {
		if err := os.WriteFile(path, whole, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	restore()
	for choice := 0; choice < 12000; choice += 997 {
		d, err := flipBit(file{realDisk{}, path}, true, choice)
		if err != nil {
			t.Fatal(err)
		}
		if d.before[len(d.before)-1] == 0 {
			t.Fatalf("choice %d strikes what has been trimmed", choice)
		}
		if how, err := d.outcome(); err == nil {
			t.Fatalf("choice %d counts as %s at once", choice, how)
		}
		restore()
		if how, err := d.outcome(); how != "repaired in place" {
			t.Fatalf("after a repair, choice %d gives %q, %v", choice, how, err)
		}
	}
}
