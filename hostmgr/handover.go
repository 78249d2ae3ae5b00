package hostmgr

import (
	"context"
	"time"

	"github.com/roq-go/roq/internal/cluster"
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
	for _, other := range state.Hosts {
		if other.TakesWork() {
			return len(duties(state, id, boot)) == 0 && !monitorsStarting(state)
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
