package gcm

import (
	"context"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/control"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/gcm/internal/store"
	"github.com/roq-go/roq/internal/cluster"
)

// outcome is the State on either side of a change. They are the same if it had no effect.
type outcome struct{ before, after *cluster.State }

// commit is the only way to change the state. Nobody sees a change before it is on disk.
func (g *GCM) commit(ctx context.Context, change state.Change) (outcome, error) {
	select {
	case g.committing <- struct{}{}:
		defer func() { <-g.committing }()
	case <-ctx.Done():
		return outcome{}, bsonproto.Failf(bsonproto.ReasonUnavailable, "nothing was changed: %v", context.Cause(ctx))
	}
	before := g.current()
	after, err := state.Apply(before, change)
	if err != nil {
		return outcome{}, err
	}
	if after == before {
		return outcome{before, after}, nil
	}
	if err := store.Save(g.config.Dir, after); err != nil {
		return outcome{}, bsonproto.Failf(bsonproto.ReasonUnavailable, "the GCM cannot store its state, so nothing was changed: %v", err)
	}
	var events []bsonproto.Event
	g.update(func() {
		g.state = after
		g.committed.Broadcast()
		for _, e := range after.Events {
			if e.Revision > before.Revision {
				events = append(events, e.Event)
			}
		}
	})
	g.record(events)
	g.reported.Ring() // one change may call for the next
	return outcome{before, after}, nil
}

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

func (g *GCM) view() control.View {
	g.mu.Lock()
	defer g.mu.Unlock()
	v := control.View{State: g.state, Connected: make(map[string]control.Observed, len(g.sessions))}
	for id, s := range g.sessions {
		v.Connected[id] = s.observed
	}
	v.Silent, v.Now = map[string]bool{}, time.Now()
	for id, silence := range g.silences {
		v.Silent[id] = silence >= g.timing.lost
	}
	return v
}

// await calls done now and after each change, until it is true, the deadline passes, or the GCM stops.
func (g *GCM) await(ctx context.Context, deadline time.Time, done func(control.View) bool) {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	for {
		g.mu.Lock()
		stopping, changed := g.stopping, g.changed.Next()
		g.mu.Unlock()
		if done(g.view()) || stopping {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}
