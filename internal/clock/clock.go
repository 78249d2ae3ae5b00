// Package clock has the wall clock that a simulation can step, and waits that a context can end.
package clock

import (
	"context"
	"time"
)

// Wall is a machine's wall clock, which may step either way. It is for times that are stored or sent
// to another machine; intervals are measured with package time. A nil Wall is the system's.
type Wall func() time.Time

// Now reads the clock.
func (w Wall) Now() time.Time {
	if w == nil {
		return time.Now()
	}
	return w()
}

// Sleep waits for d, and returns ctx's cause if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Every calls do at once and then once in each period, until ctx ends.
func Every(ctx context.Context, period time.Duration, do func()) {
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	for ctx.Err() == nil {
		do()
		select {
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
}

var processStart = time.Now()

// UntilTick returns the time until phase past the process's next whole second. A thousand idle queues that
// tick at the same moment wake the process once, not a thousand times.
func UntilTick(phase time.Duration) time.Duration {
	intoSecond := time.Since(processStart) % time.Second // In a simulation this can be negative.
	return time.Second - (intoSecond+2*time.Second-phase)%time.Second
}
