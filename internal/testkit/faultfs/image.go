package faultfs

import (
	"math"
	"slices"
	"sort"
)

// edit writes data at pos, or truncates there. Its data is never changed, so images can share it.
type edit struct {
	pos      int64
	data     []byte
	truncate bool
}

func (e edit) end() int64 { return e.pos + int64(len(e.data)) }

// image is a file's content, kept as what is left of each write, so that no byte is copied twice.
type image struct {
	size   int64
	pieces []edit // in order, and not overlapping; zeros lie between them
}

// overlap returns the range of the pieces that reach into the bytes from one position up to another.
func (m *image) overlap(from, to int64) (first, last int) {
	first = sort.Search(len(m.pieces), func(i int) bool { return m.pieces[i].end() > from })
	last = sort.Search(len(m.pieces), func(i int) bool { return m.pieces[i].pos >= to })
	return first, last
}

func (m *image) apply(e edit) {
	to := e.end()
	m.size = max(m.size, to)
	if e.truncate {
		m.size, to = e.pos, math.MaxInt64
	}
	first, last := m.overlap(e.pos, to)
	var head, tail edit
	if first < last {
		if p := m.pieces[first]; p.pos < e.pos {
			head = edit{pos: p.pos, data: p.data[:e.pos-p.pos]}
		}
		if p := m.pieces[last-1]; p.end() > to {
			tail = edit{pos: to, data: p.data[to-p.pos:]}
		}
	}
	left := slices.DeleteFunc([]edit{head, e, tail}, func(p edit) bool { return len(p.data) == 0 })
	m.pieces = slices.Replace(m.pieces, first, last, left...)
}

// read fills buffer from pos on, as far as the file goes, and returns how far that is.
func (m *image) read(buffer []byte, pos int64) int {
	buffer = buffer[:min(int64(len(buffer)), max(m.size-pos, 0))]
	clear(buffer)
	first, last := m.overlap(pos, pos+int64(len(buffer)))
	for _, p := range m.pieces[first:last] {
		copy(buffer[max(p.pos-pos, 0):], p.data[max(pos-p.pos, 0):])
	}
	return len(buffer)
}

// flipBit does nothing to a bit beyond the end.
func (m *image) flipBit(bit int64) {
	if b := make([]byte, 1); m.read(b, bit/8) == 1 {
		b[0] ^= 1 << (bit % 8)
		m.apply(edit{pos: bit / 8, data: b})
	}
}

func (m *image) clone() image { return image{m.size, slices.Clone(m.pieces)} }
