package gcm

import (
	"context"
	"time"

	"github.com/roq-go/roq/gcm/internal/planner"
	"github.com/roq-go/roq/internal/protocol/cluster"
)

// update runs change under the lock, and wakes whoever waits on a condition.
func (g *GCM) update(change func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	change()
	g.changed.Broadcast()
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

func (g *GCM) view() planner.View {
	current := g.isCurrent()
	g.mu.Lock()
	defer g.mu.Unlock()
	v := planner.View{State: g.state, NoMajority: !current, Connected: make(map[string]planner.Observed, len(g.sessions))}
	for id, s := range g.sessions {
		v.Connected[id] = s.observed
	}
	v.Silent, v.Abandoned, v.Now = map[string]bool{}, map[string]bool{}, time.Now()
	for id, silence := range g.silences {
		v.Silent[id], v.Abandoned[id] = silence >= g.timing.lost, silence >= g.abandonAfter()
	}
	return v
}

// await calls done now and after each change, until it is true, the deadline passes, or the GCM stops.
func (g *GCM) await(ctx context.Context, deadline time.Time, done func(planner.View) bool) {
	g.awaitCondition(ctx, deadline, func() bool { return done(g.view()) })
}

// awaitCondition is await for a condition that needs no View. It reports whether that came to hold.
func (g *GCM) awaitCondition(ctx context.Context, deadline time.Time, done func() bool) bool {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	for {
		g.mu.Lock()
		stopping, changed := g.stopping, g.changed.Next()
		g.mu.Unlock()
		if holds := done(); holds || stopping {
			return holds
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}

func (g *GCM) isCaughtUp() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.caughtUp
}

// isCurrent reports whether this member hears of changes as they are made.
func (g *GCM) isCurrent() bool { return g.isCaughtUp() && g.standing().Leader != 0 }

// readable says why the state is not fit to answer from. One that has not caught up since the start
// will do if it holds all that this member ever stored, so that lookups need no majority.
func (g *GCM) readable(ctx context.Context) error {
	if g.isCaughtUp() || g.awaitCondition(ctx, g.started.Add(g.timing.catchUp), g.isCaughtUp) {
		return nil
	}
	switch s := g.standing(); {
	case g.current().Cluster == "":
		return unavailable("this GCM has no state yet: it is waiting for the other GCMs")
	case g.current().Revision < s.Since:
		return unavailable("this GCM has just joined, and is still catching up with the others")
	case s.group == nil || s.Applied < s.stored:
		return unavailable("this GCM has restarted, and needs a majority of the GCMs to tell which of its changes count")
	}
	return nil
}
