package exchange

import (
	"slices"
	"sync"

	"github.com/roq-go/roq/internal/memory"
)

// pooledBuffer is memory for one chunk or batch at a time, so that an idle connection holds none.
type pooledBuffer struct{ bytes []byte }

var buffers = sync.Pool{New: func() any { return new(pooledBuffer) }}

// getBuffer returns a buffer of the given length.
func getBuffer(size int) *pooledBuffer {
	b := buffers.Get().(*pooledBuffer)
	b.bytes = slices.Grow(b.bytes[:0], size)[:size]
	return b
}

// release returns b to the pool. A large buffer is never reused, so outboxes may keep sharing it.
func (b *pooledBuffer) release() {
	if cap(b.bytes) <= memory.Large {
		buffers.Put(b)
	}
}
