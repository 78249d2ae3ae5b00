package zmtp

import (
	"context"
	"errors"
	"runtime"

	"golang.org/x/sync/semaphore"
)

// maxTurnWait leaves a handshake that gets its turn the time to finish. Without it, an overloaded
// server would compute only for peers that are about to give up.
const maxTurnWait = HandshakeTimeout / 2

var errCrowded = errors.New("too busy: too many handshakes are waiting")

// lanes bound the handshakes that compute at one time, so that a storm of them leaves processors to
// the established traffic. Hosts have their own lane, and do not queue behind clients.
type lanes struct{ clients, hosts *semaphore.Weighted }

func newLanes() lanes {
	return lanes{clients: semaphore.NewWeighted(int64(max(1, runtime.GOMAXPROCS(0)/2))), hosts: semaphore.NewWeighted(1)}
}

// turn is one handshake's place in a lane. It is given up before every wait for the peer, so a slow
// or silent one holds nothing. A nil turn never waits.
type turn struct {
	life context.Context
	// lane is nil while the work at hand is cheap.
	lane, held *semaphore.Weighted
}

func (t *turn) take() error {
	if t == nil || t.lane == nil || t.held != nil {
		return nil
	}
	ctx, cancel := context.WithTimeoutCause(t.life, maxTurnWait, errCrowded)
	defer cancel()
	if t.lane.Acquire(ctx, 1) != nil {
		return context.Cause(ctx)
	}
	t.held = t.lane
	return nil
}

func (t *turn) yield() {
	if t != nil && t.held != nil {
		t.held.Release(1)
		t.held = nil
	}
}
