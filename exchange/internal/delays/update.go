package delays

import (
	"cmp"
	"math"
	"slices"

	"github.com/roq-go/roq/exchange/internal/varints"
)

// Summary is all that the replicas know of the delayed messages. The checkpoint's format fixes the fields' names.
type Summary struct {
	Count, Bytes int64
	// From is the index of the log from which on the updates give every delayed message, or 0 if there is none.
	From int64
	// LastNumber is the highest [Message.Number] so far.
	LastNumber int64
}

// Change is what an update does to a [Summary]. Count and Bytes are added, and the others raise its own.
type Change Summary

// Apply takes the change in the log's entry of an index.
func (s *Summary) Apply(c Change, entry int64) {
	s.Count, s.Bytes, s.LastNumber = s.Count+c.Count, s.Bytes+c.Bytes, max(s.LastNumber, c.LastNumber)
	s.From = max(cmp.Or(s.From, entry), c.From)
	if s.Count <= 0 {
		s.Clear()
	}
}

// Clear drops all messages.
func (s *Summary) Clear() { *s = Summary{LastNumber: s.LastNumber} }

// Update is one record's change to the delayed messages.
type Update struct {
	Change
	// Removed are those that the record stores, or delays again in a new place.
	Removed []Location
	// Added describes the messages in the record's batch, if it delays them.
	Added []Message
	// WallMicros is the Unix time at which the leader wrote it. The clock of the dues was Skew ahead of that.
	WallMicros, Skew int64
}

// Remove makes u remove some messages.
func (u *Update) Remove(messages []Message) {
	for _, m := range messages {
		u.Removed = append(u.Removed, m.Location())
		u.Count, u.Bytes = u.Count-1, u.Bytes-int64(m.size)
	}
}

// Add makes u delay the next message of its batch.
func (u *Update) Add(due, number int64, size int, point int64) {
	u.Added = append(u.Added, Message{Due: due, Number: number, size: uint32(size), point: uint32(point)})
	u.Count, u.Bytes, u.LastNumber = u.Count+1, u.Bytes+int64(size), max(u.LastNumber, number)
}

// Inherit turns an earlier leader's dues into those of a clock that began at the Unix time now. If the earlier
// leader's wall clock was ahead of that, a message waits at most as long as it had left then.
func (u *Update) Inherit(now int64) {
	for i := range u.Added {
		u.Added[i].Due -= u.Skew + max(u.WallMicros-now, 0)
	}
}

// Encode returns u in varints. Locations, dues and numbers are differences from the one before. The
// points come last, and only if one is not 0.
func (u *Update) Encode() []byte {
	b := varints.Append(nil, u.Count, u.Bytes, u.From, u.LastNumber, u.WallMicros, u.Skew, int64(len(u.Removed)), int64(len(u.Added)))
	var location Location
	for _, at := range u.Removed {
		b, location = varints.Append(b, at.Entry-location.Entry, at.At-location.At), at
	}
	before := Message{Due: u.WallMicros}
	for _, m := range u.Added {
		b, before = varints.Append(b, m.Due-before.Due, m.Number-before.Number, int64(m.size)), m
	}
	if slices.ContainsFunc(u.Added, func(m Message) bool { return m.point != 0 }) {
		for _, m := range u.Added {
			b = varints.Append(b, m.Point())
		}
	}
	return b
}

func readChange(r *varints.Reader) Change {
	return Change{Count: r.Number(), Bytes: r.Number(), From: r.Number(), LastNumber: r.Number()}
}

// ParseChange decodes as much of an update as a [Summary] needs.
func ParseChange(b []byte) (Change, error) {
	r := varints.NewReader(b)
	return readChange(r), r.Err()
}

// ParseUpdate decodes what [Update.Encode] wrote.
func ParseUpdate(b []byte) (Update, error) {
	r := varints.NewReader(b)
	u := Update{Change: readChange(r), WallMicros: r.Number(), Skew: r.Number()}
	removed, added := r.Number(), r.Number()
	for at := (Location{}); removed > 0 && r.Err() == nil; removed-- {
		at = Location{at.Entry + r.Number(), at.At + r.Number()}
		u.Removed = append(u.Removed, at)
	}
	for m := (Message{Due: u.WallMicros}); added > 0 && r.Err() == nil; added-- {
		m = Message{Due: m.Due + r.Number(), Number: m.Number + r.Number(), size: uint32(r.Below(math.MaxInt32))}
		u.Added = append(u.Added, m)
	}
	if r.Left() > 0 {
		for i := range u.Added {
			u.Added[i].point = uint32(r.Below(math.MaxUint32 + 1))
		}
	}
	return u, r.Err()
}
