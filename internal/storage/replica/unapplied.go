package replica

import (
	"slices"

	"github.com/roq-go/roq/internal/storage/commitlog"
)

// unappliedEntries holds the entries that are written and not yet applied. Raft asks for them again, to send and
// to apply, and under load they are more than the commit log keeps in memory. maxBacklogBytes bounds them.
type unappliedEntries []commitlog.Entry

// countThrough returns how many of the entries are at or below index.
func (u unappliedEntries) countThrough(index uint64) int {
	if len(u) == 0 || index < u[0].Index {
		return 0
	}
	return int(min(index-u[0].Index+1, uint64(len(u))))
}

// with adds entries, which replace any at or after their first index.
func (u unappliedEntries) with(entries []commitlog.Entry) unappliedEntries {
	return append(slices.Delete(u, u.countThrough(entries[0].Index-1), len(u)), entries...)
}

// after drops the entries up to index.
func (u unappliedEntries) after(index uint64) unappliedEntries {
	u = slices.Delete(u, 0, u.countThrough(index))
	if len(u) == 0 {
		return nil
	}
	return u
}

// read is like [commitlog.Log.Read], but returns nothing if the entry lo is not held.
func (u unappliedEntries) read(lo, hi uint64, maxBytes int) []commitlog.Entry {
	if len(u) == 0 || lo < u[0].Index {
		return nil
	}
	entries := u[u.countThrough(lo-1):u.countThrough(hi-1)]
	for i, e := range entries {
		maxBytes -= len(e.Data)
		if maxBytes < 0 && i > 0 {
			return entries[:i]
		}
	}
	return entries
}
