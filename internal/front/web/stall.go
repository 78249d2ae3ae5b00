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
	g.writing = true
	if g.timer == nil {
		g.timer = time.AfterFunc(stallTime, g.check)
	}
	g.timer.Reset(stallTime)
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
	switch {
	case !g.writing:
	case g.isMemoryNeeded():
		_ = g.response.SetWriteDeadline(time.Now()) // If this fails, the reply's own deadline ends the write.
		g.onEvict()
	default:
		g.timer.Reset(stallTime)
	}
}

// isMemoryNeeded looks at both pools that can hold a reply's message.
func (g *stallGuard) isMemoryNeeded() bool {
	_, forReplies := g.budget.Pool(memory.GatewayOut).Needed()
	_, forSubscribers := g.budget.Pool(memory.GatewaySubscribe).Needed()
	return forReplies+forSubscribers > 0
}
