package web

import (
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/roq-go/roq/internal/memory"
)

// stallTime is how long a reader may take nothing of a large message, while others need its memory. The kernel wakes a
// writer only when much of its buffer is free, which takes nearly that long at the slowest rate of [transferTime].
const stallTime = 3 * time.Second

// stallGuard writes to a request's peer, and cuts off one that stalls with memory that others need.
type stallGuard struct {
	out      io.Writer
	response *http.ResponseController
	budget   *memory.Budget
	onEvict  func()
	// holdsLarge is set while a large message is being written.
	holdsLarge bool

	// mu keeps check from using the response once a write has returned.
	mu      sync.Mutex
	writing bool
	since   time.Time // when the peer last took a piece
	timer   *time.Timer
}

func (g *stallGuard) Write(b []byte) (written int, _ error) {
	if !g.holdsLarge {
		return g.out.Write(b)
	}
	defer g.unwatch()
	for piece := range slices.Chunk(b, pieceBytes) {
		g.watch()
		n, err := g.out.Write(piece)
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

// watch starts the peer's time anew.
func (g *stallGuard) watch() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.writing, g.since = true, time.Now()
	if g.timer == nil {
		g.timer = time.AfterFunc(memory.BriefStall, g.check)
	}
	g.timer.Reset(memory.BriefStall)
}

func (g *stallGuard) unwatch() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.writing {
		g.writing = false
		g.timer.Stop()
	}
}

func (g *stallGuard) check() {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch waiting := g.waiting(); {
	case !g.writing:
	case waiting > 0 && time.Since(g.since) >= memory.StallLimit(stallTime, waiting):
		_ = g.response.SetWriteDeadline(time.Now()) // If this fails, the reply's own deadline ends the write.
		g.onEvict()
	default:
		g.timer.Reset(memory.BriefStall)
	}
}

// waiting counts the leases that wait for either pool that can hold a reply's message.
func (g *stallGuard) waiting() int {
	_, forReplies := g.budget.Pool(memory.GatewayOut).Needed()
	_, forSubscribers := g.budget.Pool(memory.GatewaySubscribe).Needed()
	return max(forReplies, forSubscribers) // The two counts overlap.
}
