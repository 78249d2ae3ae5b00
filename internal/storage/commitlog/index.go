package commitlog

import (
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"sort"
	"sync"
)

const (
	markEveryBytes   = 64 << 10
	maxLoadedIndexes = 8
)

// boundaryTest describes a place in the log: it is false for the boundaries before that place, and true from there on.
type boundaryTest func(boundary) bool

func pastIndex(index uint64) boundaryTest { return func(b boundary) bool { return b.Index > index } }

// sparseIndex holds some of a segment's boundaries, about markEveryBytes apart. They are called marks.
type sparseIndex []boundary

// withBoundary is given every boundary in turn, and adds those that are far enough from the last mark.
func (x sparseIndex) withBoundary(b boundary) sparseIndex {
	previous := int64(segmentHeaderBytes)
	if len(x) > 0 {
		previous = x[len(x)-1].Pos
	}
	if b.Pos-previous < markEveryBytes {
		return x
	}
	return append(x, b)
}

func (x sparseIndex) search(reached boundaryTest) int {
	return sort.Search(len(x), func(i int) bool { return reached(x[i]) })
}

// around returns the nearest known boundaries of s before and after the place at which reached becomes true.
func (x sparseIndex) around(s segment, reached boundaryTest) (before, after boundary) {
	before, after = s.Start, s.End
	i := x.search(func(b boundary) bool { return b.Pos > s.Start.Pos && reached(b) })
	if i > 0 && x[i-1].Pos > s.Start.Pos {
		before = x[i-1]
	}
	if i < len(x) {
		after = x[i]
	}
	return before, after
}

// writeIndex needs no fsync, since an index that a crash has lost or torn is built again.
func (d directory) writeIndex(s segment, marks sparseIndex) error {
	file, err := d.open(s.indexName(), os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	return errors.Join(file.WriteParts(0, wrap(indexMagic, pack(marks))), file.Close())
}

// buildIndex reads all of a segment to make its index. whole is false if the segment has holes.
func (l *Log) buildIndex(v view, s segment) (marks sparseIndex, whole bool, _ error) {
	scan, err := l.dir.scan(s, s.Start, v.terms, l.holesIfRepairable())
	if err != nil {
		return nil, false, err
	}
	defer scan.Close()
	for whole = true; scan.more(); {
		switch _, err := scan.next(); {
		case err == nil:
			marks = marks.withBoundary(scan.at)
		case IsHole(err):
			whole = false
		default:
			return nil, false, err
		}
	}
	return marks, whole, nil
}

// loadIndex reads a closed segment's index file, or builds it anew if that is unusable, for whatever reason.
func (l *Log) loadIndex(v view, s segment) (sparseIndex, error) {
	body, err := l.dir.load(s.indexName(), indexMagic)
	marks := make(sparseIndex, len(body)/binary.Size(boundary{}))
	if err == nil && checksum(body) == s.IndexSum && unpack(body, marks) {
		return marks, nil
	}
	marks, whole, err := l.buildIndex(v, s)
	if whole {
		_ = l.dir.writeIndex(s, marks) // Reading must work on a full disk, at the price of another rebuild.
	}
	return marks, err
}

// indexCache keeps the indexes of the closed segments that were last read.
type indexCache struct {
	loading sync.Mutex // held during a load, so that many readers of one segment cause only one
	mu      sync.Mutex
	loaded  []loadedIndex // the most recently used is last
}

type loadedIndex struct {
	segment segment
	marks   sparseIndex
}

// peek returns an index if it is cached. It does no I/O and waits for none.
func (c *indexCache) peek(s segment) (sparseIndex, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, index := range c.loaded {
		if index.segment == s {
			c.loaded = append(slices.Delete(c.loaded, i, i+1), index)
			return index.marks, true
		}
	}
	return nil, false
}

func (c *indexCache) forget(s segment) {
	c.loading.Lock()
	defer c.loading.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.loaded = slices.DeleteFunc(c.loaded, func(index loadedIndex) bool { return index.segment == s })
}

// sparseIndexOf returns the index of segment i, and loads it if need be.
func (l *Log) sparseIndexOf(v view, i int) (sparseIndex, error) {
	if i == len(v.closed) {
		return v.marks, nil
	}
	c, s := &l.indexes, v.closed[i]
	if marks, ok := c.peek(s); ok {
		return marks, nil
	}
	c.loading.Lock()
	defer c.loading.Unlock()
	if marks, ok := c.peek(s); ok {
		return marks, nil
	}
	marks, err := l.loadIndex(v, s)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.loaded) == maxLoadedIndexes {
		c.loaded = slices.Delete(c.loaded, 0, 1)
	}
	c.loaded = append(c.loaded, loadedIndex{s, marks})
	return marks, nil
}
