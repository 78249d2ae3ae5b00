package commitlog_test

import (
	"errors"
	"math"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"pgregory.net/rapid"

	"github.com/roq-go/roq/internal/storage/commitlog"
	"github.com/roq-go/roq/internal/storage/vfs"
	"github.com/roq-go/roq/internal/testkit/faultfs"
)

const lostType = 255

func repairable(disk vfs.FS, segmentBytes int64) commitlog.Options {
	return commitlog.Options{FS: disk, SegmentBytes: segmentBytes, Repairable: func() bool { return true }}
}

func unpaced(int64) error { return nil }

// copyOf stores entries one at a time, and returns the disk with the log closed.
func copyOf(t failer, entries []commitlog.Entry, segmentBytes int64) *faultfs.FS {
	disk := faultfs.New()
	l := create(t, repairable(disk, segmentBytes))
	for _, e := range entries {
		must(t, l.Append([]commitlog.Entry{e}))
	}
	must(t, l.Close())
	return disk
}

func segmentsOf(t failer, disk vfs.FS) (paths []string) {
	files, err := disk.List(dir)
	must(t, err)
	for name := range files {
		if strings.HasSuffix(name, ".seg") {
			paths = append(paths, dir+"/"+name)
		}
	}
	slices.Sort(paths)
	return paths
}

// mend fills the holes of l from other logs, for as long as that helps.
func mend(t failer, l *commitlog.Log, from ...*commitlog.Log) {
	t.Helper()
	must(t, l.Verify(unpaced))
	for progress := true; progress; {
		progress = false
		for _, source := range from {
			for _, h := range l.Holes() {
				x, err := source.Extract(h.From().Index+1, h.To(), 1000)
				must(t, err)
				n, err := l.Patch(h, x)
				must(t, err)
				progress = progress || n > 0
			}
		}
	}
}

// readAround returns every entry that is not in a hole.
func readAround(t failer, l *commitlog.Log) (all []commitlog.Entry) {
	for next := l.Base().Index + 1; next <= l.Last().Index; {
		entries, err := l.Read(next, math.MaxInt64, math.MaxInt)
		if h, is := errors.AsType[commitlog.Hole](err); is {
			next = h.To().Index + 1
			continue
		}
		must(t, err)
		all, next = append(all, entries...), next+uint64(len(entries))
	}
	return all
}

func threeTerms() model {
	var m model
	m.append(slices.Concat(run(1, 3, 1, 30), run(4, 7, 2, 30), run(8, 9, 4, 5)))
	return m
}

func TestEveryFlippedBitCostsOneEntryAtMostAndIsRepairedInPlace(t *testing.T) {
	t.Parallel()
	m := threeTerms()
	whole := copyOf(t, m.entries, 300)
	peer := open(t, repairable(copyOf(t, m.entries, 450), 450))
	defer peer.Close()
	for _, path := range segmentsOf(t, whole) {
		original := content(t, whole, path)
		for bit := range int64(len(original)) * 8 {
			disk := whole.Crash(nil)
			must(t, disk.FlipBit(path, bit))
			l := open(t, repairable(disk, 300))
			if got := readAround(t, l); len(got) < len(m.entries)-1 || l.Last() != m.last() || len(l.Holes()) != 1 {
				t.Fatalf("bit %d of %s: %d entries can be read, up to %v, with the holes %v", bit, path, len(got), l.Last(), l.Holes())
			}
			wantDamage(t, l.Holes()[0], path)
			mend(t, l, peer)
			if len(l.Holes()) > 0 || !slices.Equal(content(t, disk.Crash(nil), path), original) {
				t.Fatalf("bit %d of %s was not repaired: %v", bit, path, l.Holes())
			}
			must(t, errors.Join(m.allows(l), l.Close()))
		}
	}
}

// harm does one of the things that can happen to a segment.
func harm(t *rapid.T, disk *faultfs.FS) {
	paths := segmentsOf(t, disk)
	if len(paths) == 0 {
		return
	}
	path := rapid.SampledFrom(paths).Draw(t, "segment")
	data := content(t, disk, path)
	if len(data) == 0 {
		return
	}
	at := rapid.IntRange(0, len(data)-1).Draw(t, "byte")
	switch rapid.IntRange(0, 3).Draw(t, "harm") {
	case 0:
		data[at] ^= 4
	case 1:
		clear(data[at:min(len(data), at+4096)])
	case 2:
		data = data[:at]
	case 3:
		must(t, errors.Join(disk.Remove(path), disk.SyncDir(dir)))
		return
	}
	overwrite(t, disk, path, data)
}

