// Package backoff spaces out retries.
package backoff

import (
	"context"
	"math/rand/v2"
	"time"
)

// Backoff doubles its delay from Min to Max. Each wait is cut by a random part of up to half, so
// that clients which failed together do not come back together.
type Backoff struct {
	Min, Max time.Duration
	delay    time.Duration
}

// Reconnect returns the back-off for redialling a part of the cluster. Its longest wait is well inside
// an Exchange's warm-up, so subscribers are back before publishers are let in.
func Reconnect() Backoff { return Backoff{Min: 10 * time.Millisecond, Max: 500 * time.Millisecond} }

// Next returns the next delay.
func (b *Backoff) Next() time.Duration {
	b.delay = min(max(2*b.delay, b.Min), b.Max)
	return b.delay - rand.N(b.delay/2+1)
}

// Wait sleeps for the next delay, and reports false if ctx ended first.
func (b *Backoff) Wait(ctx context.Context) bool { return b.WaitOr(ctx, nil) }

// WaitOr is Wait for a caller that learns from changed when a retry may succeed. That ends the wait at
// once, and resets the delay.
func (b *Backoff) WaitOr(ctx context.Context, changed <-chan struct{}) bool {
	select {
	case <-time.After(b.Next()):
	case <-changed:
		b.Reset()
	case <-ctx.Done():
		return false
	}
	return true
}

// Reset starts again from the shortest delay. Call it after a success.
func (b *Backoff) Reset() { b.delay = 0 }
