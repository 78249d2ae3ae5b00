package gcm

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/roq-go/roq/gcm/internal/planner"
	"github.com/roq-go/roq/gcm/internal/state"
)

// listenStep is how often the hosts' silences are counted up.
const listenStep = 100 * time.Millisecond

var errSilent = errors.New("the host has gone silent")

// control commits what the hosts' reports call for, while this GCM leads. Those that arrive during
// one write share the next. After a failed write it decides again at each step.
func (g *GCM) control(ctx context.Context) {
	sweeps, steps := time.NewTicker(g.timing.sweep), time.NewTicker(listenStep)
	defer sweeps.Stop()
	defer steps.Stop()
	for failing := false; ; {
		sweep := false
		select {
		case <-g.reported:
		case <-steps.C:
			if !g.countSilence() && !failing {
				continue
			}
		case <-sweeps.C:
			sweep = true
		case <-ctx.Done():
			return
		}
		lease := g.standing().leading
		if lease == 0 {
			continue
		}
		var err error
		if changes := planner.Decide(g.view(), sweep); len(changes) > 0 {
			_, err = g.commitUnder(ctx, lease, state.Change{Batch: changes})
		}
		if err != nil && !failing && ctx.Err() == nil && g.standing().leading == lease {
			g.config.Log.Error("cannot record what the hosts report; will keep trying", "cause", err)
		}
		failing = err != nil
	}
}

// countSilence adds one step to each host's silence, and reports whether that loses or abandons one.
// It counts steps and not time, so a GCM that was paused does not blame the hosts for what it did not hear.
func (g *GCM) countSilence() (news bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	maps.DeleteFunc(g.silences, func(id string, _ time.Duration) bool { return g.state.Hosts[id] == nil })
	for id := range g.state.Hosts {
		silence, heard := g.silences[id]
		if !heard {
			silence = -g.timing.lost // it has yet to find a GCM that has just started
		}
		g.silences[id] = silence + listenStep
		reaches := func(limit time.Duration) bool { return silence < limit && g.silences[id] >= limit }
		if s := g.sessions[id]; s != nil && reaches(g.timing.lost) {
			s.end(errSilent)
		}
		news = news || reaches(g.timing.lost) || reaches(g.abandonAfter())
	}
	if news {
		g.changed.Broadcast()
	}
	return news
}

func (g *GCM) abandonAfter() time.Duration { return max(g.config.RebuildAfter, g.timing.lost) }

// giveHostsAMoment keeps a new leader, which may itself have been cut off, from losing the hosts that
// are just dialling it again. The caller holds g.mu.
func (g *GCM) giveHostsAMoment() {
	for id, silence := range g.silences {
		switch h := g.state.Hosts[id]; {
		case h == nil || h.Lost:
		case silence >= g.timing.lost:
			g.silences[id] = g.timing.lost / 2
		default:
			g.silences[id] = min(silence, g.timing.lost*3/4)
		}
	}
}

// hearFrom ends a host's silence. If all were silent, it was likely the GCM that was cut off, so the
// others get time to come back too. The caller holds g.mu.
func (g *GCM) hearFrom(host string) {
	if len(g.silences) > 0 && slices.Min(slices.Collect(maps.Values(g.silences))) >= g.timing.lost {
		clear(g.silences)
	}
	g.silences[host] = 0
}
