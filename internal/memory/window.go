package memory

import (
	"context"
	"sync"

	"github.com/roq-go/roq/internal/notify"
)

// Window keeps a connection's reader from running far ahead of whoever uses what it has read. A nil
// Window never waits.
//
// A large buffer is not counted against the pool, because the connection's lease already covers it. Wait
// keeps the reader from reading on, and so from ending that lease, until the buffer is Done.
type Window struct {
	pool *Pool

	mu           sync.Mutex
	small, large int64
	closed       bool
	shrunk       notify.Cond
}

// Window returns an empty window, which must be closed.
func (p *Pool) Window() *Window {
	if p == nil {
		return nil
	}
	return &Window{pool: p}
}

// Add counts a buffer that the reader has passed on.
func (w *Window) Add(size int) { w.change(int64(size), 1) }

// Done takes off a buffer that Add has counted.
func (w *Window) Done(size int) { w.change(int64(size), -1) }

func (w *Window) change(size, sign int64) {
	if w == nil || size == 0 {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.closed:
	case size > Large:
		w.large += sign * size
	default:
		w.small += sign * size
		w.pool.Count(sign * size)
	}
	w.shrunk.Broadcast()
}

// Wait returns when the reader may go on.
func (w *Window) Wait(ctx context.Context) error {
	if w == nil {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.shrunk.Until(ctx, &w.mu, w.hasRoom)
}

// HasRoom reports whether Wait would return at once.
func (w *Window) HasRoom() bool {
	if w == nil {
		return true
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.hasRoom()
}

func (w *Window) hasRoom() bool {
	return w.large == 0 && (w.small == 0 || w.small <= Large && !w.pool.BudgetTight())
}

// Close takes off all that is counted, and ends the waits.
func (w *Window) Close() {
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.pool.Count(-w.small)
	w.small, w.large, w.closed = 0, 0, true
	w.shrunk.Broadcast()
}
