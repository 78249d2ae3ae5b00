package commitlog_test

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"runtime/debug"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/roq-go/roq/internal/storage/commitlog"
	"github.com/roq-go/roq/internal/testkit/faultfs"
)

const (
	dir              = "/data/log"
	entryHeaderBytes = 56
)

// TestMain collects garbage less often. These tests open logs by the ten thousand, and keep almost nothing.
func TestMain(m *testing.M) {
	debug.SetGCPercent(1000)
	m.Run()
}

type failer interface {
	Helper()
	Fatalf(string, ...any)
}

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func open(t failer, o commitlog.Options) *commitlog.Log {
	t.Helper()
	l, err := commitlog.Open(dir, o)
	must(t, err)
	return l
}

// entry has Data that tells it from any entry with another index or term.
func entry(index, term uint64, size int) commitlog.Entry {
	data := bytes.Repeat(fmt.Appendf(nil, "%d/%d ", index, term), size/4+1)[:size]
	return commitlog.Entry{Index: index, Term: term, Type: uint8(index), Count: int64(index % 3), Time: int64(index) * 10, Data: data}
}

func run(first, last, term uint64, size int) (entries []commitlog.Entry) {
	for index := first; index <= last; index++ {
		entries = append(entries, entry(index, term, size))
	}
	return entries
}

func sameEntry(a, b commitlog.Entry) bool {
	return a.Index == b.Index && a.Term == b.Term && a.Type == b.Type && a.Count == b.Count &&
		a.Time == b.Time && a.Offset == b.Offset && bytes.Equal(a.Data, b.Data)
}

func readAll(l *commitlog.Log) ([]commitlog.Entry, error) {
	return l.Read(l.Base().Index+1, l.Last().Index+1, math.MaxInt)
}

// model is what a log should hold. Its methods leave earlier copies as they were.
type model struct {
	base     commitlog.Point
	baseTime int64
	entries  []commitlog.Entry
	synced   uint64
	saved    string
}

func (m *model) last() commitlog.Point {
	if len(m.entries) == 0 {
		return m.base
	}
	e := m.entries[len(m.entries)-1]
	return commitlog.Point{Index: e.Index, Term: e.Term, Offset: e.Offset}
}

func (m *model) cutAfter(index uint64) {
	m.entries = slices.Clone(m.entries[:index-m.base.Index])
	m.synced = min(m.synced, index)
}

func (m *model) append(entries []commitlog.Entry) {
	m.cutAfter(entries[0].Index - 1)
	for _, e := range entries {
		previous := m.baseTime
		if len(m.entries) > 0 {
			previous = m.entries[len(m.entries)-1].Time
		}
		e.Offset, e.Time = m.last().Offset+e.Count, max(e.Time, previous)
		m.entries = append(m.entries, e)
	}
}

func (m *model) trimThrough(index uint64) {
	for m.base.Index < index {
		e := m.entries[0]
		m.base, m.baseTime, m.entries = commitlog.Point{Index: e.Index, Term: e.Term, Offset: e.Offset}, e.Time, m.entries[1:]
	}
}

func (m *model) reset(base commitlog.Point) {
	*m = model{base: base, synced: base.Index, saved: m.saved}
}

// allows says why l is not m, give or take entries that were not synced.
func (m *model) allows(l *commitlog.Log) error {
	got, err := readAll(l)
	if err != nil {
		return err
	}
	saved, err := l.LoadFile("vote")
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	case string(saved) != m.saved:
		return fmt.Errorf("saved file is %q, want %q", saved, m.saved)
	case l.Base() != m.base:
		return fmt.Errorf("base is %v, want %v", l.Base(), m.base)
	case l.Last().Index < m.synced || len(got) > len(m.entries):
		return fmt.Errorf("last is %v, want %d to %d", l.Last(), m.synced, m.last().Index)
	case !slices.EqualFunc(got, m.entries[:len(got)], sameEntry):
		return errors.New("the entries differ")
	}
	for _, e := range got {
		if term, err := l.Term(e.Index); err != nil || term != e.Term {
			return errors.Join(err, fmt.Errorf("term of %d is %d, want %d", e.Index, term, e.Term))
		}
	}
	return nil
}

func (m *model) seekOffset(offset int64) uint64 {
	if offset <= m.base.Offset {
		return m.base.Index + 1
	}
	for _, e := range m.entries {
		if e.Offset == offset {
			return e.Index + 1
		}
		if e.Offset > offset {
			return e.Index
		}
	}
	return m.last().Index + 1
}

func (m *model) seekTime(micros int64) int64 {
	for _, e := range m.entries {
		if e.Time >= micros {
			return e.Offset - e.Count
		}
	}
	return m.last().Offset
}

func (m *model) seekSize(size int64) int64 {
	for _, e := range slices.Backward(m.entries) {
		if size -= int64(entryHeaderBytes + len(e.Data)); size < 0 {
			return e.Offset
		}
	}
	return m.base.Offset
}

// machine has one method for each action that rapid may take.
type machine struct {
	model      model
	disk       *faultfs.FS
	log        *commitlog.Log
	term       uint64
	repairable bool
}

func TestLogAgreesWithAModel(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		m := &machine{disk: faultfs.New(), term: 1}
		var err error
		m.log, err = commitlog.Create(dir, commitlog.Point{}, m.options(t))
		must(t, err)
		defer func() { must(t, m.log.Close()) }()
		t.Repeat(rapid.StateMachineActions(m))
	})
}

