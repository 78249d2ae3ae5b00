package hostmgr

import (
	"slices"

	"github.com/roq-go/roq/internal/protocol/cluster"
)

// agenda spares a round of reconciling the queues that the last one left with nothing to do, so that
// a change to one queue does not cost a look at the parts of all. The zero value spares none.
type agenda struct {
	last *cluster.State
	// open names the queues that need a look although the State says nothing new of them.
	open []string
}

// agendaAfter takes a round's queues and outcome. Replicas and retiring Exchanges have news of their own.
func agendaAfter(state *cluster.State, queues map[string]*cluster.Queue, o *outcome) agenda {
	a := agenda{last: state}
	for _, q := range queues {
		if q.Storage != nil || slices.ContainsFunc(q.Exchanges, func(p cluster.Placement) bool { return p.Retiring }) {
			a.open = append(a.open, q.Name)
		}
	}
	for _, start := range o.Starts { // it has failed, or must be told again
		a.open = append(a.open, start.Queue)
	}
	return a
}

// due returns, by ID, the queues that a host must look at, and those that state no longer has.
func (a agenda) due(state *cluster.State, hostID string) (queues map[string]*cluster.Queue, removed map[string]bool) {
	queues, removed = map[string]*cluster.Queue{}, map[string]bool{}
	var before map[string]*cluster.Queue
	if a.last != nil {
		before = a.last.Queues
	}
	all := a.last == nil || a.last.Restored != state.Restored || bootOf(a.last, hostID) != bootOf(state, hostID)
	for name, q := range state.Queues {
		// Each GCM's session has its own copies, so unlike pointers may mean the same.
		if old := before[name]; all || old != q && (old == nil || old.ID != q.ID || old.Revision != q.Revision) {
			queues[q.ID] = q
		}
	}
	for name, old := range before {
		if q := state.Queues[name]; q != old && (q == nil || q.ID != old.ID) {
			removed[old.ID] = true
		}
	}
	for _, name := range a.open {
		if q := state.Queues[name]; q != nil {
			queues[q.ID] = q
		}
	}
	return queues, removed
}

func bootOf(state *cluster.State, hostID string) string {
	if h := state.Hosts[hostID]; h != nil {
		return h.Boot
	}
	return ""
}
