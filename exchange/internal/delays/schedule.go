// Package delays keeps track of a durable Exchange's delayed messages. They lie in records of the log, each
// with an [Update]. The replicas agree on a [Summary], and only the leader has a [Schedule] of them all.
// The package does no I/O and reads no clock: all times are microseconds that the caller passes in.
package delays

import (
	"cmp"
	"container/heap"
	"slices"
)

// Location names a delayed message: by the index of its entry in the log, and its first byte in that entry's batch.
type Location struct {
	Entry int64
	At    int64
}

// Message is what the leader remembers of a delayed message. It has no pointer, and takes 40 bytes.
type Message struct {
	// Due is when it is to be stored. Of the messages with the same, that with the lowest Number is first.
	Due, Number int64
	entry       int64
	at, size    uint32
	// point is that of its key, in a keyed queue. held keeps it from becoming due.
	point uint32
	held  bool
}

// Point returns the point of the message's key, or 0 unless the queue is keyed.
func (m Message) Point() int64 { return int64(m.point) }

// Location returns where the message is.
func (m Message) Location() Location { return Location{m.entry, int64(m.at)} }

// Size returns the length of the encoded message.
func (m Message) Size() int { return int(m.size) }

// CompareLocations orders messages as they lie in the log.
func CompareLocations(a, b Message) int {
	return cmp.Or(cmp.Compare(a.entry, b.entry), cmp.Compare(a.at, b.at))
}

func (m *Message) isBefore(other *Message) bool {
	if m.held != other.held {
		return other.held
	}
	return m.Due < other.Due || m.Due == other.Due && m.Number < other.Number
}

// pageMessages bounds what one removal moves and looks at.
const pageMessages = 128

// page is a run of messages in the log's order, and is never empty.
type page struct {
	messages []Message
	// next is the index of the message that is due first, and heapIndex the page's own in the schedule's heap.
	next, heapIndex int
}

func (p *page) findNext() {
	p.next = 0
	for i := range p.messages {
		if p.messages[i].isBefore(&p.messages[p.next]) {
			p.next = i
		}
	}
}

// Schedule holds the delayed messages in the log's order, in pages, and those pages in a heap. So it finds the
// message that is due first, the one that holds up retention, and one by its location. The zero value is empty.
type Schedule struct {
	pages        []*page
	byDue        pageHeap
	count, bytes int64
	// mayRelease is nil until Restrict is called.
	mayRelease func(point int64) bool
}

// Restrict holds back all messages but those whose points pass a test, until it is called again.
func (s *Schedule) Restrict(mayRelease func(point int64) bool) {
	s.mayRelease = mayRelease
	for _, p := range s.pages {
		for i := range p.messages {
			p.messages[i].held = !mayRelease(p.messages[i].Point())
		}
		p.findNext()
	}
	heap.Init(&s.byDue)
}

// Select returns up to limit of the messages after a location whose points pass a test, in the log's order.
func (s *Schedule) Select(after Location, limit int, wanted func(point int64) bool) (selected []Message) {
	last := Message{entry: after.Entry, at: uint32(after.At)}
	for _, p := range s.pages[s.pageOf(last):] {
		for _, m := range p.messages {
			if len(selected) == limit {
				return selected
			}
			if CompareLocations(m, last) > 0 && wanted(m.Point()) {
				selected = append(selected, m)
			}
		}
	}
	return selected
}

// Apply takes the update in the log's entry of an index. Entries must come in order.
func (s *Schedule) Apply(u Update, entry int64) {
	for _, at := range u.Removed {
		s.removeAt(at)
	}
	at := uint32(0)
	for _, m := range u.Added {
		m.entry, m.at, m.held = entry, at, s.mayRelease != nil && !s.mayRelease(m.Point())
		s.add(m)
		at += m.size
	}
}

