package gcm

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/roq-go/roq/gcm/internal/planner"
	"github.com/roq-go/roq/internal/protocol/cluster"
)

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
