package hostmgr

import (
	"cmp"
	"slices"

	"github.com/roq-go/roq/internal/protocol/cluster"
)

// worklist says which queues the next round of reconciling must check, so that a change to one queue does not cost
// a look at all of them. With the zero value, all are checked.
type worklist struct {
	// last is the State that the previous round worked toward.
	last *cluster.State
	// pending names the queues that must be checked even if the State has not changed them.
	pending []string
}

// worklistAfter returns the worklist that follows a round. Durable queues and retiring Exchanges stay on it,
// because their status changes while the State does not.
func worklistAfter(state *cluster.State, queues map[string]*cluster.Queue, result *reconcileResult) worklist {
	w := worklist{last: state}
	for _, q := range queues {
		if q.Storage != nil || slices.ContainsFunc(q.Exchanges, func(p cluster.Placement) bool { return p.Retiring }) {
			w.pending = append(w.pending, q.Name)
		}
	}
	for _, start := range result.Starts { // The start has failed, or the GCM has yet to record it.
		w.pending = append(w.pending, start.Queue)
	}
	return w
}

// due returns, by ID, the queues that a host must check, and those that state no longer has.
func (w worklist) due(state *cluster.State, hostID string) (queues map[string]*cluster.Queue, removed map[string]bool) {
	queues, removed = map[string]*cluster.Queue{}, map[string]bool{}
	last := cmp.Or(w.last, new(cluster.State))
	boot := func(s *cluster.State) string { return cmp.Or(s.Hosts[hostID], new(cluster.Host)).Boot }
	all := last.Restored != state.Restored || boot(last) != boot(state)
	for name, q := range state.Queues {
		// Each GCM's session has its own copies, so different pointers may hold the same queue.
		if old := last.Queues[name]; all || old != q && (old == nil || old.ID != q.ID || old.Revision != q.Revision) {
			queues[q.ID] = q
		}
	}
	for name, old := range last.Queues {
		if q := state.Queues[name]; q != old && (q == nil || q.ID != old.ID) {
			removed[old.ID] = true
		}
	}
	for _, name := range w.pending {
		if q := state.Queues[name]; q != nil {
			queues[q.ID] = q
		}
	}
	return queues, removed
}
