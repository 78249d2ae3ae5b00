package state

import (
	"cmp"
	"slices"

	"github.com/roq-go/roq/internal/protocol/cluster"
)

// maxGCMs leaves room to replace two of five members at once.
const maxGCMs = 7

// SetGCMs changes the members that the GCMs' Raft group should have.
type SetGCMs struct {
	// Remove is the ID of a member to remove, or 0. The change is refused if that member is gone already.
	Remove int64
	// Put is added, and replaces the entries that have its Member, Host or Lookup.
	Put *cluster.GCM `bson:",omitempty"`
	// Move gives a member a new address. Another member at that address keeps its entry until it moves too.
	Move *cluster.GCM `bson:",omitempty"`
}

func (c SetGCMs) apply(d *draft) error {
	if c.Remove != 0 && d.GCM(c.Remove) == nil {
		return conflict("that member of the GCM has been removed or replaced meanwhile")
	}
	next := slices.DeleteFunc(slices.Clone(d.GCMs), func(m cluster.GCM) bool {
		return m.Member == c.Remove || c.Put != nil && (m.Member == c.Put.Member || m.Host == c.Put.Host || m.Lookup == c.Put.Lookup)
	})
	for i, m := range next {
		if c.Move != nil && c.Move.Member == m.Member {
			next[i] = *c.Move
		}
	}
	if c.Put != nil {
		next = append(next, *c.Put)
	}
	switch {
	case len(next) == 0:
		return conflict("that is the last member of the GCM: add another first")
	case len(next) > maxGCMs:
		return conflict("the GCM has %d members, the most that it may have: remove one first", maxGCMs)
	}
	slices.SortStableFunc(next, func(a, b cluster.GCM) int { return cmp.Compare(a.Host, b.Host) })
	d.GCMs, d.changed = next, !slices.Equal(next, d.GCMs)
	return nil
}

// Restore edits a backup into the first State of a new GCM. Hosts and clients may have seen later revisions and
// epochs than the backup has, so both are advanced by jump.
func Restore(backup *cluster.State, jump int64) {
	backup.Revision += jump
	backup.Restored = backup.Revision
	for old := range backup.Queues.All() {
		q := new(*old)
		if q.Storage != nil {
			continue // The hosts of a durable queue have its latest definition, and report it.
		}
		q.Exchanges = slices.Clone(q.Exchanges)
		q.Revision, q.LastEpoch, q.Monitor.Epoch = backup.Revision, q.LastEpoch+jump, q.Monitor.Epoch+jump
		for _, p := range placementPointers(q) {
			restartPlacement(q, p)
		}
		backup.Queues = backup.Queues.With(q)
	}
}

// RaiseLevel raises the cluster's level. It has no effect unless Boots, by host ID, and GCMs still describe the
// cluster, since a host that has restarted or joined meanwhile may run an older version.
type RaiseLevel struct {
	Level int
	Boots map[string]string
	GCMs  []cluster.GCM
}

func (c RaiseLevel) apply(d *draft) error {
	for id, h := range d.Hosts {
		if boot, seen := c.Boots[id]; !seen || boot != h.Boot {
			return nil
		}
	}
	if c.Level > d.Level && slices.Equal(c.GCMs, d.GCMs) {
		d.Level, d.changed = c.Level, true
		for q := range d.Queues.All() {
			d.editQueue(q.Name) // A new revision makes the hosts tell the queue's Exchanges.
		}
	}
	return nil
}