func drawEntries(t *rapid.T) (m model) {
	term := uint64(1)
	for i := range uint64(rapid.IntRange(1, 40).Draw(t, "entries")) {
		term += rapid.Uint64Range(0, 1).Draw(t, "new term")
		m.append([]commitlog.Entry{entry(i+1, term, rapid.SampledFrom([]int{0, 9, 300, 30_000}).Draw(t, "size"))})
	}
	return m
}

func drawSegmentBytes(t *rapid.T) int64 {
	return rapid.SampledFrom([]int64{1, 900, 150_000, 0}).Draw(t, "segment bytes")
}

func TestAnyDamageIsRepairedFromALogWithOtherSegments(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		m, size := drawEntries(t), drawSegmentBytes(t)
		disk, peer := copyOf(t, m.entries, size), open(t, repairable(copyOf(t, m.entries, drawSegmentBytes(t)), 0))
		defer peer.Close()
		for range rapid.IntRange(0, 3).Draw(t, "before the start") {
			harm(t, disk)
		}
		l := open(t, repairable(disk, size))
		if rapid.Bool().Draw(t, "while it runs") {
			harm(t, disk)
		}
		mend(t, l, peer)
		more := []commitlog.Entry{entry(m.last().Index+1, 99, 7)}
		m.append(more)
		m.synced = m.last().Index
		must(t, errors.Join(l.Append(more), l.Sync()))
		strict := open(t, commitlog.Options{FS: disk.Crash(nil)})
		must(t, errors.Join(m.allows(strict), strict.Verify(unpaced), strict.Close(), l.Close()))
	})
}

func TestSalvageKeepsEveryEntryThatCanBeRead(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		m := drawEntries(t)
		disk := copyOf(t, m.entries, drawSegmentBytes(t))
		for range rapid.IntRange(1, 3).Draw(t, "harms") {
			harm(t, disk)
		}
		before := open(t, repairable(disk.Crash(nil), 0))
		defer before.Close()
		l, err := commitlog.Salvage(dir, commitlog.Options{FS: disk}, lostType, unpaced)
		must(t, err)
		must(t, l.Close())
		l = open(t, commitlog.Options{FS: disk.Crash(nil)})
		defer l.Close()
		got, err := readAll(l)
		must(t, err)
		got = slices.DeleteFunc(got, func(e commitlog.Entry) bool { return e.Type == lostType })
		if l.Last() != m.last() || len(got) < len(readAround(t, before)) {
			t.Fatalf("%d entries are left, up to %v", len(got), l.Last())
		}
		for _, e := range got {
			if !sameEntry(e, m.entries[e.Index-1]) {
				t.Fatalf("entry %d has changed", e.Index)
			}
		}
	})
}

func TestSalvageNeedsNoManifest(t *testing.T) {
	t.Parallel()
	m := threeTerms()
	whole := copyOf(t, m.entries, 200)
	for _, path := range segmentsOf(t, whole) {
		for at := range int64(len(content(t, whole, path))) {
			disk := whole.Crash(nil)
			must(t, errors.Join(disk.FlipBit(dir+"/manifest", 99), disk.FlipBit(path, at*8)))
			inspected, unopenable, err := commitlog.OpenReadOnly(dir, commitlog.Options{FS: disk})
			must(t, err)
			must(t, inspected.Verify(unpaced))
			wantDamage(t, unopenable, dir+"/manifest")
			l, err := commitlog.Salvage(dir, commitlog.Options{FS: disk}, lostType, unpaced)
			must(t, err)
			got, err := readAll(l)
			must(t, err)
			got = slices.DeleteFunc(got, func(e commitlog.Entry) bool { return !sameEntry(e, m.entries[e.Index-1]) })
			if len(got) < len(m.entries)-1 || l.Last() != inspected.Last() {
				t.Fatalf("byte %d of %s: %d entries are left, up to %v", at, path, len(got), l.Last())
			}
			must(t, errors.Join(l.Append(run(l.Last().Index+1, l.Last().Index+9, 9, 99)), l.Close()))
			l = open(t, commitlog.Options{FS: disk})
			must(t, errors.Join(l.Verify(unpaced), l.Close()))
		}
	}
}

