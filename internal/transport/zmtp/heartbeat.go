package zmtp

import (
	"sync"
	"sync/atomic"
	"time"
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
)

// heartbeats keeps a peer's PINGs from timing out while the connection's reader is behind.
type heartbeats struct {
	readAhead
	opened time.Time
	// timer runs from a read until the reader next finds the socket empty, and behind says so.
	timer  *time.Timer
	behind atomic.Bool
	// consumed counts what the reader has got since the timer was set.
	consumed atomic.Int64

	ticking    sync.Mutex // guards the rest
	stopped    bool
	nextSearch time.Duration
	// unseen is how much more must be read ahead to have all that was sent before the last search.
	unseen int
}

// AnswerPings keeps a stock socket's heartbeats answered until stop is called, whatever the reading
// goroutine waits for meanwhile. That goroutine calls both.
func (a *Accepted) AnswerPings() (stop func()) {
	c := a.Conn
	direct := c.out.direct
	if direct == nil {
		return func() {}
	}
	h := &heartbeats{opened: time.Now(), nextSearch: firstSearch}
	h.conn, h.memory, h.unsearched = c, c.profile.In.Lease(), c.Buffered()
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
	err := c.in.fill(need, &h.readAhead)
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
