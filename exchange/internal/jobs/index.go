package jobs

import (
	"iter"
	"slices"
	"sort"

	"github.com/roq-go/roq/internal/protocol/keyspace"
)

// pageEntries bounds what one change to the index moves or counts again.
const pageEntries = 256

// entry is what the leader remembers of a kept job. It has no pointer, and takes 64 bytes.
//
// A Parked run lies at the offset of its last job. It is never due and has had no attempt, so due holds the offset of
// its first job, and attempts the number of its jobs.
type entry struct {
	offset, time int64
	// due is when a job that is Waiting or Unreported may be sent.
	due int64
	key keyspace.Hash
	// entries and sizes locate the job's parts, as in a [Part].
	entries  [parts]int64
	sizes    [parts]uint32
	attempts uint32
	status   Status
	// dirty is set until a change is recorded, listed while the [State] lists the job, and loaded from
	// the reading of a due job's message until the job is sent or, if it is Unreported, answered.
	dirty, listed, loaded bool
}

func (e *entry) awaitsDue() bool { return (e.status == Waiting || e.status == Unreported) && !e.loaded }

// first returns the offset of the job, or of a run's first.
func (e *entry) first() int64 {
	if e.status == Parked {
		return e.due
	}
	return e.offset
}

// runLength returns the number of jobs in a run.
func (e *entry) runLength() int64 { return int64(e.attempts) }

func (e *entry) setRun(first Stamp, length int64) {
	e.due, e.time, e.attempts = first.Offset, first.Time, uint32(length)
}

// totals sum up some entries.
type totals struct {
	count [statuses]int64
	// parked counts the jobs in runs, and retrying those that are Waiting after an attempt.
	bytes, parked, retrying int64
	dirty                   bool
	// Each of these is the least among the entries that have one, or else never.
	due, part, uncopied int64
	// oldest is the first job that is neither dead nor gone.
	oldest Stamp
}

// Stamp says which message a job has, and the Unix time at which that was stored.
type Stamp struct{ Offset, Time int64 }

func (a Stamp) orOlder(b Stamp) Stamp {
	if b.Offset < a.Offset {
		return b
	}
	return a
}

func noTotals() totals {
	return totals{due: never, part: never, uncopied: never, oldest: Stamp{Offset: never}}
}

func (t *totals) addEntry(e *entry) {
	t.count[e.status]++
	t.dirty = t.dirty || e.dirty
	for i, index := range e.entries {
		t.bytes += int64(e.sizes[i])
		if index != 0 {
			t.part = min(t.part, index)
		}
	}
	if e.awaitsDue() {
		t.due = min(t.due, e.due)
	}
	if e.sizes[CopyPart] == 0 {
		t.uncopied = min(t.uncopied, e.first())
	}
	if e.status == Waiting && e.attempts > 0 {
		t.retrying++
	}
	switch e.status {
	case Parked:
		t.parked += e.runLength()
		fallthrough
	case Waiting, Running, Blocked, Rerun:
		t.oldest = t.oldest.orOlder(Stamp{e.first(), e.time})
	}
}

func (t *totals) add(more *totals) {
	for status, n := range more.count {
		t.count[status] += n
	}
	t.parked, t.retrying = t.parked+more.parked, t.retrying+more.retrying
	t.bytes, t.dirty, t.oldest = t.bytes+more.bytes, t.dirty || more.dirty, t.oldest.orOlder(more.oldest)
	t.due, t.part, t.uncopied = min(t.due, more.due), min(t.part, more.part), min(t.uncopied, more.uncopied)
}

// page is a run of entries, and is never empty.
type page struct {
	entries []entry
	// sum is valid if summed is set.
	sum    totals
	summed bool
}

func (p *page) totals() *totals {
	if !p.summed {
		p.sum, p.summed = noTotals(), true
		for i := range p.entries {
			p.sum.addEntry(&p.entries[i])
		}
	}
	return &p.sum
}

