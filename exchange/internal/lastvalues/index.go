package lastvalues

import (
	"math"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/keyspace"
)

// Index has the value of each key. It is not safe for concurrent use.
type Index struct {
	// OnChange, if set, is called with each key whose value is set, carried or removed.
	OnChange func(keyspace.KeyID)

	parts  int
	values table
	// applied is the index of the last entry that has changed the values.
	applied int64
	// No value expires before firstExpiry.
	firstExpiry int64
	// removals is nil once the index is whole.
	removals *removals
}

// removals is what has been removed in the entries that an index has loaded so far. A description or a carried copy is
// made a little before its place in the log, and must not bring back what was removed in between.
type removals struct {
	ids          map[keyspace.KeyID]struct{}
	purgedBefore int64
	kept         bsonproto.KeyRange
}

func (r *removals) cover(v Value) bool {
	_, removed := r.ids[v.ID()]
	return removed || v.storedMicros < r.purgedBefore || !r.kept.Contains(int64(v.point))
}

// NewIndex returns an index for a queue with so many key parts. It must be given the entries from a summary's ScanFrom
// to the log's end, and then [Index.FinishLoad], before it is asked anything.
func NewIndex(parts int) *Index {
	return &Index{parts: parts, firstExpiry: math.MaxInt64, removals: &removals{ids: map[keyspace.KeyID]struct{}{}, kept: keyspace.All()}}
}

// FinishLoad drops the values that lie before an entry. An earlier leader has dropped them too, without a record.
func (x *Index) FinishLoad(from int64) {
	x.removals = nil
	x.removeFunc(func(v Value) bool { return v.entry < from })
}

// ApplyMessages takes the messages that an entry has stored at a time.
func (x *Index) ApplyMessages(entry, storedMicros int64, batch message.Batch) {
	x.applied = entry
	var r message.Reader
	r.Reset(batch)
	for at := int64(0); r.Next(); at++ {
		x.set(describe(&r, x.parts, Location{entry, at}, storedMicros))
	}
}

// Apply takes the update in an entry, and its messages.
func (x *Index) Apply(entry int64, u Update, batch message.Batch) {
	x.applied = entry
	x.applyRemovals(u)
	for _, v := range u.Described {
		if x.lacks(v) {
			x.set(v)
		}
	}
	var r message.Reader
	r.Reset(batch)
	for at := 0; at < len(u.Origins) && r.Next(); at++ {
		v := describe(&r, x.parts, Location{entry, int64(at)}, u.Origins[at].StoredMicros)
		if old, found := x.values.get(v.ID()); u.CarriedAsOf == 0 || found && old.entry <= u.CarriedAsOf || x.lacks(v) {
			x.set(v)
		}
	}
}

func (x *Index) applyRemovals(u Update) {
	for _, id := range u.Forgotten {
		x.values.delete(id)
		x.noteRemoval(id)
	}
	if u.PurgeBefore != 0 {
		x.removeFunc(func(v Value) bool { return v.storedMicros < u.PurgeBefore })
	}
	if u.KeepOnly != nil {
		x.removeFunc(func(v Value) bool { return !u.KeepOnly.Contains(int64(v.point)) })
	}
	if r := x.removals; r != nil {
		r.purgedBefore = max(r.purgedBefore, u.PurgeBefore)
		if u.KeepOnly != nil {
			r.kept = bsonproto.KeyRange{From: max(r.kept.From, u.KeepOnly.From), To: min(r.kept.To, u.KeepOnly.To)}
		}
	}
}

// lacks reports whether v is older than the entries that are being loaded, and those have said nothing about its key.
func (x *Index) lacks(v Value) bool {
	if x.removals == nil || x.removals.cover(v) {
		return false
	}
	_, found := x.values.get(v.ID())
	return !found
}

func (x *Index) set(v Value) {
	x.values.set(v)
	x.firstExpiry = min(x.firstExpiry, v.expiry())
	if x.OnChange != nil {
		x.OnChange(v.ID())
	}
}

func (x *Index) removeFunc(doomed func(Value) bool) {
	x.values.deleteFunc(func(v Value) bool {
		removes := doomed(v)
		if removes {
			x.noteRemoval(v.ID())
		}
		return removes
	})
}

func (x *Index) noteRemoval(id keyspace.KeyID) {
	if x.removals != nil {
		x.removals.ids[id] = struct{}{}
	}
	if x.OnChange != nil {
		x.OnChange(id)
	}
}

// Expire removes the values whose TTL had passed a second before a Unix time, and perhaps some whose has since.
func (x *Index) Expire(nowMicros int64) {
	if nowMicros < x.firstExpiry {
		return
	}
	x.firstExpiry = math.MaxInt64
	x.removeFunc(func(v Value) bool {
		if v.expiry() > nowMicros {
			x.firstExpiry = min(x.firstExpiry, v.expiry())
		}
		return v.expiry() <= nowMicros
	})
}

// Drop removes a value that the log has lost, unless its key has another by now.
func (x *Index) Drop(v Value) {
	if present, _ := x.values.get(v.ID()); present == v {
		x.values.delete(v.ID())
		x.noteRemoval(v.ID())
	}
}

// Applied returns the index of the last entry that was given. No value lies after it.
func (x *Index) Applied() int64 { return x.applied }

// Get returns a key's value.
func (x *Index) Get(id keyspace.KeyID) (Value, bool) { return x.values.get(id) }

// Total returns the number of the values, and the sum of their [Value.Room].
func (x *Index) Total() (count, bytes int64) { return x.values.count, x.values.bytes }

// CountIn counts the values in a range.
func (x *Index) CountIn(keys bsonproto.KeyRange) int64 {
	return x.values.countBelow(keys.To) - x.values.countBelow(keys.From)
}

// CountBefore counts the values in a range that were first stored before a Unix time.
func (x *Index) CountBefore(keys bsonproto.KeyRange, micros int64) (count int64) {
	for v := range x.values.from(keyspace.KeyID{}) {
		if v.storedMicros < micros && keys.Contains(int64(v.point)) {
			count++
		}
	}
	return count
}

// Page returns the values from an ID on, and below a point, in order. It stops at n of them, or once they take so much
// [Value.Room], and then reports that there are more.
func (x *Index) Page(from keyspace.KeyID, to int64, n int, room int64) (page []Value, more bool) {
	for v := range x.values.from(from) {
		if int64(v.point) >= to {
			break
		}
		if len(page) == n || len(page) > 0 && v.Room() > room {
			return page, true
		}
		page, room = append(page, v), room-v.Room()
	}
	return page, false
}

// Oldest returns the first n values of a range that lie after a location and before an entry, as they lie in the log.
func (x *Index) Oldest(keys bsonproto.KeyRange, after Location, before int64, n int) (oldest []Value) {
	end := Location{Entry: before}
	for v := range x.values.from(keyspace.KeyID{Point: uint32(keys.From)}) {
		if int64(v.point) >= keys.To {
			break
		}
		if at := v.Location(); at.Compare(after) > 0 && at.Compare(end) < 0 {
			oldest = append(oldest, v)
		}
		if len(oldest) == 2*n {
			slices.SortFunc(oldest, CompareLocations)
			oldest, end = oldest[:n], oldest[n].Location()
		}
	}
	slices.SortFunc(oldest, CompareLocations)
	return oldest[:min(n, len(oldest))]
}
