package zmtp

import (
	"bytes"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/message/framing"
)

// A socket with heartbeats hangs up unless something arrives soon after its PING, and that PING may
// lie behind megabytes that the reader is not ready for. So while the reader is behind, such a peer
// gets PONGs unasked. No other peer may get them: if its program has closed the socket, one byte from
// here makes its kernel discard all that it has not sent yet. To tell the two apart, a connection
// that is behind reads ahead.
const (
	// pingName and pongName are how the two commands start.
	pingName, pongName = "\x04PING", "\x04PONG"

	pongInterval = 100 * time.Millisecond
	// senderBuffer is the most that a peer's kernel holds unsent, on Linux's default settings.
	senderBuffer = 4<<20 + 256<<10

	// A first PING comes one interval after the handshake, and by default waits as long for its answer.
	// So all that the peer has sent is searched at ages that less than double.
	firstSearch, lastSearch = 650 * time.Millisecond, 20 * time.Second
	searchGrowth            = 1.8

	aheadBlock = 64 << 10
	// maxAhead bounds what one connection holds ahead of its reader. Each search empties both kernels' buffers, which the
	// peer fills again before its PING, and Linux lets the receiving one grow to 32 MiB.
	maxAhead = 256 << 20
	// aheadWait is how long bytes may take to follow those that have been read ahead.
	aheadWait = 20 * time.Millisecond
)

// heartbeats keeps a peer's PINGs from timing out while the connection's reader is behind.
type heartbeats struct {
	conn *Conn
	// pinged is set once the peer is known to send PINGs.
	pinged atomic.Bool
	opened time.Time
	// timer runs from a read until the reader next finds the socket empty, and behind says so.
	timer  *time.Timer
	behind atomic.Bool
	// consumed counts what the reader has got since the timer was set.
	consumed atomic.Int64

	mu     sync.Mutex // is held by whoever reads the socket, and guards this block
	closed bool
	// blocks are the held bytes that were read ahead. The reader gets them later, as if they had just arrived.
	blocks [][]byte
	held   int
	memory memory.Lease
	// unsearched is what the reader got last, and tail is the end of what was searched after that.
	unsearched, tail []byte

	ticking    sync.Mutex // guards the rest
	stopped    bool
	nextSearch time.Duration
	// unseen is how much more must be read ahead to have all that was sent before the last search.
	unseen int
}

// AnswerPings keeps a ZeroMQ socket's heartbeats answered until stop is called, whatever the reading
// goroutine waits for meanwhile. That goroutine calls both.
func (a *Accepted) AnswerPings() (stop func()) {
	c := a.Conn
	direct := c.out.direct
	if direct == nil {
		return func() {}
	}
	h := &heartbeats{conn: c, opened: time.Now(), nextSearch: firstSearch, memory: c.profile.In.Lease(), unsearched: c.Buffered()}
	h.ticking.Lock()
	defer h.ticking.Unlock()
	h.behind.Store(true)
	h.timer = time.AfterFunc(pongInterval, h.tick)
	c.heartbeats, direct.empty = h, h.caughtUp
	return h.stop
}

func (h *heartbeats) stop() {
	h.ticking.Lock()
	defer h.ticking.Unlock()
	h.stopped = true
	h.timer.Stop()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.blocks, h.held, h.unsearched, h.closed = nil, 0, nil, true
	h.memory.Close()
}

// fill is [Conn.Fill] for a connection that may have read ahead.
func (h *heartbeats) fill(need int) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	c := h.conn
	had := len(c.Buffered())
	err := c.in.fill(need, h)
	h.unsearched = nil
	if h.held == 0 {
		h.unsearched, h.tail = c.Buffered(), h.tail[:0]
	}
	h.consumed.Add(int64(len(c.Buffered()) - had))
	if !h.behind.Swap(true) {
		h.timer.Reset(pongInterval)
	}
	return err
}

// caughtUp is called when the reader finds the socket empty.
func (h *heartbeats) caughtUp() {
	if h.behind.Swap(false) {
		h.timer.Stop()
		h.consumed.Store(0)
	}
}

