package gcm

import (
	"context"
	"errors"
	"maps"
	"slices"
	"syscall"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/planner"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/transport/address"
)

// This file finds out that a host is lost: it has gone silent, or its session has ended and its port refuses connections.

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
	for id, ended := range g.endedSessions {
		if ended.age += silenceStep; ended.age > endedSessionLife {
			delete(g.endedSessions, id)
		}
	}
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

const (
	// redialGrace is how long a host has to open its next session before its port is tried. A live host redials within
	// milliseconds, so it is not blamed for an advertised address that does not work from here.
	redialGrace = 300 * time.Millisecond
	// endedSessionLife is how long what a host last reported still counts. It outlasts a silence and an election.
	endedSessionLife = 2 * planner.LostAfter
)

// endedSession is the last session of a host that has no other yet.
type endedSession struct {
	*session
	age time.Duration
	// refused is set once the host's port has refused a connection.
	refused bool
}

// endSession forgets a session that no other has replaced, and then finds out whether its host has crashed.
func (g *GCM) endSession(ctx context.Context, s *session) {
	ended, isLast := &endedSession{session: s}, false
	g.update(func() {
		if isLast = g.sessions[s.host] == s; isLast {
			delete(g.sessions, s.host)
			g.endedSessions[s.host] = ended
			g.needsDecision.Notify()
		}
	})
	host := s.report.Register.Name
	if !isLast || s.report.Leaving || host == g.config.Mesh.Name() || clock.Sleep(ctx, redialGrace) != nil {
		return
	}
	g.mu.Lock()
	isAway := g.endedSessions[s.host] == ended
	g.mu.Unlock()
	if !isAway || !g.isRefusedBy(ctx, host) {
		return
	}
	g.update(func() { ended.refused = true })
	g.needsDecision.Notify()
	if status := g.status(); status.raft != nil && status.LeaderAddress == host {
		status.raft.SuspectLeader()
	}
}

// isRefusedBy reports whether nothing listens at a host's port. The kernel accepts for a process that is busy or paused.
func (g *GCM) isRefusedBy(ctx context.Context, host string) bool {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	socket, err := g.config.Server.Dialer().OpenSocket(ctx, address.OfHost(host))
	if err == nil {
		_ = socket.Close() // Nothing was written.
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}

// hasCrashed reports whether the process that the State knows a host by has ended. The caller holds the lock.
func (g *GCM) hasCrashed(host string) bool {
	ended := g.endedSessions[host]
	return ended != nil && ended.refused && isRegistered(g.state, ended.report.Register)
}

// lastStats returns what a queue's Monitor last reported, also if its host has just been lost.
func (g *GCM) lastStats(q *cluster.Queue) []bsonproto.ExchangeStats {
	g.mu.Lock()
	ended := g.endedSessions[q.Monitor.Host]
	g.mu.Unlock()
	if ended != nil { // Nothing changes its statistics any more.
		return ended.stats[runOf(q)].Exchanges
	}
	return g.reportedStats(q)
}
