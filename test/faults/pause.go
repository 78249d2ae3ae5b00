package faults

import (
	"context"
	"sync"
	"time"

	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/notify"
)

// pause lets a fault hold clients back. The zero value holds nobody.
type pause struct {
	mu      sync.Mutex
	held    bool
	changed notify.Cond
}

func (p *pause) set(held bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.held = held
	p.changed.Broadcast()
}

func (p *pause) hold() (release func()) {
	p.set(true)
	return func() { p.set(false) }
}

// wait sleeps for d, and then for as long as the pause is held. It returns false if ctx ends first.
func (p *pause) wait(ctx context.Context, d time.Duration) bool {
	if clock.Sleep(ctx, d) != nil {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.changed.Until(ctx, &p.mu, func() bool { return !p.held }) == nil && ctx.Err() == nil
}
