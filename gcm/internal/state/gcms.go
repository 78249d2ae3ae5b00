package state

import (
	"cmp"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
)

// maxGCMs leaves five members room to have two replaced.
const maxGCMs = 7

// SetGCMs changes the members that the GCM should have.
type SetGCMs struct {
	// Remove names a member that must still be there, or is 0.
	Remove int64
	// Put takes the place of the entries with its Member, Host or Lookup.
	Put *cluster.GCM `bson:",omitempty"`
	// Move gives a member a new address. Another that was there keeps its entry, until it moves too.
	Move *cluster.GCM `bson:",omitempty"`
}

// GCMMember returns the entry of a member, if it has one.
func GCMMember(all []cluster.GCM, member int64) (cluster.GCM, bool) {
	for _, m := range all {
		if m.Member == member {
			return m, true
		}
	}
	return cluster.GCM{}, false
}

func (d *draft) setGCMs(c SetGCMs) error {
	if _, found := GCMMember(d.GCMs, c.Remove); c.Remove != 0 && !found {
		return bsonproto.Failf(bsonproto.ReasonConflict, "that member of the GCM has been removed or replaced meanwhile")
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
		return bsonproto.Failf(bsonproto.ReasonConflict, "that is the last member of the GCM: add another first")
	case len(next) > maxGCMs:
		return bsonproto.Failf(bsonproto.ReasonConflict, "the GCM has %d members, the most that it may have: remove one first", maxGCMs)
	}
	slices.SortStableFunc(next, func(a, b cluster.GCM) int { return cmp.Compare(a.Host, b.Host) })
	d.GCMs, d.changed = next, !slices.Equal(next, d.GCMs)
	return nil
}

// Restore turns a backup, which it changes, into the first State of a new GCM. Hosts and clients may
// have seen later revisions and epochs than the backup has, so both jump ahead.
func Restore(backup *cluster.State, jump int64) {
	backup.Revision += jump
	backup.Restored = backup.Revision
	for _, q := range backup.Queues {
		if q.Storage != nil {
			continue // its hosts know better, and say so
		}
		q.Revision, q.LastEpoch, q.Monitor.Epoch = backup.Revision, q.LastEpoch+jump, q.Monitor.Epoch+jump
		for _, p := range editable(q) {
			renew(q, p)
		}
	}
}
