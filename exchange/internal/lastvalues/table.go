package lastvalues

import (
	"iter"
	"slices"
	"sort"

	"github.com/roq-go/roq/internal/protocol/keyspace"
)

// A page holds up to pageSize values, and its memory grows and shrinks in steps of pageStep.
const pageSize, pageStep = 256, 32

// table is a set of values in the order of their IDs, however those are spread. The zero value is empty.
type table struct {
	// pages are not empty. Each ID in a page is at or above its entry in bounds, and below the next entry.
	pages        [][]Value
	bounds       []keyspace.KeyID
	count, bytes int64
}

// locate returns the page and the place in it at which an ID is, or would be. The table must have a page.
func (t *table) locate(id keyspace.KeyID) (p, i int, found bool) {
	p = sort.Search(len(t.bounds)-1, func(p int) bool { return t.bounds[p+1].Compare(id) > 0 })
	page := t.pages[p]
	i = sort.Search(len(page), func(i int) bool { return page[i].ID().Compare(id) >= 0 })
	return p, i, i < len(page) && page[i].ID() == id
}

func (t *table) get(id keyspace.KeyID) (Value, bool) {
	if t.count > 0 {
		if p, i, found := t.locate(id); found {
			return t.pages[p][i], true
		}
	}
	return Value{}, false
}

func (t *table) set(v Value) {
	t.bytes += v.Room()
	if t.count == 0 {
		t.pages, t.bounds, t.count = [][]Value{{v}}, []keyspace.KeyID{{}}, 1
		return
	}
	p, i, found := t.locate(v.ID())
	page := t.pages[p]
	if found {
		t.bytes -= page[i].Room()
		page[i] = v
		return
	}
	if len(page) == cap(page) {
		page = resized(page)
	}
	page = slices.Insert(page, i, v)
	t.pages[p] = page
	t.count++
	if half := len(page) / 2; len(page) >= pageSize {
		t.pages = slices.Replace(t.pages, p, p+1, resized(page[:half]), resized(page[half:]))
		t.bounds = slices.Insert(t.bounds, p+1, page[half].ID())
	}
}

func resized(page []Value) []Value { return append(make([]Value, 0, len(page)+pageStep), page...) }

func (t *table) delete(id keyspace.KeyID) {
	if t.count == 0 {
		return
	}
	p, i, found := t.locate(id)
	if !found {
		return
	}
	t.count, t.bytes = t.count-1, t.bytes-t.pages[p][i].Room()
	t.pages[p] = shrunk(slices.Delete(t.pages[p], i, i+1))
	if len(t.pages[p]) == 0 {
		t.pages, t.bounds = slices.Delete(t.pages, p, p+1), slices.Delete(t.bounds, p, p+1)
	}
}

func shrunk(page []Value) []Value {
	if cap(page)-len(page) >= 2*pageStep {
		return resized(page)
	}
	return page
}

// deleteFunc calls doomed once with each value.
func (t *table) deleteFunc(doomed func(Value) bool) {
	kept := 0
	for p, page := range t.pages {
		page = slices.DeleteFunc(page, func(v Value) bool {
			deletes := doomed(v)
			if deletes {
				t.count, t.bytes = t.count-1, t.bytes-v.Room()
			}
			return deletes
		})
		if len(page) > 0 {
			t.pages[kept], t.bounds[kept] = shrunk(page), t.bounds[p]
			kept++
		}
	}
	clear(t.pages[kept:])
	t.pages, t.bounds = t.pages[:kept], t.bounds[:kept]
}

// from yields the values whose IDs are at or above id. The table must not change meanwhile.
func (t *table) from(id keyspace.KeyID) iter.Seq[Value] {
	return func(yield func(Value) bool) {
		if t.count == 0 {
			return
		}
		for p, i, _ := t.locate(id); p < len(t.pages); p, i = p+1, 0 {
			for _, v := range t.pages[p][i:] {
				if !yield(v) {
					return
				}
			}
		}
	}
}

// countBelow counts the values whose points are below point.
func (t *table) countBelow(point int64) int64 {
	if t.count == 0 || point >= 1<<32 {
		return t.count
	}
	p, count, _ := t.locate(keyspace.KeyID{Point: uint32(point)})
	for _, page := range t.pages[:p] {
		count += len(page)
	}
	return int64(count)
}
