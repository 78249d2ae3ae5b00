// Package wake has the small ways in which goroutines here wake one another.
package wake

import (
	"context"
	"sync"
	"time"
)

// Bell wakes one goroutine. Rings that it has not heard yet count as one.
type Bell chan struct{}

// NewBell returns a bell that has not rung.
func NewBell() Bell { return make(Bell, 1) }

// Ring never blocks.
func (b Bell) Ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}

// Cond is like sync.Cond, but a wait can be cancelled. The lock of the state that it stands for
// guards it too. The zero value is ready for use.
type Cond struct{ next chan struct{} }

// Broadcast wakes all that wait.
func (c *Cond) Broadcast() {
	if c.next != nil {
		close(c.next)
		c.next = nil
	}
}

// Next returns a channel that the next Broadcast closes.
func (c *Cond) Next() <-chan struct{} {
	if c.next == nil {
		c.next = make(chan struct{})
	}
	return c.next
}

// Until waits for done to return true, or for ctx to end. The caller holds mu, which is released
// only while waiting.
func (c *Cond) Until(ctx context.Context, mu sync.Locker, done func() bool) error {
	for !done() {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		next := c.Next()
		mu.Unlock()
		select {
		case <-next:
		case <-ctx.Done():
		}
		mu.Lock()
	}
	return nil
}

var processStart = time.Now()

// OnBeat returns the time until the process's next whole second, plus phase. A thousand idle queues
// that tick on the same beat wake the process once, not a thousand times.
func OnBeat(phase time.Duration) time.Duration {
	return time.Second - (time.Since(processStart)+time.Second-phase)%time.Second
}
