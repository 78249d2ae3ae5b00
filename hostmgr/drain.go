package hostmgr

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/roq-go/roq/internal/protocol/cluster"
)

const (
	// overdueAfter outlasts a retiring Exchange's wait for its publishers. The Monitors, which go last,
	// then have until handOverLimit.
	overdueAfter  = 18 * time.Second
	handOverLimit = 20 * time.Second
)

// handOver tells the GCM that this host is leaving, and waits while its parts move elsewhere.
func (h *Host) handOver(ctx context.Context) {
	h.status.setLeaving(false)
	defer time.AfterFunc(overdueAfter, func() { h.status.setLeaving(true) }).Stop()
	ctx, cancel := context.WithTimeout(ctx, handOverLimit)
	defer cancel()
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := h.changed.Until(ctx, &h.mu, func() bool { return h.sessions == 0 || mayLeave(h.state, h.id, h.boot) }); err != nil {
		h.config.Log.Warn("stopping before other hosts have taken everything over", "cause", err)
	}
}

// mayLeave reports whether the GCM knows that the host is going, and waiting can move nothing more.
func mayLeave(state *cluster.State, id, boot string) bool {
	if self := state.Hosts[id]; self == nil || self.Boot != boot || !self.Leaving {
		return self == nil
	}
	// A replica stays where it is. Only the lead moves, if there is another to take it.
	movable := func(d duty) bool {
		return !d.placement.Durable() || d.placement.Host == id && slices.ContainsFunc(d.placement.Replicas, func(r cluster.Replica) bool {
			return r.Voter && !r.Leaving && r.Fault == "" && state.Hosts[r.Host].TakesWork()
		})
	}
	for _, other := range state.Hosts {
		if other.TakesWork() {
			return !slices.ContainsFunc(slices.Collect(maps.Values(duties(state, state.Queues, id, boot))), movable) && !monitorsStarting(state)
		}
	}
	return true
}

// monitorsStarting matters to a host whose process also runs the GCM, which must record their ports.
func monitorsStarting(state *cluster.State) bool {
	for _, q := range state.Queues {
		if q.Running && !q.Monitor.Started && q.Monitor.Relocations == 1 && state.Hosts[q.Monitor.Host].TakesWork() {
			return true
		}
	}
	return false
}
