package zmtp

import (
	"context"
	"sync"
	"time"
)

// Pulse calls beat once in each interval, to show the peer that this side is alive. It returns nil when
// until is closed, and an error when beat fails or ctx ends.
func Pulse(ctx context.Context, until <-chan struct{}, interval time.Duration, beat func() error) error {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			if err := beat(); err != nil {
				return err
			}
		case <-until:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// StartPulse runs [Pulse] in the background, until the connection is closed or stop is called.
func (c *Conn) StartPulse(interval time.Duration, beat func() error) (stop func()) {
	stopped := make(chan struct{})
	var pulsing sync.WaitGroup
	pulsing.Go(func() { _ = Pulse(c.life, stopped, interval, beat) }) // The reader reports a broken connection.
	return func() {
		close(stopped)
		pulsing.Wait()
	}
}
