package commitlog_test

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/roq-go/roq/internal/storage/commitlog"
	"github.com/roq-go/roq/internal/storage/vfs"
	"github.com/roq-go/roq/internal/testkit/faultfs"
)

func seeded(seed uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, 0)) }

func smallSegments(disk vfs.FS) commitlog.Options {
	return commitlog.Options{FS: disk, SegmentBytes: 300}
}

func create(t failer, o commitlog.Options) *commitlog.Log {
	t.Helper()
	l, err := commitlog.Create(dir, commitlog.Point{}, o)
	must(t, err)
	return l
}

// step is one call on a log, and its effect once it has returned.
type step struct {
	name   string
	do     func(*commitlog.Log) error
	effect func(*model)
}

// script has three entries fill a segment.
func script() []step {
	add := func(first, last, term uint64) step {
		return step{fmt.Sprintf("append %d to %d in term %d", first, last, term),
			func(l *commitlog.Log) error { return l.Append(run(first, last, term, 40)) },
			func(m *model) { m.append(run(first, last, term, 40)) }}
	}
	save := func(data string) step {
		return step{"save " + data,
			func(l *commitlog.Log) error { return l.SaveFile("vote", []byte(data)) },
			func(m *model) { m.saved = data }}
	}
	trim := func(index uint64) step {
		return step{fmt.Sprint("trim through ", index),
			func(l *commitlog.Log) error { return l.Trim(1000, index) },
			func(m *model) { m.trimThrough(index) }}
	}
	reset := func(base commitlog.Point) step {
		return step{fmt.Sprint("reset to ", base),
			func(l *commitlog.Log) error { return l.Reset(base) },
			func(m *model) { m.reset(base) }}
	}
	sync := step{"sync", (*commitlog.Log).Sync, func(m *model) { m.synced = m.last().Index }}
	return []step{
		add(1, 1, 1), sync, save("a"), add(2, 2, 1), add(3, 3, 1), add(4, 6, 1), sync, add(7, 8, 1), sync,
		add(8, 8, 2), sync, // cuts the active segment
		add(9, 9, 2), add(10, 11, 2), add(11, 11, 3), // cuts what is not synced
		add(5, 6, 4), sync, // cuts a closed segment
		add(4, 6, 5), save("b"), add(7, 9, 5), add(10, 10, 5), // cuts at a segment's start
		trim(6), add(11, 11, 5), trim(11), add(12, 14, 5), add(15, 15, 5), sync,
		reset(commitlog.Point{Index: 11, Term: 6, Offset: 70}), add(12, 13, 6), sync, add(14, 14, 6),
		reset(commitlog.Point{Index: 40, Term: 7, Offset: 90}), add(41, 41, 7), sync,
	}
}

// outcomes returns what a step may leave if it is interrupted, and what it leaves if not.
func (s step) outcomes(before model) (interrupted []model, after model) {
	after = before
	s.effect(&after)
	early, late := before, after
	late.synced = min(before.synced, after.synced)
	if before.base == after.base {
		early.synced = late.synced
	}
	return []model{early, late}, after
}

