package commitlog_test

import (
	"bytes"
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/roq-go/roq/internal/storage/commitlog"
	"github.com/roq-go/roq/internal/storage/vfs"
	"github.com/roq-go/roq/internal/testkit/faultfs"
)

// record notes the file of each call of one kind.
func record(disk *faultfs.FS, kind faultfs.Op, suffix string) *[]string {
	var paths []string
	disk.SetHook(func(op faultfs.Op, path string) error {
		if op == kind && strings.HasSuffix(path, suffix) {
			paths = append(paths, path)
		}
		return nil
	})
	return &paths
}

// testdata/v1 was written once, by fill. Every later version must open it.
func TestFormat1(t *testing.T) {
	t.Parallel()
	disk, m := filledDisk(t)
	path := t.TempDir()
	must(t, os.CopyFS(path, os.DirFS("testdata/v1")))
	l, err := commitlog.Open(path, commitlog.Options{})
	must(t, err)
	must(t, errors.Join(m.allows(l), l.Close()))
	files, err := disk.List(dir)
	must(t, err)
	for name := range files {
		if !bytes.Equal(content(t, disk, dir+"/"+name), content(t, vfs.OS(), "testdata/v1/"+name)) {
			t.Errorf("%s is written differently, under the same version", name)
		}
	}
}

func TestRealDiskTakesMorePartsThanOneSystemCall(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "missing", "log")
	if _, err := commitlog.Open(path, commitlog.Options{}); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("Open = %v", err)
	}
	l, err := commitlog.Create(path, commitlog.Point{}, commitlog.Options{SegmentBytes: 1 << 20})
	must(t, err)
	m := model{}
	for _, entries := range [][]commitlog.Entry{run(1, 600, 1, 17_000), run(601, 610, 1, 0), run(590, 595, 2, 100)} {
		m.append(entries)
		must(t, l.Append(entries))
	}
	must(t, l.Close())
	l, err = commitlog.Open(path, commitlog.Options{})
	must(t, err)
	m.synced = 595
	must(t, errors.Join(m.allows(l), l.Close()))
}

func TestAppendIsOneWriteAndRecentReadsAreNone(t *testing.T) {
	t.Parallel()
	disk := faultfs.New()
	l := create(t, commitlog.Options{FS: disk})
	defer l.Close()
	writes := record(disk, faultfs.Write, "")
	entries := slices.Concat(run(1, 5, 1, 10), run(6, 8, 1, 100_000))
	must(t, l.Append(entries))
	got, err := readAll(l)
	must(t, err)
	if len(*writes) != 1 || &got[7].Data[0] != &entries[7].Data[0] {
		t.Fatalf("writes: %v; or Data was copied", *writes)
	}
}

func TestOpenReadsOnlyTheLastSegmentAndIndexesLoadLazily(t *testing.T) {
	t.Parallel()
	disk, o := faultfs.New(), commitlog.Options{SegmentBytes: 500_000}
	o.FS = disk
	l := create(t, o)
	for first := uint64(1); first < 2000; first += 100 {
		must(t, l.Append(run(first, first+99, first, 5000)))
	}
	must(t, l.Close())
	reads := record(disk, faultfs.Read, "")
	l = open(t, o)
	defer func() { must(t, l.Close()) }()
	if term, err := l.Term(150); err != nil || term != 101 {
		t.Fatalf("Term = %d, %v", term, err)
	}
	if got, want := l.BytesAfter(1000), int64(1000*5056); got < want-20_000 || got > want+20_000 {
		t.Fatalf("BytesAfter = %d, want about %d", got, want)
	}
	if all, none := l.BytesAfter(0), l.BytesAfter(l.Last().Offset); all != 2000*5056 || none != 0 {
		t.Fatalf("BytesAfter = %d and %d at the ends", all, none)
	}
	if got := slices.Compact(*reads); !slices.Equal(got, []string{dir + "/manifest", dir + "/watermark", dir + "/000000000020.seg"}) {
		t.Fatalf("read %v", got)
	}

	reads = record(disk, faultfs.Read, ".seg")
	_, err := l.Read(95, 96, 0)
	if err != nil || len(*reads) > 3 {
		t.Fatalf("one entry took %d reads: %v", len(*reads), err)
	}
	index := dir + "/000000000001.idx"
	original := content(t, disk, index)
	overwrite(t, disk, index, content(t, disk, dir+"/000000000002.idx"))
	_, err = l.Read(101, 2001, math.MaxInt) // pushes the first index out of memory
	must(t, err)
	got, err := l.Read(95, 96, 0)
	if err != nil || got[0].Index != 95 || !bytes.Equal(content(t, disk, index), original) {
		t.Fatalf("a foreign index was not rebuilt: %v", err)
	}
}

func TestTrimDeletesWholeSegments(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		offset         int64
		maxIndex, base uint64
		files          int
	}{{2, 8, 0, 8}, {3, 8, 3, 6}, {9, 5, 3, 6}, {8, 8, 6, 4}, {9, 7, 6, 4}, {9, 8, 8, 4}} {
		disk, _ := filledDisk(t)
		l := open(t, smallSegments(disk))
		must(t, l.Trim(c.offset, c.maxIndex))
		files, err := disk.List(dir)
		must(t, err)
		if l.Base().Index != c.base || len(files) != c.files {
			t.Errorf("%+v: base %v and files %v", c, l.Base(), files)
		}
		must(t, l.Close())
	}
}

func TestTrimSparesASmallSegmentWithoutMessages(t *testing.T) {
	t.Parallel()
	l := create(t, commitlog.Options{FS: faultfs.New()})
	defer l.Close()
	for i, want := range []uint64{0, 2} {
		must(t, l.Append([]commitlog.Entry{{Index: uint64(i) + 1, Data: make([]byte, 40<<10)}}))
		must(t, l.Trim(0, 9))
		if l.Base().Index != want {
			t.Fatalf("base is %v, want %d", l.Base(), want)
		}
	}
}

