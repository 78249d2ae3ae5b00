package gateway

import (
	"bytes"
	"maps"
	"slices"
	"sync"

	"github.com/roq-go/roq/internal/transport/zmtp"
)

// tap is one socket's subscription to one queue.
type tap struct {
	conn *zmtp.Conn
	// The lock of all feeds guards these.
	feed     *feed
	prefixes map[string]bool
}

// share is what one tap gets of the batch at hand. Only the feed's goroutine uses it.
type share struct {
	tap      *tap
	runs     []span
	messages int64
	losing   bool // its last share was dropped
}

// span is a part of a batch.
type span struct{ start, end int }

// entry locates one message of a batch, and its key.
type entry struct{ whole, key span }

func (s *share) add(run span, messages int) {
	switch last := len(s.runs) - 1; {
	case last < 0 || s.runs[last].end < run.start:
		s.runs = append(s.runs, run)
	case s.runs[last].end == run.start:
		s.runs[last].end = run.end
	default:
		return // it has these already, by another of its prefixes
	}
	s.messages += int64(messages)
}

func (s *share) reset() { s.runs, s.messages = s.runs[:0], 0 }

// audience is the taps of one feed, by prefix. They come and go while messages are divided among them.
type audience struct {
	mu       sync.Mutex
	shares   map[*tap]*share
	byPrefix map[string][]*share
	lengths  []int       // of the prefixes, ascending
	ofLength map[int]int // how many prefixes have each
}

func newAudience() *audience {
	return &audience{shares: map[*tap]*share{}, byPrefix: map[string][]*share{}, ofLength: map[int]int{}}
}

// add takes a prefix that t does not have here.
func (a *audience) add(t *tap, prefix string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.shares[t] == nil {
		a.shares[t] = &share{tap: t}
	}
	if a.byPrefix[prefix] = append(a.byPrefix[prefix], a.shares[t]); len(a.byPrefix[prefix]) > 1 {
		return
	}
	a.ofLength[len(prefix)]++
	if i, found := slices.BinarySearch(a.lengths, len(prefix)); !found {
		a.lengths = slices.Insert(a.lengths, i, len(prefix))
	}
}

// remove takes a prefix that t has here.
func (a *audience) remove(t *tap, prefix string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	leaving := a.shares[t]
	if a.byPrefix[prefix] = slices.DeleteFunc(a.byPrefix[prefix], func(s *share) bool { return s == leaving }); len(a.byPrefix[prefix]) > 0 {
		return
	}
	delete(a.byPrefix, prefix)
	n := len(prefix)
	if a.ofLength[n]--; a.ofLength[n] == 0 {
		delete(a.ofLength, n)
		a.lengths = slices.DeleteFunc(a.lengths, func(length int) bool { return length == n })
	}
}

// forget follows the removal of t's last prefix.
func (a *audience) forget(t *tap) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.shares, t)
}

func (a *audience) taps() []*tap {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Collect(maps.Keys(a.shares))
}

func (a *audience) size() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.shares)
}

// divide appends to matched the shares that get some of the batch. Neighbours that no prefix tells
// apart cost one look-up for each length of prefix, however many taps do not want them.
func (a *audience) divide(matched []*share, batch []byte, entries []entry) []*share {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.lengths) == 0 {
		return matched
	}
	longest := a.lengths[len(a.lengths)-1]
	stem := func(e entry) []byte { return batch[e.key.start:min(e.key.end, e.key.start+longest)] }
	for len(entries) > 0 {
		key, count := stem(entries[0]), 1
		for count < len(entries) && bytes.Equal(stem(entries[count]), key) {
			count++
		}
		for _, n := range a.lengths {
			if n > len(key) {
				break
			}
			for _, s := range a.byPrefix[string(key[:n])] {
				if s.messages == 0 {
					matched = append(matched, s)
				}
				s.add(span{entries[0].whole.start, entries[count-1].whole.end}, count)
			}
		}
		entries = entries[count:]
	}
	return matched
}
