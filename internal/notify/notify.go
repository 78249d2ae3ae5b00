// Package notify lets one goroutine tell others that something has changed.
package notify

import (
	"context"
	"sync"
)

// Signal wakes one goroutine, which receives from it. Notifications that it has not received yet count as one.
type Signal chan struct{}

// NewSignal returns a signal with no notification pending.
func NewSignal() Signal { return make(Signal, 1) }

// Notify wakes the receiver, and never blocks.
func (s Signal) Notify() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Wait waits for a notification, and reports false if ctx ends first.
func (s Signal) Wait(ctx context.Context) bool {
	select {
	case <-s:
		return true
	case <-ctx.Done():
		return false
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
