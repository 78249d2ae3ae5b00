package zmtp

import (
	"bytes"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/message/framing"
)

const (
	aheadBlock = 64 << 10
	// maxAhead bounds what one connection holds ahead of its reader.
	maxAhead = 48 << 20
	// aheadWait is how long bytes may take to follow those that have been read ahead.
	aheadWait = 20 * time.Millisecond
)

// readAhead takes bytes off a socket while the connection's reader is busy, to find a PING among them.
// The reader gets them later, as if they had just arrived.
type readAhead struct {
	conn *Conn
	// pinged is set once the peer is known to send PINGs.
	pinged atomic.Bool

	mu     sync.Mutex // is held by whoever reads the socket
	closed bool
	blocks [][]byte
	held   int
	memory memory.Lease
	// unsearched is what the reader got last, and tail is the end of what was searched after that.
	unsearched, tail []byte
}

// moveInto moves the oldest bytes into dst.
func (a *readAhead) moveInto(dst []byte) (n int) {
	for len(a.blocks) > 0 && n < len(dst) {
		copied := copy(dst[n:], a.blocks[0])
		n += copied
		a.blocks[0] = a.blocks[0][copied:]
		if len(a.blocks[0]) == 0 {
			a.blocks[0], a.blocks = nil, a.blocks[1:]
		}
	}
	a.held -= n
	a.memory.Set(len(a.blocks) * aheadBlock)
	return n
}

// read adds some bytes, and returns their number. That is 0 if the reader is at the socket itself,
// if limit bytes are held, if no memory can be spared, or if nothing comes.
func (a *readAhead) read(limit int) int {
	if !a.mu.TryLock() {
		return 0
	}
	defer a.mu.Unlock()
	if a.unsearched != nil {
		a.search(a.unsearched)
		a.unsearched = nil
	}
	if a.closed || a.held >= min(limit, maxAhead) || !a.memory.TrySpare((len(a.blocks)+1)*aheadBlock) {
		return 0
	}
	if n := len(a.blocks); n == 0 || len(a.blocks[n-1]) == cap(a.blocks[n-1]) {
		a.blocks = append(a.blocks, make([]byte, 0, aheadBlock))
	}
	last := &a.blocks[len(a.blocks)-1]
	room := (*last)[len(*last):cap(*last)]
	n := a.readSocket(room)
	a.search(room[:n])
	*last = (*last)[:len(*last)+n]
	a.held += n
	return n
}

// readSocket leaves any error to the reader, whose own read will meet it.
func (a *readAhead) readSocket(dst []byte) int {
	direct, s := a.conn.out.direct, a.conn.in.secured
	if s == nil {
		if !direct.awaitBytes(aheadWait) {
			return 0
		}
		n, _ := a.conn.socket.Read(dst)
		return n
	}
	for s.readErr == nil {
		if n := s.open(dst); n > 0 {
			return n
		}
		_, frame := a.conn.partialFrame()
		if !a.memory.TrySpare(len(a.blocks)*aheadBlock+2*frame) || !direct.awaitBytes(aheadWait) || s.in.readMore() != nil {
			break
		}
	}
	return 0
}

// search looks for the start of a PING's frame, without following the frames. A payload that holds
// these bytes only causes some needless PONGs.
func (a *readAhead) search(b []byte) {
	const pattern = framing.ShortHeader + len(pingName)
	if a.pinged.Load() {
		return
	}
	a.tail = append(a.tail, b[:min(len(b), pattern)]...)
	if hasPing(a.tail) || hasPing(b) {
		a.pinged.Store(true)
	}
	if len(b) > pattern {
		a.tail = append(a.tail[:0], b[len(b)-pattern:]...)
	}
	a.tail = append(a.tail[:0], a.tail[max(len(a.tail)-pattern, 0):]...)
}

func hasPing(b []byte) bool {
	for len(b) > framing.ShortHeader {
		at := bytes.Index(b[framing.ShortHeader:], []byte(pingName))
		if at < 0 {
			return false
		}
		if b[at] == framing.FlagCommand && b[at+1] <= framing.MaxInnerCommand {
			return true
		}
		b = b[at+1:]
	}
	return false
}
