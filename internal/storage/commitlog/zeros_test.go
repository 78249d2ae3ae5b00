package commitlog_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/roq-go/roq/internal/storage/commitlog"
	"github.com/roq-go/roq/internal/testkit/faultfs"
)

func TestSmallWritesRarelyChangeAFilesSize(t *testing.T) {
	t.Parallel()
	const entries, size, segmentHeaderBytes = 2000, 300, 52
	disk, sizes := faultfs.New(), map[string]bool{}
	l := create(t, commitlog.Options{FS: disk, SegmentBytes: 400_000})
	for index := range uint64(entries) {
		must(t, errors.Join(l.Append(run(index+1, index+1, 1, size)), l.Sync()))
		files, err := disk.List(dir)
		must(t, err)
		sizes[fmt.Sprint(files)] = true
	}
	if len(sizes) > entries/10 {
		t.Errorf("%d writes changed a size %d times", entries, len(sizes))
	}
	must(t, l.Close())
	stored := 0
	for _, path := range segmentsOf(t, disk) {
		stored += len(content(t, disk, path)) - segmentHeaderBytes
	}
	if want := entries * (entryHeaderBytes + size); stored != want {
		t.Errorf("the segments of a closed log hold %d bytes, and its entries have %d", stored, want)
	}
}

func TestZerosAreNeitherEntriesNorDamage(t *testing.T) {
	t.Parallel()
	disk, random := faultfs.New(), seeded(1)
	l := create(t, repairable(disk, 40_000))
	var m model
	// These writes lie before the zeros, lay them, land in them, replace an entry, and leave for the next segment.
	for i, first := range []uint64{1, 2, 3, 4, 4, 5, 6, 7, 8, 9} {
		entries := run(first, first, uint64(1+i/4), 7000)
		interrupted, after := step{effect: func(m *model) { m.append(entries) }}.outcomes(m)
		for _, crashed := range losePowerDuring(disk, random, 2, func() { must(t, errors.Join(l.Append(entries), l.Sync())) }) {
			checkRecovery(t, fmt.Sprint("during write ", i), crashed, interrupted...)
		}
		m = after
		m.synced = first
	}
	for _, withManifest := range []bool{true, false} {
		crashed := disk.Crash(nil)
		if !withManifest {
			must(t, crashed.Remove(dir+"/manifest"))
		}
		found, _, err := commitlog.OpenReadOnly(dir, commitlog.Options{FS: crashed})
		must(t, errors.Join(err, found.Verify(unpaced)))
		if got, err := readAll(found); err != nil || len(found.Holes()) > 0 || !slices.EqualFunc(got, m.entries, sameEntry) {
			t.Errorf("with manifest %v: got %d entries, the holes %v, and %v", withManifest, len(got), found.Holes(), err)
		}
	}
}
