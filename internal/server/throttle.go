package server

import (
	"context"
	"errors"

	"golang.org/x/sync/semaphore"

	"github.com/roq-go/roq/internal/transport/zmtp"
)

// maxSlotWait leaves a handshake that gets a slot the time to finish. Without it, an overloaded
// process would compute only for peers that are about to give up.
const maxSlotWait = zmtp.HandshakeTimeout / 2

var errTooManyHandshakes = errors.New("too busy: too many handshakes are waiting")

// limiter bounds the handshakes that compute at one time, so that a storm of them leaves processors to
// the established traffic. Only one new handshake at a time may wait for a slot, so those that have
// begun finish before many more begin.
type limiter struct{ newcomer, slots *semaphore.Weighted }

func newLimiter(slots int) *limiter {
	return &limiter{newcomer: semaphore.NewWeighted(1), slots: semaphore.NewWeighted(int64(slots))}
}

// throttle is the [zmtp.Throttle] of one handshake.
type throttle struct {
	ctx context.Context
	// limiter is nil while the handshake's work is cheap. Held is the one of which it has a slot.
	limiter, held *limiter
	begun         bool
}

func (t *throttle) Acquire() error {
	if t.limiter == nil || t.held != nil {
		return nil
	}
	ctx, cancel := context.WithTimeoutCause(t.ctx, maxSlotWait, errTooManyHandshakes)
	defer cancel()
	if !t.begun {
		if t.limiter.newcomer.Acquire(ctx, 1) != nil {
			return context.Cause(ctx)
		}
		defer t.limiter.newcomer.Release(1)
	}
	if t.limiter.slots.Acquire(ctx, 1) != nil {
		return context.Cause(ctx)
	}
	t.held, t.begun = t.limiter, true
	return nil
}

func (t *throttle) Release() {
	if t.held != nil {
		t.held.slots.Release(1)
		t.held = nil
	}
}
