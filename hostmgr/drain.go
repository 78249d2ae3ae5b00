package hostmgr

import (
	"context"
	"slices"
	"time"

	"github.com/roq-go/roq/internal/protocol/cluster"
)

const (
	// overdueAfter is longer than a retiring Exchange waits for its publishers. After it the GCM moves the
	// Monitors, which go last, and they have until drainTimeout.
	overdueAfter = 18 * time.Second
	drainTimeout = 20 * time.Second
)

// drain tells the GCM that this host is leaving, and waits while its components move elsewhere.
func (h *Host) drain(ctx context.Context) {
	h.status.setLeaving(false)
	defer time.AfterFunc(overdueAfter, func() { h.status.setLeaving(true) }).Stop()
	ctx, cancel := context.WithTimeout(ctx, drainTimeout)
	defer cancel()
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := h.changed.Until(ctx, &h.mu, func() bool { return len(h.sessions) == 0 || mayLeave(h.state, h.id, h.boot) }); err != nil {
		h.config.Logger.Warn("stopping before other hosts have taken everything over", "cause", err)
	}
}

// mayLeave reports whether the GCM knows that the host is going, and waiting can move nothing more.
func mayLeave(state *cluster.State, id, boot string) bool {
	if self := state.Hosts[id]; self == nil || self.Boot != boot || !self.Leaving {
		return self == nil
	}
	// A replica stays where it is. Only the lead moves, if another replica can take it.
	movable := func(a assignment) bool {
		return !a.placement.Durable() || a.placement.Host == id && slices.ContainsFunc(a.placement.Replicas, func(r cluster.Replica) bool {
			return r.Voter && !r.Leaving && r.Fault == "" && state.Hosts[r.Host].TakesWork()
		})
	}
	hasMovable := func() bool {
		for q := range state.Queues.Where(cluster.PlacedOn(id)) {
			if slices.ContainsFunc(assignments(state, q, id, boot), movable) {
				return true
			}
		}
		return false
	}
	for _, other := range state.Hosts {
		if other.TakesWork() {
			return !hasMovable() && !monitorsStarting(state)
		}
	}
	return true
}

// monitorsStarting reports whether a Monitor that has moved is yet to start. A host whose process also runs the
// GCM must wait for that, because the GCM has to record the new ports.
func monitorsStarting(state *cluster.State) bool {
	for q := range state.Queues.All() {
		if q.Running && !q.Monitor.Started && q.Monitor.Relocations == 1 && state.Hosts[q.Monitor.Host].TakesWork() {
			return true
		}
	}
	return false
}
