package exchange

import (
	"slices"
	"sync"

	"github.com/roq-go/roq/internal/memory"
)

// scratch is memory for bringing a chunk into the forwarded form. It is borrowed for one chunk at a
// time, so that an idle connection holds none.
type scratch struct{ bytes []byte }

var scratches = sync.Pool{New: func() any { return new(scratch) }}

func borrowScratch() *scratch { return scratches.Get().(*scratch) }

func borrowScratchOf(size int) *scratch {
	s := borrowScratch()
	s.bytes = slices.Grow(s.bytes, size)[:size]
	return s
}

// release never reuses a large scratch, so that outboxes may share it.
func (s *scratch) release() {
	if cap(s.bytes) <= memory.Large {
		s.bytes = s.bytes[:0]
		scratches.Put(s)
	}
}