func (s *Schedule) add(m Message) {
	s.count, s.bytes = s.count+1, s.bytes+int64(m.size)
	if n := len(s.pages); n == 0 || len(s.pages[n-1].messages) == pageMessages {
		s.pages = append(s.pages, &page{messages: []Message{m}})
		heap.Push(&s.byDue, s.pages[n])
		return
	}
	p := s.pages[len(s.pages)-1]
	p.messages = append(p.messages, m)
	if m.isBefore(&p.messages[p.next]) {
		p.next = len(p.messages) - 1
		heap.Fix(&s.byDue, p.heapIndex)
	}
}

// pageOf returns the index of the page that has m's location, if any does.
func (s *Schedule) pageOf(m Message) int {
	i, _ := slices.BinarySearchFunc(s.pages, m, func(p *page, m Message) int { return CompareLocations(p.messages[len(p.messages)-1], m) })
	return i
}

// removeAt ignores an unknown location. The leader has taken that message out before it proposed the update.
func (s *Schedule) removeAt(at Location) {
	wanted := Message{entry: at.Entry, at: uint32(at.At)}
	if i := s.pageOf(wanted); i < len(s.pages) {
		if j, found := slices.BinarySearchFunc(s.pages[i].messages, wanted, CompareLocations); found {
			s.remove(s.pages[i], j)
		}
	}
}

func (s *Schedule) remove(p *page, i int) {
	s.count, s.bytes = s.count-1, s.bytes-int64(p.messages[i].size)
	if len(p.messages) == 1 {
		at := s.pageOf(p.messages[0])
		s.pages = slices.Delete(s.pages, at, at+1)
		heap.Remove(&s.byDue, p.heapIndex)
		return
	}
	p.messages = slices.Delete(p.messages, i, i+1)
	if len(p.messages) < cap(p.messages)/4 {
		p.messages = slices.Clone(p.messages)
	}
	p.findNext()
	heap.Fix(&s.byDue, p.heapIndex)
}

// NextDue returns the time at which the first message is due, and false if there is none.
func (s *Schedule) NextDue() (int64, bool) {
	if s.count == 0 {
		return 0, false
	}
	first := s.byDue[0].messages[s.byDue[0].next]
	return first.Due, !first.held
}

// FirstEntry returns the index of the oldest entry that has a message, or 0 if there is none.
func (s *Schedule) FirstEntry() int64 {
	if s.count == 0 {
		return 0
	}
	return s.pages[0].messages[0].entry
}

// TakeDue removes and returns the first messages that are due by now: as many as fit in limit bytes, or a larger one.
func (s *Schedule) TakeDue(now int64, limit int) []Message {
	return s.take(limit, func() (*page, int, bool) {
		p := s.byDue[0]
		return p, p.next, p.messages[p.next].Due <= now && !p.messages[p.next].held
	})
}

// TakeOldest is like TakeDue, for the messages in the entries before an index.
func (s *Schedule) TakeOldest(before int64, limit int) []Message {
	return s.take(limit, func() (*page, int, bool) { return s.pages[0], 0, s.FirstEntry() < before })
}

func (s *Schedule) take(limit int, next func() (p *page, i int, wanted bool)) (taken []Message) {
	for s.count > 0 {
		p, i, wanted := next()
		limit -= p.messages[i].Size()
		if !wanted || limit < 0 && len(taken) > 0 {
			break
		}
		taken = append(taken, p.messages[i])
		s.remove(p, i)
	}
	return taken
}

// Correction returns the update that makes a summary agree with s. They differ only if a salvage has lost records.
func (s *Schedule) Correction(summary Summary) Update {
	return Update{Change: Change{Count: s.count - summary.Count, Bytes: s.bytes - summary.Bytes}}
}

// pageHeap has the page whose next message is due first at its top.
type pageHeap []*page

func (h pageHeap) Len() int { return len(h) }

func (h pageHeap) Less(i, j int) bool {
	return h[i].messages[h[i].next].isBefore(&h[j].messages[h[j].next])
}

func (h pageHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].heapIndex, h[j].heapIndex = i, j
}

func (h *pageHeap) Push(p any) {
	p.(*page).heapIndex = len(*h)
	*h = append(*h, p.(*page))
}

func (h *pageHeap) Pop() any {
	last := len(*h) - 1
	*h = slices.Delete(*h, last, last+1)
	return nil
}
