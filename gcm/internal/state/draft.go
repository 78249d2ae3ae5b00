package state

import (
	"maps"
	"slices"

	"github.com/roq-go/roq/internal/protocol/cluster"
)

// draft is the next State while a change is applied. It shares queues and hosts with the previous State, so they
// are changed only through editQueue and editHost, which copy them first.
type draft struct {
	cluster.State
	last    *cluster.State
	changed bool
	members int64 // the number of replica IDs that this change has given out
}

func newDraft(last *cluster.State) *draft {
	d := &draft{State: *last, last: last}
	d.Revision++
	d.Hosts = make(map[string]*cluster.Host, len(last.Hosts))
	d.Queues = make(map[string]*cluster.Queue, len(last.Queues))
	maps.Copy(d.Hosts, last.Hosts)
	maps.Copy(d.Queues, last.Queues)
	return d
}

func (d *draft) editQueue(name string) *cluster.Queue {
	if q := d.Queues[name]; q == d.last.Queues[name] {
		own := *q
		if q.Revision < d.Restored {
			own.BeforeRestore = q.Revision
		}
		own.Revision, own.Exchanges, own.Blocks = d.Revision, slices.Clone(q.Exchanges), slices.Clone(q.Blocks)
		d.Queues[name], d.changed = &own, true
	}
	return d.Queues[name]
}

func (d *draft) editHost(id string) *cluster.Host {
	if h := d.Hosts[id]; h == d.last.Hosts[id] {
		own := *h
		own.FreedBlocks = slices.Clone(h.FreedBlocks)
		d.Hosts[id], d.changed = &own, true
	}
	return d.Hosts[id]
}

// placementPointers returns pointers to the placements of q, which must come from editQueue.
func placementPointers(q *cluster.Queue) []*cluster.Placement {
	all := []*cluster.Placement{&q.Monitor}
	for i := range q.Exchanges {
		all = append(all, &q.Exchanges[i])
	}
	return all
}

// appendBounded returns a new list that ends with item, and drops the oldest items beyond limit.
func appendBounded[T any](list []T, item T, limit int) []T {
	return append(slices.Clip(list[max(0, len(list)-limit+1):]), item)
}
