package memory

import (
	"context"
	"sync"

	"github.com/roq-go/roq/internal/notify"
)

// ReadLimiter bounds the bytes that a connection's reader has passed on and that their consumer has not
// finished with, by making the reader wait. A nil ReadLimiter never waits.
//
// A large buffer is not counted against the pool, because the connection's lease already covers it. Wait
// keeps the reader from reading on, and so from ending that lease, until Done is called for the buffer.
type ReadLimiter struct {
	pool *Pool

	mu           sync.Mutex
	small, large int64
	closed       bool
	shrunk       notify.Cond
}

// ReadLimiter returns an empty limiter, which must be closed.
func (p *Pool) ReadLimiter() *ReadLimiter {
	if p == nil {
		return nil
	}
	return &ReadLimiter{pool: p}
}

// Add counts a buffer that the reader has passed on.
func (r *ReadLimiter) Add(size int) { r.change(int64(size), 1) }

// Done subtracts a buffer that Add has counted.
func (r *ReadLimiter) Done(size int) { r.change(int64(size), -1) }

func (r *ReadLimiter) change(size, sign int64) {
	if r == nil || size == 0 {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.closed:
	case size > Large:
		r.large += sign * size
	default:
		r.small += sign * size
		r.pool.Count(sign * size)
	}
	r.shrunk.Broadcast()
}

// Wait returns when the reader may go on.
func (r *ReadLimiter) Wait(ctx context.Context) error {
	if r == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.shrunk.Until(ctx, &r.mu, r.hasRoom)
}

// HasRoom reports whether Wait would return at once.
func (r *ReadLimiter) HasRoom() bool {
	if r == nil {
		return true
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.hasRoom()
}

func (r *ReadLimiter) hasRoom() bool {
	return r.large == 0 && (r.small == 0 || r.small <= Large && !r.pool.BudgetUnderPressure())
}

// Close subtracts all that is counted, and ends the waits.
func (r *ReadLimiter) Close() {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pool.Count(-r.small)
	r.small, r.large, r.closed = 0, 0, true
	r.shrunk.Broadcast()
}