func TestAHoleTakesNoEntryOfAnotherTerm(t *testing.T) {
	t.Parallel()
	var ours, theirs model
	ours.append(run(1, 4, 1, 30))
	theirs.append(slices.Concat(run(1, 2, 1, 30), run(3, 4, 2, 30)))
	disk := copyOf(t, ours.entries, 0)
	must(t, disk.Remove(firstSegment))
	l, peer := open(t, repairable(disk, 0)), open(t, repairable(copyOf(t, theirs.entries, 0), 0))
	mend(t, l, peer)
	if holes := l.Holes(); len(holes) != 1 || holes[0].From().Index != 2 || holes[0].To() != ours.last() {
		t.Errorf("holes: %+v", holes)
	}
	must(t, errors.Join(l.Close(), peer.Close()))
}

func TestAHoleIsFilledFromItsMiddleAndItsExpiredStartIsTrimmed(t *testing.T) {
	t.Parallel()
	var m model
	m.append(run(1, 12, 1, 30))
	disk := copyOf(t, m.entries, 700)
	must(t, disk.Remove(firstSegment))
	l, peer := open(t, repairable(disk, 700)), open(t, repairable(copyOf(t, m.entries, 300), 300))
	must(t, peer.Trim(m.entries[2].Offset, 3))
	mend(t, l, peer)
	if holes := l.Holes(); len(holes) != 1 || holes[0].To() != peer.Base() {
		t.Fatalf("holes: %+v", holes)
	}
	must(t, errors.Join(l.Trim(m.entries[2].Offset, 3), l.Close(), peer.Close()))
	m.trimThrough(3)
	l = open(t, commitlog.Options{FS: disk.Crash(nil)})
	must(t, errors.Join(m.allows(l), l.Verify(unpaced), l.Close()))
}

func TestPowerLossDuringARepairHarmsNothingElse(t *testing.T) {
	t.Parallel()
	m := threeTerms()
	peer := open(t, repairable(copyOf(t, m.entries, 0), 0))
	defer peer.Close()
	disk := copyOf(t, m.entries, 300)
	paths := segmentsOf(t, disk)
	must(t, errors.Join(disk.Remove(paths[0]), disk.FlipBit(paths[1], 8*170), disk.SyncDir(dir)))
	l := open(t, repairable(disk, 300))
	defer l.Close()
	intact := len(readAround(t, l))
	for _, crashed := range losePowerDuring(disk, seeded(1), 5, func() { mend(t, l, peer) }) {
		again := open(t, repairable(crashed, 300))
		if got := len(readAround(t, again)); got < intact {
			t.Fatalf("%d entries can be read, and before %d", got, intact)
		}
		mend(t, again, peer)
		must(t, errors.Join(m.allows(again), again.Close()))
	}
}

func TestSeekingPassesHoles(t *testing.T) {
	t.Parallel()
	m := threeTerms()
	disk := copyOf(t, m.entries, 0)
	must(t, disk.FlipBit(firstSegment, 8*(52+4*86+3))) // the header of entry 5, which has 2 messages
	l := open(t, repairable(disk, 0))
	defer l.Close()
	for offset := range m.last().Offset {
		if got, err := l.SeekOffset(offset); err != nil || got != m.seekOffset(offset) {
			t.Errorf("SeekOffset(%d) = %d, %v", offset, got, err)
		}
	}
	if got, err := l.SeekTime(50); !commitlog.IsHole(err) || got != m.entries[3].Offset {
		t.Errorf("a time in the hole: %d, %v", got, err)
	}
	if got, err := l.SeekTime(80); err != nil || got != m.seekTime(80) {
		t.Errorf("a time after the hole: %d, %v", got, err)
	}
}