func TestBadCallsAreRefusedAndHarmless(t *testing.T) {
	t.Parallel()
	disk, m := filledDisk(t)
	l := open(t, smallSegments(disk))
	must(t, l.Trim(3, 3))
	m.trimThrough(3)
	second := func(_ any, err error) error { return err }
	for _, c := range []struct {
		err  error
		want string
	}{
		{l.Append(run(3, 4, 9, 1)), commitlog.ErrTrimmed.Error()},
		{l.Append(run(10, 10, 9, 1)), "ends at 8"},
		{l.Append([]commitlog.Entry{{Index: 5}, {Index: 7}}), "entry 7 after entry 5"},
		{l.Append([]commitlog.Entry{{Index: 5, Count: -1}}), "-1 messages"},
		{l.SaveFile("a/b", nil), "plain name"},
		{second(l.Read(3, 5, 0)), commitlog.ErrTrimmed.Error()},
		{second(l.Read(9, 10, 0)), commitlog.ErrBeyondEnd.Error()},
		{second(l.Term(2)), commitlog.ErrTrimmed.Error()},
		{second(l.Term(9)), commitlog.ErrBeyondEnd.Error()},
	} {
		if c.err == nil || !strings.Contains(c.err.Error(), c.want) {
			t.Errorf("got %v, want %q", c.err, c.want)
		}
	}
	must(t, errors.Join(m.allows(l), l.Sync(), l.Close(), l.Close()))
	for _, err := range []error{l.Sync(), second(l.Read(4, 5, 0)), second(l.SeekTime(0))} {
		if !errors.Is(err, fs.ErrClosed) {
			t.Errorf("after Close: %v", err)
		}
	}
}

func TestReadsDoNotWaitForAnFsync(t *testing.T) {
	t.Parallel()
	disk, _ := filledDisk(t)
	l := open(t, smallSegments(disk))
	syncs := 0
	disk.SetHook(func(op faultfs.Op, _ string) (err error) {
		if op == faultfs.Sync || op == faultfs.SyncDir {
			syncs++
			_, err = readAll(l) // would deadlock if the writer held the readers' lock
		}
		return err
	})
	must(t, errors.Join(l.Append(run(9, 12, 4, 50)), l.Append(run(13, 13, 4, 50)), l.Append(run(5, 5, 5, 1)), l.Trim(3, 3), l.Close()))
	if syncs == 0 {
		t.Fatal("nothing was synced")
	}
}

func TestReadersRaceWithCutsAndTrims(t *testing.T) {
	t.Parallel()
	l := create(t, smallSegments(faultfs.New()))
	var readers sync.WaitGroup
	defer readers.Wait()
	defer l.Close()
	for range 3 {
		readers.Go(func() {
			for {
				entries, readErr := readAll(l)
				_, seekErr := l.SeekOffset(l.Last().Offset - 3)
				for _, err := range []error{readErr, seekErr} {
					if errors.Is(err, fs.ErrClosed) {
						return
					}
					if err != nil && !errors.Is(err, commitlog.ErrTrimmed) && !errors.Is(err, commitlog.ErrBeyondEnd) {
						t.Error(err)
						return
					}
				}
				for i, e := range entries {
					if !bytes.Equal(e.Data, entry(e.Index, e.Term, 40).Data) || i > 0 && e.Term < entries[i-1].Term {
						t.Errorf("read a mix of old and new: %v", entries)
						return
					}
				}
			}
		})
	}
	for term := uint64(1); term < 200; term++ {
		last := l.Last().Index
		must(t, errors.Join(l.Append(run(last+1, last+4, term, 40)), l.Append(run(last+5, last+6, term, 40))))
		must(t, errors.Join(l.Append(run(last+3, last+4, term+1, 40)), l.Trim(math.MaxInt64, last)))
	}
}

// BenchmarkAppendAndSync commits groups of 16 entries with 64 KiB each.
func BenchmarkAppendAndSync(b *testing.B) {
	l, err := commitlog.Create(b.TempDir(), commitlog.Point{}, commitlog.Options{})
	must(b, err)
	defer l.Close()
	entries := run(1, 16, 1, 64<<10)
	b.SetBytes(1 << 20)
	for b.Loop() {
		last := l.Last()
		for i := range entries {
			entries[i].Index = last.Index + 1 + uint64(i)
		}
		must(b, errors.Join(l.Append(entries), l.Sync(), l.Trim(last.Offset, last.Index)))
	}
}

func TestSeekingOneEntryByTimeAgainReadsNothing(t *testing.T) {
	t.Parallel()
	disk := faultfs.New()
	l := create(t, commitlog.Options{FS: disk})
	defer l.Close()
	must(t, l.Append([]commitlog.Entry{{Index: 1, Term: 1, Count: 1, Time: 100}, {Index: 2, Term: 1, Count: 1, Time: 200}}))
	seek := func(micros, want int64) {
		t.Helper()
		if got, err := l.SeekTime(micros); err != nil || got != want {
			t.Fatalf("SeekTime(%d) = %d, %v; want %d", micros, got, err, want)
		}
	}
	seek(101, 1)
	reads := record(disk, faultfs.Read, "")
	seek(200, 1)
	if len(*reads) > 0 {
		t.Fatalf("read %v", *reads)
	}
	seek(100, 0)
	seek(150, 1)
	must(t, l.Append([]commitlog.Entry{{Index: 2, Term: 2, Count: 1, Time: 120}}))
	seek(150, 2)
}
