package exchange

import (
	"sync"

	"github.com/roq-go/roq/internal/zmtp"
)

// scratch is memory for bringing a chunk into the forwarded form. It is borrowed for one chunk at a
// time, so that an idle connection holds none.
type scratch struct{ bytes []byte }

var scratches = sync.Pool{New: func() any { return new(scratch) }}

func borrowScratch() *scratch { return scratches.Get().(*scratch) }

func (s *scratch) release() {
	if cap(s.bytes) <= 2*zmtp.ChunkSize {
		s.bytes = s.bytes[:0]
		scratches.Put(s)
	}
}
