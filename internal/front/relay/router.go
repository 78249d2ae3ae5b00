package relay

import (
	"maps"
	"slices"
	"sync"

	"github.com/roq-go/roq/internal/message"
)

// span is a range of the bytes of a [Batch].
type span struct{ start, end int }

// entry locates one message in a [Batch], and its key.
type entry struct{ whole, key span }

// selection is the part of a feed's current batch that one subscription gets. Only the feed's goroutine uses it.
type selection struct {
	subscription *Subscription
	runs         []span
	messages     int64
	// dropping is set if the selection of the last batch was dropped, so that a further drop is the same gap.
	dropping bool
}

func (s *selection) add(run span, messages int) {
	switch last := len(s.runs) - 1; {
	case last < 0 || s.runs[last].end < run.start:
		s.runs = append(s.runs, run)
	case s.runs[last].end == run.start:
		s.runs[last].end = run.end
	default:
		return // Another of its prefixes has selected these messages already.
	}
	s.messages += int64(messages)
}

// router has the subscriptions of one feed, which come and go while the feed routes messages to them.
type router struct {
	mu         sync.Mutex
	selections map[*Subscription]*selection
	filter     message.Filter[*selection]
}

// add takes a prefix that s does not have in this router yet.
func (r *router) add(s *Subscription, prefix string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.selections[s] == nil {
		r.selections[s] = &selection{subscription: s}
	}
	r.filter.Add(prefix, r.selections[s])
}

func (r *router) removePrefix(s *Subscription, prefix string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.filter.Remove(prefix, r.selections[s])
}

// remove takes s out with all its prefixes, and returns how many subscriptions are left.
func (r *router) remove(s *Subscription) (left int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for prefix := range s.prefixes {
		r.filter.Remove(prefix, r.selections[s])
	}
	delete(r.selections, s)
	return len(r.selections)
}

func (r *router) subscriptions() []*Subscription {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.selections))
}

// route fills the selections that get some of a batch, and appends them to matched. Neighbouring
// messages that no prefix tells apart cost one look-up together.
func (r *router) route(matched []*selection, batch []byte, entries []entry) []*selection {
	r.mu.Lock()
	defer r.mu.Unlock()
	key := func(e entry) []byte { return batch[e.key.start:e.key.end] }
	for len(entries) > 0 {
		match, count := r.filter.Find(key(entries[0])), 1
		for count < len(entries) && match.Covers(key(entries[count])) {
			count++
		}
		for s := range match.Node.Subscribers {
			if s.messages == 0 {
				matched = append(matched, s)
			}
			s.add(span{entries[0].whole.start, entries[count-1].whole.end}, count)
		}
		entries = entries[count:]
	}
	return matched
}
