package zmtp

import (
	"context"
	"errors"
	"runtime"

	"golang.org/x/sync/semaphore"
)

// maxTurnWait leaves a handshake that gets its turn the time to finish. Without it, an overloaded
// process would compute only for peers that are about to give up.
const maxTurnWait = HandshakeTimeout / 2

var errCrowded = errors.New("too busy: too many handshakes are waiting")

// lane bounds the handshakes that compute at one time, so that a storm of them leaves processors to
// the established traffic. Newcomers join its queue one by one, through the door, so handshakes that
// have begun finish before many more begin.
type lane struct{ door, slots *semaphore.Weighted }

func newLane(slots int) *lane {
	return &lane{door: semaphore.NewWeighted(1), slots: semaphore.NewWeighted(int64(slots))}
}

func halfTheProcessors() int { return max(1, runtime.GOMAXPROCS(0)/2) }

// lanes are a server's. Hosts do not queue behind clients.
type lanes struct{ clients, hosts *lane }

func newLanes() lanes { return lanes{clients: newLane(halfTheProcessors()), hosts: newLane(1)} }

// turn is one handshake's place in a lane. It is given up before every wait for the peer, so a slow
// or silent one holds nothing. A nil turn never waits.
type turn struct {
	life context.Context
	// lane is nil while the work at hand is cheap.
	lane, held *lane
	begun      bool
}

func (t *turn) take() error {
	if t == nil || t.lane == nil || t.held != nil {
		return nil
	}
	ctx, cancel := context.WithTimeoutCause(t.life, maxTurnWait, errCrowded)
	defer cancel()
	if !t.begun {
		if t.lane.door.Acquire(ctx, 1) != nil {
			return context.Cause(ctx)
		}
		defer t.lane.door.Release(1)
	}
	if t.lane.slots.Acquire(ctx, 1) != nil {
		return context.Cause(ctx)
	}
	t.held, t.begun = t.lane, true
	return nil
}

func (t *turn) yield() {
	if t != nil && t.held != nil {
		t.held.slots.Release(1)
		t.held = nil
	}
}
