package exchange

import (
	"slices"
	"sync"

	"github.com/roq-go/roq/internal/zmtp"
)

// scratch is memory for bringing a chunk into the forwarded form. It is borrowed for one chunk at a
// time, so that an idle connection holds none.
type scratch struct {
	bytes []byte
	large bool
}

const maxPooledScratch = 2 * zmtp.ChunkSize

var (
	scratches      = sync.Pool{New: func() any { return new(scratch) }}
	largeScratches = make(chan struct{}, 4)
)

func borrowScratch() *scratch { return scratches.Get().(*scratch) }

// borrowScratchOf returns size bytes. A small frame can decode to a large message, so the process
// lends only a few large ones at a time, and their holders must not wait for a peer.
func borrowScratchOf(size int) *scratch {
	s := borrowScratch()
	if s.large = size > maxPooledScratch; s.large {
		largeScratches <- struct{}{}
	}
	s.bytes = slices.Grow(s.bytes, size)[:size]
	return s
}

func (s *scratch) release() {
	if s.large {
		<-largeScratches
	} else if cap(s.bytes) <= maxPooledScratch {
		s.bytes = s.bytes[:0]
		scratches.Put(s)
	}
}
