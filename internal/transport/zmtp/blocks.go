package zmtp

import "sync"

const blockSize = 32 << 10

var blocks = sync.Pool{New: func() any { return new([blockSize]byte) }}

// blockList holds bytes on their way out. Each entry is the filled part of a block from the pool,
// or a longer part that is shared with others.
type blockList [][]byte

// add copies b to the end.
func (l blockList) add(b []byte) blockList {
	for len(b) > 0 {
		if len(l) == 0 || len(l[len(l)-1]) >= blockSize {
			l = append(l, blocks.Get().(*[blockSize]byte)[:0])
		}
		last := &l[len(l)-1]
		n := min(len(b), blockSize-len(*last))
		*last, b = append(*last, b[:n]...), b[n:]
	}
	return l
}

func (l blockList) size() (bytes int64) {
	for _, part := range l {
		bytes += int64(len(part))
	}
	return bytes
}

// recycle returns the blocks to the pool.
func (l blockList) recycle() {
	for _, block := range l {
		if len(block) <= blockSize {
			blocks.Put((*[blockSize]byte)(block[:blockSize]))
		}
	}
}