// index holds entries in the order of their offsets. A search skips the pages whose totals rule them
// out, so one structure answers what is due, what is dead, and what holds the log. A pointer to an
// entry is valid until the next insert or remove.
type index struct {
	pages  []*page
	len    int64
	sum    totals
	summed bool
}

func (x *index) totals() *totals {
	if !x.summed {
		x.sum, x.summed = noTotals(), true
		for _, p := range x.pages {
			x.sum.add(p.totals())
		}
	}
	return &x.sum
}

// locate returns the place of the first entry at or after offset. Its page is len(x.pages) if there is none.
func (x *index) locate(offset int64) (pageAt, entryAt int) {
	reaches := func(i int) bool { return x.pages[i].entries[len(x.pages[i].entries)-1].offset >= offset }
	if len(x.pages) == 0 || !reaches(len(x.pages)-1) { // Most jobs fail in order, and lie past the end.
		return len(x.pages), 0
	}
	pageAt = sort.Search(len(x.pages), reaches)
	entries := x.pages[pageAt].entries
	return pageAt, sort.Search(len(entries), func(i int) bool { return entries[i].offset >= offset })
}

// find returns the entry for an offset, or nil. The caller may change it.
func (x *index) find(offset int64) *entry {
	p, i := x.locate(offset)
	if p == len(x.pages) || x.pages[p].entries[i].offset != offset {
		return nil
	}
	x.pages[p].summed, x.summed = false, false
	return &x.pages[p].entries[i]
}

// peek is find, for a caller that changes nothing.
func (x *index) peek(offset int64) *entry {
	p, i := x.locate(offset)
	if p == len(x.pages) || x.pages[p].entries[i].offset != offset {
		return nil
	}
	return &x.pages[p].entries[i]
}

// insert is find, but makes the entry if there is none.
func (x *index) insert(offset int64) *entry {
	if e := x.find(offset); e != nil {
		return e
	}
	at, i := x.locate(offset)
	if at == len(x.pages) {
		if at == 0 || len(x.pages[at-1].entries) == pageEntries {
			x.pages = append(x.pages, new(page))
		}
		at = len(x.pages) - 1
		i = len(x.pages[at].entries)
	}
	p := x.pages[at]
	if len(p.entries) == pageEntries {
		const half = pageEntries / 2
		x.pages = slices.Insert(x.pages, at+1, &page{entries: slices.Clone(p.entries[half:])})
		p.entries, p.summed = slices.Clone(p.entries[:half]), false
		return x.insert(offset)
	}
	p.entries = slices.Insert(p.entries, i, entry{offset: offset})
	p.summed, x.summed = false, false
	x.len++
	return &p.entries[i]
}

// remove deletes an entry that exists.
func (x *index) remove(offset int64) {
	at, i := x.locate(offset)
	p := x.pages[at]
	p.entries = slices.Delete(p.entries, i, i+1)
	p.summed, x.summed = false, false
	x.len--
	if len(p.entries) == 0 {
		x.pages = slices.Delete(x.pages, at, at+1)
	} else if len(p.entries) < cap(p.entries)/4 {
		p.entries = slices.Clone(p.entries)
	}
}

// after yields copies of the entries after an offset, from the pages that may matter. Meanwhile, entries
// may be changed through find, but none inserted or removed.
func (x *index) after(offset int64, mayMatter func(*totals) bool) iter.Seq[entry] {
	return func(yield func(entry) bool) {
		for at, i := x.locate(offset + 1); at < len(x.pages); at, i = at+1, 0 {
			if !mayMatter(x.pages[at].totals()) {
				continue
			}
			for _, e := range x.pages[at].entries[i:] {
				if !yield(e) {
					return
				}
			}
		}
	}
}

func allPages(*totals) bool { return true }

func hasDead(t *totals) bool { return t.count[Dead]+t.count[Unreported] > 0 }
