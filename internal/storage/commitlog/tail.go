package commitlog

import (
	"cmp"
	"container/list"
	"sync"
)

const (
	maxTailBytes     = 8 << 20
	maxAllTailsBytes = 64 << 20
	// cachedEntryBytes is an Entry's own size, doubled for the slack of a growing slice.
	cachedEntryBytes = 144
)

// allTails is global because its bound is: a host's memory must not grow with
// its number of logs. It affects only speed, never what a read returns.
var allTails struct {
	sync.Mutex           // also guards every tail
	byAge      list.List // of the tails that hold entries, the longest idle first
	bytes      int
}

// tail keeps a log's newest entries in memory, for readers that are keeping up.
type tail struct {
	entries []Entry
	bytes   int
	limit   int
	place   *list.Element // in allTails.byAge
}

// add takes the entries that follow the tail's, at the expense of the longest idle logs.
func (t *tail) add(entries []Entry) {
	allTails.Lock()
	defer allTails.Unlock()
	if t.place == nil {
		t.place = allTails.byAge.PushBack(t)
	}
	allTails.byAge.MoveToBack(t.place)
	t.entries = append(t.entries, entries...)
	for _, e := range entries {
		t.account(cachedEntryBytes + len(e.Data))
	}
	for t.bytes > cmp.Or(t.limit, maxTailBytes) {
		t.dropOldest()
	}
	for allTails.bytes > maxAllTailsBytes {
		allTails.byAge.Front().Value.(*tail).dropOldest()
	}
}

// keep drops the entries up to index base, or all if any lies after index last.
func (t *tail) keep(base, last uint64) {
	allTails.Lock()
	defer allTails.Unlock()
	for len(t.entries) > 0 && (t.entries[0].Index <= base || t.entries[len(t.entries)-1].Index > last) {
		t.dropOldest()
	}
}

// fill completes b, if the tail reaches back to its start.
func (t *tail) fill(b *batch) {
	allTails.Lock()
	defer allTails.Unlock()
	if len(t.entries) == 0 || b.next < t.entries[0].Index {
		return
	}
	for i := b.next - t.entries[0].Index; i < uint64(len(t.entries)) && !b.done(); i++ {
		b.offer(t.entries[i])
	}
}

func (t *tail) dropOldest() {
	t.account(-cachedEntryBytes - len(t.entries[0].Data))
	t.entries[0] = Entry{} // lets go of its Data
	t.entries = t.entries[1:]
	if len(t.entries) == 0 {
		allTails.byAge.Remove(t.place)
		t.entries, t.place = nil, nil
	}
}

func (t *tail) account(bytes int) {
	t.bytes += bytes
	allTails.bytes += bytes
}
