package gcm

import (
	"context"
	"time"

	"github.com/roq-go/roq/gcm/internal/planner"
	"github.com/roq-go/roq/internal/protocol/cluster"
)

// update runs change under the lock, and wakes all that wait for a change.
func (g *GCM) update(change func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	change()
	g.changed.Broadcast()
}

// nextChange returns a channel that is closed at the next change. Call it before reading what may change.
func (g *GCM) nextChange() <-chan struct{} {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.changed.Next()
}

func (g *GCM) current() *cluster.State {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.state
}

// watch returns the state, and a channel that is closed when there is a newer one.
func (g *GCM) watch() (*cluster.State, <-chan struct{}) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.state, g.committed.Next()
}

// view returns what the planner decides by.
func (g *GCM) view() planner.View {
	v := planner.View{NoMajority: !g.isCurrent(), Now: g.config.Clock.Now(), LastStats: g.lastStats}
	v.Silent, v.Crashed, v.Abandoned = map[string]bool{}, map[string]bool{}, map[string]bool{}
	g.mu.Lock()
	defer g.mu.Unlock()
	v.State, v.Connected = g.state, make(map[string]planner.HostReport, len(g.sessions))
	for id, s := range g.sessions {
		v.Connected[id] = s.report
	}
	for id, silence := range g.silences {
		v.Crashed[id] = g.hasCrashed(id)
		v.Silent[id], v.Abandoned[id] = silence >= planner.LostAfter || v.Crashed[id], silence >= g.config.RebuildAfter
	}
	return v
}

// await is how a request waits for a condition. It calls done now, and after each change or heartbeat,
// and reports whether done became true before the timeout, the end of ctx, or the GCM's shutdown.
func (g *GCM) await(ctx context.Context, timeout time.Duration, done func() bool) bool {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for {
		g.mu.Lock()
		stopping, changed, heartbeat := g.member.stopping, g.changed.Next(), g.heartbeat.Next()
		g.mu.Unlock()
		if holds := done(); holds || stopping {
			return holds
		}
		select {
		case <-changed:
		case <-heartbeat:
		case <-ctx.Done():
			return false
		}
	}
}

// isCurrent reports whether this member has caught up and has a leader, and so gets changes as they are made.
func (g *GCM) isCurrent() bool {
	s := g.status()
	return s.caughtUp && s.Leader != 0
}

// awaitReadable waits briefly for a State to answer from, or says why there is none. A State that has not
// caught up since the start will do if it holds all that this member ever stored, so lookups need no majority.
func (g *GCM) awaitReadable(ctx context.Context) error {
	caughtUp := func() bool { return g.status().caughtUp }
	if caughtUp() || g.await(ctx, catchUpGrace-time.Since(g.started), caughtUp) {
		return nil
	}
	switch s := g.status(); {
	case g.current().Cluster == "":
		return unavailable("this GCM has no state yet: it is waiting for the other GCMs")
	case g.current().Revision < s.Since:
		return unavailable("this GCM has just joined, and is still catching up with the others")
	case s.raft == nil || s.Applied < s.lastStored:
		return unavailable("this GCM has restarted, and needs a majority of the GCMs to tell which of its changes count")
	}
	return nil
}
