// Package names keeps the positions and leases of a durable Exchange's named subscribers. It does no I/O,
// and reads no clock.
//
// A position covers all Exchanges of the queue, and has a version. The GCM and each Exchange have a copy,
// and the newest one counts. So one record commits a position whole, wherever it is stored.
package names

import (
	"maps"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/varints"
)

// Entry is all that the log keeps of one name. Each record replaces it.
type Entry struct {
	// Serial counts the name's records. An entry in which it is 0 removes the name.
	Serial int64
	// Holder is the last to have acquired the lease, or 0 if that has released it.
	Holder int64
	// Position has the name's ID, but not the name.
	Position bsonproto.NamedSubscriber
}

// Append appends e as a series of varints.
func (e Entry) Append(b []byte) []byte {
	p := e.Position
	b = varints.Append(b, p.ID, e.Serial, e.Holder, p.Generation, p.Sequence, p.LastEpoch)
	if size := int64(len(p.NextValue)); size > 0 { // No count of starts is negative.
		b = append(varints.Append(b, -size), p.NextValue...)
	}
	b = varints.Append(b, int64(len(p.Starts)))
	for i, start := range p.Starts {
		b = varints.Append(b, start.Epoch, start.Offset, p.Histories[i])
	}
	return b
}

func readEntry(r *varints.Reader) (e Entry) {
	p := &e.Position
	p.ID, e.Serial, e.Holder = r.Number(), r.Number(), r.Number()
	p.Generation, p.Sequence, p.LastEpoch = r.Number(), r.Number(), r.Number()
	if peek := *r; peek.Number() < 0 {
		p.NextValue = slices.Clone(r.Bytes(-r.Number()))
	}
	for range r.Below(int64(r.Left())) {
		p.Starts = append(p.Starts, bsonproto.End{Epoch: r.Number(), Offset: r.Number()})
		p.Histories = append(p.Histories, r.Number())
	}
	return e
}

// State is what the replicas agree on. The zero value has no names.
type State struct{ entries map[int64]Entry }

// Entry returns the entry of the name with this ID, which is empty if it has none.
func (s *State) Entry(id int64) Entry {
	e := s.entries[id]
	e.Position.ID = id
	return e
}

// IDs returns the IDs of the names that have an entry, in order.
func (s *State) IDs() []int64 { return slices.Sorted(maps.Keys(s.entries)) }

// Apply changes s by the entries in a record.
func (s *State) Apply(update []byte) error {
	for r := varints.NewReader(update); r.Left() > 0; {
		e := readEntry(r)
		if r.Err() != nil {
			return r.Err()
		}
		if s.entries == nil {
			s.entries = map[int64]Entry{}
		}
		if e.Serial == 0 {
			delete(s.entries, e.Position.ID)
		} else {
			s.entries[e.Position.ID] = e
		}
	}
	return nil
}

// Encode returns s for a checkpoint, or nil if it is empty.
func (s *State) Encode() (b []byte) {
	for _, id := range s.IDs() {
		b = s.entries[id].Append(b)
	}
	return b
}

// Decode reads what Encode has returned.
func (s *State) Decode(b []byte) error {
	*s = State{}
	return s.Apply(b)
}
