package gcm

import (
	"context"
	"time"

	"github.com/roq-go/roq/gcm/internal/state"
)

// gateSource is the name under which this GCM supplies the host's auth.Gate with users.
const gateSource = "gcm"

// updateGate keeps the gate's users up to date, and gives a secured cluster its first admin.
func (g *GCM) updateGate(ctx context.Context) {
	gate := g.config.Server.Gate()
	if gate == nil {
		return
	}
	defer gate.SetCurrent(gateSource, false)
	for ctx.Err() == nil {
		changed, s := g.nextChange(), g.status()
		g.setGateUsers(ctx)
		var retry <-chan time.Time
		if !s.caughtUp { // The State may become readable without a change.
			retry = time.After(retryInterval)
		}
		if s.leadership != 0 && len(g.current().Users) == 0 {
			_, err := g.commitAsLeader(ctx, s.leadership, state.Change{AddUser: &state.AddUser{User: gate.FirstAdmin(), First: true}})
			if err == nil {
				g.config.Log.Info("added the first admin", "user", gate.FirstAdmin().Name)
				continue
			}
			g.config.Log.Warn("cannot add the first admin; will keep trying", "cause", err)
			changed, retry = nil, time.After(retryInterval) // A failure may itself be a change, and must not make this spin.
		}
		select {
		case <-changed:
		case <-retry:
		case <-ctx.Done():
		}
	}
}

// setGateUsers skips the States that a restart replays, whose users may have been removed long ago.
func (g *GCM) setGateUsers(ctx context.Context) {
	if g.awaitReadable(ctx) != nil {
		return
	}
	gate, current := g.config.Server.Gate(), g.isCurrent()
	s := g.current()
	gate.SetUsers(s.Revision, s.Users)
	gate.SetCurrent(gateSource, current)
}
