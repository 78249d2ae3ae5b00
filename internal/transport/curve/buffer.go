package curve

import (
	"math/bits"
	"sync"
)

const smallestBuffer = 4 << 10

// freeBuffers holds the memory that no buffer is using, by the power of two of its size.
var freeBuffers [bits.UintSize]sync.Pool

// buffer is a queue of bytes that holds memory only while it holds bytes.
type buffer struct {
	memory     *[]byte
	start, end int
}

func (b *buffer) len() int { return b.end - b.start }

func (b *buffer) bytes() []byte {
	if b.memory == nil {
		return nil
	}
	return (*b.memory)[b.start:b.end]
}

// room returns at least n free bytes after the contents. What is put there counts once it is added.
func (b *buffer) room(n int) []byte {
	if b.memory != nil && len(*b.memory)-b.end >= n {
		return (*b.memory)[b.end:]
	}
	memory := b.memory
	if memory == nil || len(*memory) < b.len()+n {
		memory = allocate(b.len() + n)
	}
	length := copy(*memory, b.bytes())
	if memory != b.memory {
		b.release()
	}
	*b = buffer{memory: memory, end: length}
	return (*memory)[length:]
}

func (b *buffer) add(n int) { b.end += n }

func (b *buffer) append(p []byte) {
	if len(p) > 0 {
		b.add(copy(b.room(len(p)), p))
	}
}

func (b *buffer) consume(n int) {
	b.start += n
	if b.start == b.end {
		b.release()
	}
}

func (b *buffer) release() {
	if b.memory != nil {
		freeBuffers[sizeClass(len(*b.memory))].Put(b.memory)
	}
	*b = buffer{}
}

func sizeClass(size int) int { return bits.Len(uint(max(size, smallestBuffer) - 1)) }

func allocate(size int) *[]byte {
	class := sizeClass(size)
	if memory, ok := freeBuffers[class].Get().(*[]byte); ok {
		return memory
	}
	return new(make([]byte, 1<<class))
}