func allowedByAny(models []model, l *commitlog.Log) error {
	var errs []error
	for _, m := range models {
		err := m.allows(l)
		if err == nil {
			return nil
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// losePowerDuring returns disks that lost power before each call of do that changes something.
func losePowerDuring(disk *faultfs.FS, random *rand.Rand, variants int, do func()) (disks []*faultfs.FS) {
	disk.SetHook(func(op faultfs.Op, _ string) error {
		if !slices.Contains([]faultfs.Op{faultfs.Read, faultfs.Size, faultfs.List, faultfs.Close}, op) {
			disks = append(disks, crashes(disk, random, variants)...)
		}
		return nil
	})
	do()
	disk.SetHook(nil)
	return distinct(disks)
}

func crashes(disk *faultfs.FS, random *rand.Rand, variants int) []*faultfs.FS {
	disks := []*faultfs.FS{disk.Crash(nil)}
	for range variants {
		disks = append(disks, disk.Crash(random))
	}
	return disks
}

// distinct leaves out each crashed disk that holds the same log as an earlier one, and so would recover alike.
func distinct(disks []*faultfs.FS) []*faultfs.FS {
	seen := map[string]bool{}
	return slices.DeleteFunc(disks, func(disk *faultfs.FS) bool {
		sizes, err := disk.List(dir)
		state := fmt.Appendln(nil, err)
		for _, name := range slices.Sorted(maps.Keys(sizes)) {
			content, err := vfs.ReadFile(disk, dir+"/"+name)
			state = append(fmt.Appendln(state, name, len(content), err), content...)
		}
		repeated := seen[string(state)]
		seen[string(state)] = true
		return repeated
	})
}

// checkRecovery opens a disk, which must hold one of the models, durably, and take more.
func checkRecovery(t *testing.T, when string, disk *faultfs.FS, models ...model) {
	t.Helper()
	l, err := commitlog.Open(dir, smallSegments(disk))
	if err == nil {
		err = allowedByAny(models, l)
	}
	if err != nil {
		t.Fatalf("%s: %v", when, err)
	}
	want, err := readAll(l)
	must(t, err)
	opened := disk.Crash(nil)
	more := run(l.Last().Index+1, l.Last().Index+1, 99, 7)
	must(t, errors.Join(l.Append(more), l.Sync()))
	for i, disk := range []*faultfs.FS{opened, disk.Crash(nil)} {
		again := open(t, smallSegments(disk))
		got, err := readAll(again)
		if err != nil || !slices.EqualFunc(got, slices.Concat(want, more[:i]), sameEntry) {
			t.Fatalf("%s: a second power loss left %d of %d entries: %v", when, len(got), len(want)+i, err)
		}
		must(t, again.Close())
	}
	must(t, l.Close())
}

func TestPowerLossAtAnyPointLosesNothingSynced(t *testing.T) {
	t.Parallel()
	disk, random, checked := faultfs.New(), seeded(1), 0
	l := create(t, smallSegments(disk))
	var m model
	for _, s := range script() {
		interrupted, after := s.outcomes(m)
		for _, crashed := range losePowerDuring(disk, random, 20, func() { must(t, s.do(l)) }) {
			checkRecovery(t, "during "+s.name, crashed, interrupted...)
			checked++
		}
		for _, crashed := range distinct(crashes(disk, random, 40)) {
			checkRecovery(t, "after "+s.name, crashed, after)
			checked++
		}
		m = after
	}
	for _, crashed := range losePowerDuring(disk, random, 20, func() { must(t, l.Close()) }) {
		checkRecovery(t, "during Close", crashed, m)
	}
	t.Logf("recovered from %d power losses", checked)
}

func TestPowerLossDuringRecoveryLosesNothingSynced(t *testing.T) {
	t.Parallel()
	disk, random := faultfs.New(), seeded(2)
	l := create(t, smallSegments(disk))
	defer l.Close()
	var m model
	for _, s := range script() {
		interrupted, after := s.outcomes(m)
		for _, once := range losePowerDuring(disk, random, 1, func() { must(t, s.do(l)) }) {
			for _, twice := range losePowerDuring(once, random, 1, func() { must(t, open(t, smallSegments(once)).Close()) }) {
				checkRecovery(t, "recovering from "+s.name, twice, interrupted...)
			}
		}
		m = after
	}
}

func TestCreateLeavesAWholeLogOrNone(t *testing.T) {
	t.Parallel()
	disk, base := faultfs.New(), commitlog.Point{Index: 5, Term: 2, Offset: 9}
	for _, crashed := range losePowerDuring(disk, seeded(3), 20, func() {
		_, err := commitlog.Create(dir, base, smallSegments(disk))
		must(t, err)
	}) {
		l, err := commitlog.Open(dir, smallSegments(crashed))
		if errors.Is(err, fs.ErrNotExist) {
			l, err = commitlog.Create(dir, base, smallSegments(crashed))
		}
		must(t, err)
		must(t, l.Close())
		checkRecovery(t, "during Create", crashed, model{base: base})
	}
	checkRecovery(t, "after Create", disk.Crash(nil), model{base: base})
}

// failCall fails the nth call from now, and reports whether it has come to that.
func failCall(disk *faultfs.FS, n int) (failed func() bool) {
	disk.SetHook(func(faultfs.Op, string) error {
		n--
		if n == -1 {
			return syscall.EIO
		}
		return nil
	})
	return func() bool { return n < 0 }
}

func TestAnyCallMayFail(t *testing.T) {
	t.Parallel()
	for n := 0; ; n++ {
		disk := faultfs.New()
		failed := failCall(disk, n)
		l, err := commitlog.Create(dir, commitlog.Point{}, smallSegments(disk))
		if err != nil {
			if l, err = commitlog.Open(dir, smallSegments(disk)); errors.Is(err, fs.ErrNotExist) {
				l, err = commitlog.Create(dir, commitlog.Point{}, smallSegments(disk))
			}
			must(t, err)
		}
		allowed := runUntilFailure(t, l, syscall.EIO)
		if err := l.Close(); err != nil && !errors.Is(err, syscall.EIO) {
			t.Fatal(err)
		}
		if !failed() {
			t.Logf("failed each of %d calls", n)
			return
		}
		if open := disk.OpenFiles(); open != 0 {
			t.Fatalf("call %d failed, and %d files stay open", n, open)
		}
		checkRecovery(t, fmt.Sprint("power loss after failing call ", n), disk.Crash(seeded(uint64(n))), allowed...)
		checkRecovery(t, fmt.Sprint("after failing call ", n), disk, allowed...)
	}
}

// runUntilFailure runs the script, and returns what the disk may hold afterwards.
func runUntilFailure(t *testing.T, l *commitlog.Log, cause error) []model {
	t.Helper()
	var m model
	for _, s := range script() {
		interrupted, after := s.outcomes(m)
		if err := s.do(l); err != nil {
			next := run(l.Last().Index+1, l.Last().Index+1, 9, 1)
			for _, err := range []error{err, l.Append(next), l.Sync(), l.Trim(1000, 1000), l.Reset(commitlog.Point{}), l.SaveFile("vote", nil)} {
				if !errors.Is(err, cause) || errors.As(err, new(*commitlog.DamageError)) {
					t.Fatalf("after %s failed, a write returned %v, want %v", s.name, err, cause)
				}
			}
			must(t, allowedByAny(interrupted, l))
			return interrupted
		}
		m = after
	}
	return []model{m}
}

func TestFullDiskThenRoom(t *testing.T) {
	t.Parallel()
	for room := int64(0); room < 1500; room += 7 {
		disk := faultfs.New()
		l := create(t, smallSegments(disk))
		disk.SetCapacity(disk.Used() + room)
		allowed := runUntilFailure(t, l, syscall.ENOSPC)
		if err := l.Sync(); !errors.Is(err, syscall.ENOSPC) {
			t.Fatalf("with room for %d bytes, Sync = %v", room, err)
		}
		must(t, l.Close())
		disk.SetCapacity(-1)
		checkRecovery(t, fmt.Sprintf("with room for %d bytes", room), disk, allowed...)
	}
}

func TestFullDiskCanBeOpenedAndRead(t *testing.T) {
	t.Parallel()
	disk, m := filledDisk(t)
	must(t, disk.Remove(dir+"/000000000001.idx"))
	disk.SetCapacity(0)
	l := open(t, smallSegments(disk))
	must(t, errors.Join(m.allows(l), l.Close()))
}

func TestFailedSyncIsNeverRetried(t *testing.T) {
	t.Parallel()
	for _, truncateFails := range []bool{false, true} {
		disk := faultfs.New()
		l := create(t, smallSegments(disk))
		must(t, errors.Join(l.Append(run(1, 1, 1, 9)), l.Sync(), l.Append(run(2, 2, 1, 9))))
		syncs := 0
		disk.SetHook(func(op faultfs.Op, path string) error {
			if op == faultfs.Sync {
				syncs++
			}
			if strings.HasSuffix(path, ".seg") && (op == faultfs.Sync || op == faultfs.Truncate && truncateFails) {
				return syscall.EIO
			}
			return nil
		})
		if first, second := l.Sync(), l.Sync(); !errors.Is(first, syscall.EIO) || !errors.Is(second, syscall.EIO) {
			t.Fatalf("Sync = %v, then %v", first, second)
		}
		must(t, l.Close())
		if syncs != 1 || l.Last().Index != 1 {
			t.Fatalf("%d fsyncs and last entry %d, want 1 and 1", syncs, l.Last().Index)
		}
		disk.SetHook(nil)
		m := model{synced: 1}
		m.entries = []commitlog.Entry{entry(1, 1, 9)}
		m.entries[0].Offset = 1
		if truncateFails { // entry 2 is then still readable, so Open has to store it anew
			m.append(run(2, 2, 1, 9))
		}
		checkRecovery(t, "after a failed fsync", disk, m)
	}
}