// tick runs once in each pongInterval while the reader is behind.
func (h *heartbeats) tick() {
	h.ticking.Lock()
	defer h.ticking.Unlock()
	if h.stopped || !h.behind.Load() || h.conn.life.Err() != nil {
		return
	}
	defer h.timer.Reset(pongInterval)
	if h.consumed.Swap(0) >= senderBuffer {
		return // At this pace the reader comes to each PING in time.
	}
	h.searchAhead()
	if h.pinged.Load() {
		h.conn.pong(nil)
	}
}

// searchAhead reads ahead to find a PING. Once it has found one, it stops after half a pongInterval.
func (h *heartbeats) searchAhead() {
	age := time.Since(h.opened)
	if age >= h.nextSearch && h.nextSearch < lastSearch {
		h.unseen = h.conn.out.direct.unread() + senderBuffer
		h.nextSearch = time.Duration(float64(age) * searchGrowth)
	}
	for !h.pinged.Load() || time.Since(h.opened)-age < pongInterval/2 {
		limit := senderBuffer
		if h.unseen > 0 && !h.pinged.Load() {
			limit = maxAhead
		}
		n := h.read(limit)
		if n == 0 {
			return
		}
		h.unseen -= n
	}
}

// pong sends a PONG, unless other traffic is waiting, which the peer counts as an answer too.
func (c *Conn) pong(context []byte) {
	if c.Pending() == 0 {
		// Even if that fails, as after EndWrites, the messages behind the PING are still to be read.
		_ = c.Write(appendCommand(nil, "PONG", context))
	}
}

// moveInto moves the oldest bytes into dst.
func (h *heartbeats) moveInto(dst []byte) (n int) {
	for len(h.blocks) > 0 && n < len(dst) {
		copied := copy(dst[n:], h.blocks[0])
		n += copied
		h.blocks[0] = h.blocks[0][copied:]
		if len(h.blocks[0]) == 0 {
			h.blocks[0], h.blocks = nil, h.blocks[1:]
		}
	}
	h.held -= n
	h.memory.Set(len(h.blocks) * aheadBlock)
	return n
}

// read adds some bytes, and returns their number. That is 0 if the reader is at the socket itself,
// if limit bytes are held, if no memory can be spared, or if nothing comes.
func (h *heartbeats) read(limit int) int {
	if !h.mu.TryLock() {
		return 0
	}
	defer h.mu.Unlock()
	if h.unsearched != nil {
		h.search(h.unsearched)
		h.unsearched = nil
	}
	if h.closed || h.held >= min(limit, maxAhead) || !h.memory.TryOptional((len(h.blocks)+1)*aheadBlock) {
		return 0
	}
	if n := len(h.blocks); n == 0 || len(h.blocks[n-1]) == cap(h.blocks[n-1]) {
		h.blocks = append(h.blocks, make([]byte, 0, aheadBlock))
	}
	last := &h.blocks[len(h.blocks)-1]
	room := (*last)[len(*last):cap(*last)]
	n := h.readSocket(room)
	h.search(room[:n])
	*last = (*last)[:len(*last)+n]
	h.held += n
	return n
}

// readSocket leaves any error to the reader, whose own read will meet it.
func (h *heartbeats) readSocket(dst []byte) int {
	direct, s := h.conn.out.direct, h.conn.in.secured
	if s == nil {
		if !direct.awaitBytes(aheadWait) {
			return 0
		}
		n, _ := h.conn.socket.Read(dst)
		return n
	}
	for s.readErr == nil {
		if n := s.decrypt(dst); n > 0 {
			return n
		}
		_, frame := h.conn.partialFrame()
		if !h.memory.TryOptional(len(h.blocks)*aheadBlock+2*frame) || !direct.awaitBytes(aheadWait) || s.in.readMore() != nil {
			break
		}
	}
	return 0
}

// search looks for the start of a PING's frame, without following the frames. A payload that holds
// these bytes only causes some needless PONGs.
func (h *heartbeats) search(b []byte) {
	const pattern = framing.ShortHeader + len(pingName)
	if h.pinged.Load() {
		return
	}
	h.tail = append(h.tail, b[:min(len(b), pattern)]...)
	if hasPing(h.tail) || hasPing(b) {
		h.pinged.Store(true)
	}
	if len(b) > pattern {
		h.tail = append(h.tail[:0], b[len(b)-pattern:]...)
	}
	h.tail = append(h.tail[:0], h.tail[max(len(h.tail)-pattern, 0):]...)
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