func TestAFullDiskIsFreedWithinTheActiveSegment(t *testing.T) {
	t.Parallel()
	for _, greedy := range []bool{false, true} {
		disk := faultfs.New()
		o := repairable(disk, 0)
		o.Spare = vfs.NewSpare(disk, "/spare")
		must(t, o.Spare.Refill(1<<20))
		l := create(t, o)
		var m model
		m.append(run(1, 100, 1, 20_000))
		must(t, errors.Join(l.Append(run(1, 100, 1, 20_000)), l.Sync()))
		full := disk.Used()
		disk.SetCapacity(full)
		if err := l.Append(run(101, 101, 1, 10)); !errors.Is(err, syscall.ENOSPC) || disk.Used() != full {
			t.Fatalf("messages were given spare room: %v", err)
		}
		must(t, l.Close())
		if greedy { // another program takes what each step leaves over
			disk.SetHook(func(op faultfs.Op, path string) error {
				if op == faultfs.Close && path == "/spare" {
					disk.SetCapacity(disk.Used())
				}
				return nil
			})
		}

		l = open(t, o)
		bookkeeping := commitlog.Entry{Index: 101, Term: 2, Data: []byte("trim")}
		m.append([]commitlog.Entry{bookkeeping})
		must(t, errors.Join(l.SaveFile("vote", []byte("for 7")), l.Append([]commitlog.Entry{bookkeeping}), l.Sync()))
		must(t, l.TrimForFullDisk(m.entries[89].Offset, 90))
		m.trimThrough(90)
		m.saved, m.synced = "for 7", 101
		if freed := full - disk.Used(); freed < 90*20_000 {
			t.Errorf("only %d bytes were freed", freed)
		}
		must(t, errors.Join(m.allows(l), l.Close()))
		l = open(t, repairable(disk.Crash(nil), 0))
		must(t, errors.Join(m.allows(l), l.Close()))
	}
}

func TestATrimInsideASegmentFreesRealBlocks(t *testing.T) {
	t.Parallel()
	path := t.TempDir()
	l, err := commitlog.Create(path, commitlog.Point{}, repairable(nil, 0))
	must(t, err)
	must(t, l.Append(run(1, 100, 1, 20_000)))
	l.SetSegmentBytes(100_000)
	must(t, errors.Join(l.Trim(1000, 90), l.Close()))
	l, err = commitlog.Open(path, commitlog.Options{})
	must(t, err)
	if got, err := readAll(l); err != nil || len(got) != 10 {
		t.Errorf("%d entries are left: %v", len(got), err)
	}
	must(t, l.Close())
	info, err := os.Stat(path + "/000000000001.seg")
	must(t, err)
	if used := info.Sys().(*syscall.Stat_t).Blocks * 512; runtime.GOOS == "linux" && used > 300_000 {
		t.Errorf("the segment still takes %d bytes", used)
	}
}

// badPageFS cannot read the second page of any segment, until something is written to one.
type badPageFS struct {
	vfs.FS
	rewritten *bool
}

type badPageFile struct {
	vfs.File
	rewritten *bool
}

func (d badPageFS) Open(path string, flag int) (vfs.File, error) {
	file, err := d.FS.Open(path, flag)
	if err != nil || !strings.HasSuffix(path, ".seg") {
		return file, err
	}
	return badPageFile{file, d.rewritten}, nil
}

func (f badPageFile) ReadAt(buffer []byte, pos int64) (int, error) {
	if !*f.rewritten && pos < 8192 && pos+int64(len(buffer)) > 4096 {
		return 0, syscall.EIO
	}
	return f.File.ReadAt(buffer, pos)
}

func (f badPageFile) WriteParts(pos int64, parts ...[]byte) error {
	*f.rewritten = *f.rewritten || pos <= 4096 && pos+int64(len(slices.Concat(parts...))) >= 8192
	return f.File.WriteParts(pos, parts...)
}

func TestAPageThatTheDiskCannotReadIsAHole(t *testing.T) {
	t.Parallel()
	var m model
	m.append(run(1, 20, 1, 1000))
	l := open(t, repairable(badPageFS{copyOf(t, m.entries, 0), new(bool)}, 0))
	if got := readAround(t, l); len(got) != 15 || len(l.Holes()) != 1 {
		t.Fatalf("%d entries can be read, around the holes %v", len(got), l.Holes())
	}
	h := l.Holes()[0]
	_, err := l.Patch(h, commitlog.Excerpt{Entries: m.entries[h.From().Index:]})
	must(t, errors.Join(err, m.allows(l), l.Close()))
}

func TestReplacingAFileOnAFullDiskDoesNotUseUpTheSpare(t *testing.T) {
	t.Parallel()
	disk := faultfs.New()
	o := repairable(disk, 0)
	o.Spare = vfs.NewSpare(disk, "/spare")
	must(t, o.Spare.Refill(100_000))
	l := create(t, o)
	for range 100 {
		disk.SetCapacity(disk.Used()) // Another program takes whatever is free.
		must(t, l.SaveFile("checkpoint", make([]byte, 30_000)))
	}
	must(t, l.Close())
}
