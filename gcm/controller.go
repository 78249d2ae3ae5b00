package gcm

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/roq-go/roq/gcm/internal/planner"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/level"
)

// sweepInterval is how often the controller does the work that is not urgent.
const sweepInterval = 5 * time.Second

// runController commits the changes that the hosts' reports call for, while this GCM leads. Reports that arrive
// during one commit share the next. After a failed commit it decides again at each silenceStep.
func (g *GCM) runController(ctx context.Context) {
	sweeps, steps := time.NewTicker(sweepInterval), time.NewTicker(silenceStep)
	defer sweeps.Stop()
	defer steps.Stop()
	for failing := false; ; {
		sweep := false
		select {
		case <-g.needsDecision:
		case <-steps.C:
			if !g.countSilence() && !failing {
				continue
			}
		case <-sweeps.C:
			sweep = true
		case <-ctx.Done():
			return
		}
		leadership := g.status().leadership
		if leadership == 0 {
			continue
		}
		var err error
		v := g.view()
		v.Stats = g.keyedStats(v.State)
		if changes := planner.Decide(v, sweep); len(changes) > 0 {
			_, err = g.commitAsLeader(ctx, leadership, state.Change{Batch: changes})
		}
		if err != nil && !failing && ctx.Err() == nil && g.status().leadership == leadership {
			g.config.Log.Error("cannot record what the hosts report; will keep trying", "cause", err)
		}
		failing = err != nil
	}
}

// raiseLevel raises the cluster to this version's level once no host holds it back. It returns when the cluster
// has that level, or ctx ends.
func (g *GCM) raiseLevel(ctx context.Context) {
	for g.current().Level < level.Current && clock.Sleep(ctx, retryInterval) == nil {
		leadership := g.status().leadership
		if leadership == 0 {
			continue
		}
		v := g.view()
		if len(v.HoldingBack(g.memberLevels(ctx))) > 0 {
			continue
		}
		if _, err := g.commitAsLeader(ctx, leadership, v.RaiseLevel()); err != nil && ctx.Err() == nil {
			g.config.Log.Warn("cannot raise the cluster's level; will keep trying", "cause", err)
		}
	}
}

// silenceStep is how often the hosts' silences are counted up.
const silenceStep = 100 * time.Millisecond

var errSilent = errors.New("the host has gone silent")

// silences holds how long each host has sent no heartbeat, by host ID. It counts steps and reads no clock,
// so a GCM that was paused does not blame the hosts for the heartbeats that it missed.
type silences map[string]time.Duration

// countSilence adds one step to each host's silence, and reports whether a host is now lost or abandoned.
func (g *GCM) countSilence() (changed bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	maps.DeleteFunc(g.silences, func(id string, _ time.Duration) bool { return g.state.Hosts[id] == nil })
	for id := range g.state.Hosts {
		silence, counted := g.silences[id]
		if !counted {
			silence = -planner.LostAfter // A host gets twice as long to find a GCM that has just started.
		}
		g.silences[id] = silence + silenceStep
		reaches := func(limit time.Duration) bool { return silence < limit && g.silences[id] >= limit }
		if s := g.sessions[id]; s != nil && reaches(planner.LostAfter) {
			s.end(errSilent)
		}
		changed = changed || reaches(planner.LostAfter) || reaches(g.config.RebuildAfter)
	}
	if changed {
		g.changed.Broadcast()
	}
	return changed
}

// shorten keeps a new leader, which may itself have been cut off, from losing the hosts that are just reconnecting.
func (s silences) shorten(current *cluster.State) {
	for id, silence := range s {
		switch h := current.Hosts[id]; {
		case h == nil || h.Lost:
		case silence >= planner.LostAfter:
			s[id] = planner.LostAfter / 2
		default:
			s[id] = min(silence, planner.LostAfter*3/4)
		}
	}
}

// reconnected ends the silence of a host that has registered. If all hosts were silent, it was probably the
// GCM that was cut off, so the others get time to come back too.
func (s silences) reconnected(host string) {
	if len(s) > 0 && slices.Min(slices.Collect(maps.Values(s))) >= planner.LostAfter {
		clear(s)
	}
	s[host] = 0
}
