package commitlog

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
)

// Salvage opens a log however damaged it is, and fills every hole with placeholder entries of the type lost. The
// other entries keep their indexes, terms and offsets. After a crash it can be repeated.
func Salvage(dir string, o Options, lost uint8, pace func(bytes int64) error) (*Log, error) {
	l, unopenable, err := OpenReadOnly(dir, o)
	if err == nil && unopenable != nil {
		err = l.dir.remove(watermarkName, lastName)
		if err == nil {
			err = l.dir.writeManifest(l.generation, l.view())
		}
	}
	if err != nil {
		return nil, err
	}
	l, err = Open(dir, l.options)
	if err != nil {
		return nil, err
	}
	if err := l.fillHoles(lost, pace); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

func (l *Log) fillHoles(lost uint8, pace func(bytes int64) error) error {
	for {
		if err := l.Verify(pace); err != nil {
			return err
		}
		holes := l.Holes()
		for _, h := range holes {
			if _, err := l.Patch(h, Excerpt{Entries: h.placeholders(lost, l.view().terms)}); err != nil {
				return err
			}
		}
		if left := l.Holes(); len(left) > 0 {
			return fmt.Errorf("cannot fill a hole: %w", left[0])
		}
		if len(holes) < maxHoles {
			return nil
		}
	}
}

// placeholders returns entries that take up the hole exactly. The last of them counts all the hole's messages.
func (h Hole) placeholders(kind uint8, t terms) []Entry {
	n := int64(h.to.Index - h.from.Index)
	padding := h.to.Pos - h.from.Pos - n*entryHeaderBytes
	if n == 0 || padding < 0 {
		return nil
	}
	filler, entries := make([]byte, padding/n+1), make([]Entry, n)
	for i := range n {
		index, size := h.from.Index+1+uint64(i), padding/n
		if i < padding%n {
			size++
		}
		entries[i] = Entry{Index: index, Term: t.of(index), Type: kind, Time: h.from.Time, Offset: h.from.Offset, Data: filler[:size]}
	}
	last := &entries[n-1]
	last.Count, last.Offset, last.Time = h.to.Offset-h.from.Offset, h.to.Offset, h.to.Time
	return entries
}

// OpenReadOnly returns a log that can only be read, and needs no Close. unopenable is the damage for which [Open]
// would refuse it, if any. Entries after Last may then be lost too.
func OpenReadOnly(dir string, o Options) (l *Log, unopenable, err error) {
	o.Repairable = func() bool { return true }
	l = newLog(dir, o)
	files, err := l.dir.fs.List(l.dir.path)
	if err != nil {
		return nil, nil, err
	}
	v, syncedPos, err := l.loadView(files)
	if err == nil {
		v, err = l.scanActive(v, syncedPos, files[v.active.name()])
	}
	if isDamage(err) {
		l, unopenable = newLog(dir, o), err
		v, err = l.dir.reconstruct(files)
		if errors.Is(err, errNoSegment) {
			err = fmt.Errorf("%w; %w", unopenable, err)
		}
		l.generation = v.active.Number
	}
	l.current.Store(&v)
	return l, unopenable, err
}

var errNoSegment = errors.New("no segment can be read")

// reconstruct returns the log that the segments make up, without the manifest's help.
func (d directory) reconstruct(files map[string]int64) (v view, _ error) {
	var numbers []uint64
	for name := range files {
		stem, isSegment := strings.CutSuffix(name, segmentSuffix)
		if number, err := strconv.ParseUint(stem, 10, 64); isSegment && err == nil {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	for _, number := range numbers {
		s := segment{Number: number}
		start, known, err := d.startOf(s)
		switch {
		case err != nil:
			return v, err
		case v.terms == nil && known:
			v = emptyView(number, start.Point, start.Time)
		case v.terms == nil, known && (start.Index < v.last().Index || start.Offset < v.last().Offset):
			continue // Nothing says where the segment belongs, or a crash has left it behind.
		case known:
			v = v.extendedTo(start).rotated(number)
		default:
			v = v.rotated(number)
		}
		v, err = d.readLeniently(v, files[s.name()])
		if err != nil {
			return v, err
		}
	}
	if v.terms == nil {
		return v, errNoSegment
	}
	return v, nil
}

// startOf reads where a segment starts from its header, or else from its first entry.
func (d directory) startOf(s segment) (start boundary, known bool, _ error) {
	file, err := d.open(s.name(), os.O_RDONLY)
	if err != nil {
		return start, false, err
	}
	defer file.Close()
	head := make([]byte, segmentHeaderBytes+entryHeaderBytes)
	if _, err := file.ReadAt(head, 0); err != nil && !errors.Is(err, io.EOF) {
		return start, false, err
	}
	body, err := d.unwrap(s.name(), segmentMagic, head[:segmentHeaderBytes])
	if first := (*entryHeader)(head[segmentHeaderBytes:]); isDamage(err) {
		e := first.entry()
		return boundary{Point: Point{e.Index - 1, e.Term, e.Offset - e.Count}, Time: e.Time}, first.intact(), nil
	}
	var number uint64
	known = unpack(body, &number, &start.Point, &start.Time) && number == s.Number
	return start, known, err
}

// extendedTo ends the active segment with a hole that reaches to where the next one starts.
func (v view) extendedTo(next boundary) view {
	end := v.last()
	if next.Index == end.Index {
		return v
	}
	if next.Term != end.Term {
		v.terms = append(v.terms, termStart{next.Index, next.Term})
	}
	v.active.End = boundary{next.Point, max(next.Time, end.Time), end.Pos + int64(next.Index-end.Index)*entryHeaderBytes}
	return v
}

// readLeniently makes the active segment of v end after the last entry that can be read in its file.
func (d directory) readLeniently(v view, fileBytes int64) (view, error) {
	s := v.active
	s.End = boundary{Point{Index: math.MaxInt64, Offset: math.MaxInt64}, math.MaxInt64, max(fileBytes, s.Start.Pos)}
	scan, err := d.scan(s, s.Start, nil, new(holeList))
	if err != nil {
		return v, err
	}
	defer scan.Close()
	for scan.more() {
		e, err := scan.next()
		if ignoreHole(err) != nil {
			return v, err
		}
		if err == nil {
			v.active.End.Pos = scan.at.Pos - int64(e.StoredBytes())
			v = v.appended(e)
		}
	}
	return v, nil
}
