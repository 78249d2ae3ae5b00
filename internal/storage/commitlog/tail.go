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

// allTails bounds the tails of all logs together, so that a host's memory does not grow with its number of logs.
// It affects only speed, never what a read returns.
var allTails struct {
	sync.Mutex           // also guards every tail
	byAge      list.List // of the tails that hold entries, the longest idle first
	bytes      int
}

// tail caches a log's newest entries in memory, for readers that are keeping up.
type tail struct {
	entries []Entry
	bytes   int
	limit   int
	element *list.Element // the tail's place in allTails.byAge
}

// add caches the entries that follow those in the tail. To stay within the shared bound, it evicts entries of the
// logs that have been idle longest.
func (t *tail) add(entries []Entry) {
	allTails.Lock()
	defer allTails.Unlock()
	if t.element == nil {
		t.element = allTails.byAge.PushBack(t)
	}
	allTails.byAge.MoveToBack(t.element)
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

// dropOutside drops the entries up to index base, or all if any lies after index last.
func (t *tail) dropOutside(base, last uint64) {
	allTails.Lock()
	defer allTails.Unlock()
	for len(t.entries) > 0 && (t.entries[0].Index <= base || t.entries[len(t.entries)-1].Index > last) {
		t.dropOldest()
	}
}

// fill adds cached entries to b, if the tail reaches back to b's next entry.
func (t *tail) fill(b *readBatch) {
	allTails.Lock()
	defer allTails.Unlock()
	if len(t.entries) == 0 || b.next < t.entries[0].Index {
		return
	}
	for i := b.next - t.entries[0].Index; i < uint64(len(t.entries)) && !b.done(); i++ {
		b.add(t.entries[i])
	}
}

func (t *tail) dropOldest() {
	t.account(-cachedEntryBytes - len(t.entries[0].Data))
	t.entries[0] = Entry{} // This lets the garbage collector free its Data.
	t.entries = t.entries[1:]
	if len(t.entries) == 0 {
		allTails.byAge.Remove(t.element)
		t.entries, t.element = nil, nil
	}
}

func (t *tail) account(bytes int) {
	t.bytes += bytes
	allTails.bytes += bytes
}
