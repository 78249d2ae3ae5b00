package testkit

import (
	"context"
	"fmt"
	"time"

	"github.com/roq-go/roq/internal/clock"
)

// timeout bounds each wait of the harness. It is long, because only a failing test reaches it.
const timeout = 30 * time.Second

// Eventually waits until cond holds, and fails the test if that takes too long. The text what
// completes the sentence "waiting until".
func Eventually(t T, what string, cond func() bool) {
	t.Helper()
	deadline := time.Now().Add(timeout)
	for pause := time.Millisecond; !cond(); pause = min(2*pause, 25*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %v in vain until %s", timeout, what)
		}
		time.Sleep(pause)
	}
}

// Poll calls check, with interval between calls, until it returns nil. If limit passes or ctx ends
// first, Poll returns the last error of check.
func Poll(ctx context.Context, interval, limit time.Duration, what string, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for {
		err := check(ctx)
		if err == nil {
			return nil
		}
		if clock.Sleep(ctx, interval) != nil {
			return fmt.Errorf("waiting until %s: %w", what, err)
		}
	}
}
