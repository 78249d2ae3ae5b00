package replica

import (
	"slices"

	"github.com/roq-go/roq/internal/storage/commitlog"
)

// window is the end of the log that is written and not yet applied. Raft asks for it again, to send
// and to apply, and under load it is more than the log keeps in memory. AwaitRoom bounds it.
type window []commitlog.Entry

// count returns how many of the entries are at or below index.
func (w window) count(index uint64) int {
	if len(w) == 0 || index < w[0].Index {
		return 0
	}
	return int(min(index-w[0].Index+1, uint64(len(w))))
}

// with adds entries, which replace any at or after their first index.
func (w window) with(entries []commitlog.Entry) window {
	return append(slices.Delete(w, w.count(entries[0].Index-1), len(w)), entries...)
}

func (w window) after(index uint64) window {
	if w = slices.Delete(w, 0, w.count(index)); len(w) == 0 {
		return nil
	}
	return w
}

// read is like Log.Read, but returns nothing if lo is outside the window.
func (w window) read(lo, hi uint64, maxBytes int) []commitlog.Entry {
	if len(w) == 0 || lo < w[0].Index {
		return nil
	}
	entries := w[w.count(lo-1):w.count(hi-1)]
	for i, e := range entries {
		if maxBytes -= len(e.Data); maxBytes < 0 && i > 0 {
			return entries[:i]
		}
	}
	return entries
}