func (m *machine) options(t *rapid.T) commitlog.Options {
	m.repairable = m.repairable || rapid.Bool().Draw(t, "repairable")
	repairable := m.repairable
	return commitlog.Options{
		FS: m.disk, SegmentBytes: rapid.SampledFrom([]int64{1, 500, 200_000, 0}).Draw(t, "segment"),
		Repairable: func() bool { return repairable },
	}
}

func (m *machine) appendAt(t *rapid.T, first uint64) {
	entries := make([]commitlog.Entry, rapid.IntRange(1, 8).Draw(t, "entries"))
	for i := range entries {
		m.term += rapid.Uint64Range(0, 1).Draw(t, "new term")
		entries[i] = entry(first+uint64(i), m.term, rapid.SampledFrom([]int{0, 9, 300, 40_000}).Draw(t, "size"))
		entries[i].Count = rapid.Int64Range(0, 4).Draw(t, "count")
		entries[i].Time += rapid.Int64Range(-30, 30).Draw(t, "skew")
	}
	m.model.append(entries)
	must(t, m.log.Append(entries))
	if !slices.EqualFunc(entries, m.model.entries[len(m.model.entries)-len(entries):], sameEntry) {
		t.Fatalf("Append filled in other offsets or times than the model")
	}
}

func (m *machine) anyEntry(t *rapid.T) uint64 {
	if len(m.model.entries) == 0 {
		t.Skip("empty")
	}
	return rapid.Uint64Range(m.model.base.Index+1, m.model.last().Index).Draw(t, "index")
}

func (m *machine) Append(t *rapid.T)  { m.appendAt(t, m.model.last().Index+1) }
func (m *machine) Replace(t *rapid.T) { m.term++; m.appendAt(t, m.anyEntry(t)) }

func (m *machine) AppendAndSync(t *rapid.T) {
	m.Append(t)
	must(t, m.log.Sync())
	m.model.synced = m.model.last().Index
}

func (m *machine) Trim(t *rapid.T) {
	offset, index := rapid.Int64Range(m.model.base.Offset, m.model.last().Offset).Draw(t, "offset"), m.anyEntry(t)
	must(t, rapid.SampledFrom([]func(int64, uint64) error{m.log.Trim, m.log.TrimForFullDisk}).Draw(t, "how")(offset, index))
	if base := m.log.Base(); base.Offset > offset || base.Index > index {
		t.Fatalf("Trim(%d, %d) went as far as %v", offset, index, base)
	}
	m.model.trimThrough(m.log.Base().Index)
}

func (m *machine) Reset(t *rapid.T) {
	if rapid.IntRange(0, 3).Draw(t, "rarely") < 3 {
		t.Skip("logs should grow long")
	}
	base := commitlog.Point{Index: rapid.Uint64Range(0, 50).Draw(t, "index"), Term: m.term, Offset: rapid.Int64Range(0, 50).Draw(t, "offset")}
	must(t, m.log.Reset(base))
	m.model.reset(base)
}

func (m *machine) Reopen(t *rapid.T) {
	must(t, m.log.Close())
	m.model.synced = m.model.last().Index
	m.log = open(t, m.options(t))
}

func (m *machine) LosePower(t *rapid.T) {
	m.disk = m.disk.Crash(seeded(rapid.Uint64().Draw(t, "seed")))
	must(t, m.log.Close())
	m.log = open(t, m.options(t))
	must(t, m.model.allows(m.log))
	m.model.cutAfter(m.log.Last().Index)
	m.model.synced = m.log.Last().Index
}

func (m *machine) Read(t *rapid.T) {
	lo, n, room := m.anyEntry(t), rapid.IntRange(1, 30).Draw(t, "n"), rapid.IntRange(0, 100_000).Draw(t, "room")
	got, err := m.log.Read(lo, lo+uint64(n), room)
	must(t, err)
	var want []commitlog.Entry
	for i, e := range m.model.entries[lo-m.model.base.Index-1:] {
		if room -= entryHeaderBytes + len(e.Data); i == n || (i > 0 && room < 0) {
			break
		}
		want = append(want, e)
	}
	if !slices.EqualFunc(got, want, sameEntry) {
		t.Fatalf("Read returned %d entries that are not the model's %d", len(got), len(want))
	}
}

func (m *machine) Check(t *rapid.T) {
	must(t, m.model.allows(m.log))
	last := m.model.last()
	if m.log.Last() != last {
		t.Fatalf("Last = %v, want %v", m.log.Last(), last)
	}
	offset := rapid.Int64Range(m.model.base.Offset-1, last.Offset+1).Draw(t, "seek offset")
	if got, err := m.log.SeekOffset(offset); err != nil || got != m.model.seekOffset(offset) {
		t.Fatalf("SeekOffset = %d, %v; want %d", got, err, m.model.seekOffset(offset))
	}
	micros := rapid.Int64Range(-1, int64(last.Index)*10+40).Draw(t, "seek time")
	if got, err := m.log.SeekTime(micros); err != nil || got != m.model.seekTime(micros) {
		t.Fatalf("SeekTime = %d, %v; want %d", got, err, m.model.seekTime(micros))
	}
	size := rapid.Int64Range(0, 400_000).Draw(t, "seek size")
	if got, err := m.log.SeekSize(size); err != nil || got != m.model.seekSize(size) {
		t.Fatalf("SeekSize = %d, %v; want %d", got, err, m.model.seekSize(size))
	}
	if n := m.disk.OpenFiles(); n != 2 && (n != 3 || !m.repairable) {
		t.Fatalf("%d files are open", n)
	}
}
