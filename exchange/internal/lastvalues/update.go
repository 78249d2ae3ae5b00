package lastvalues

import (
	"math"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/varints"
	"github.com/roq-go/roq/internal/protocol/keyspace"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// Summary is what all replicas know of the values. It is zero until a leader has written one.
type Summary struct {
	// From is the oldest entry that is needed. The entries from ScanFrom on are enough to build the index.
	From, ScanFrom int64
	// Count and Bytes are those of the values when the summary was written.
	Count, Bytes int64
}

// Update is the part of a record that changes the index.
type Update struct {
	// Summary, unless it is zero, replaces the replicas'.
	Summary Summary
	// PurgeBefore, unless it is 0, removes the values that were first stored before this Unix time.
	PurgeBefore int64
	// KeepOnly, if it is set, removes the values outside a range.
	KeepOnly  *bsonproto.KeyRange
	Forgotten []keyspace.KeyID
	// Described repeats a part of the index, for the next leader.
	Described []Value
	// Origins has one for each of the record's messages, which become their keys' values. If CarriedAsOf is not 0, they
	// are copies of the values after the entry of that index, and count only where nothing has happened to a key since.
	Origins     []wire.Origin
	CarriedAsOf int64
}

// Encode returns u as varints, and the IDs as they are.
func (u Update) Encode() []byte {
	b := varints.Append(nil, u.Summary.From, u.Summary.ScanFrom, u.Summary.Count, u.Summary.Bytes, u.PurgeBefore, u.CarriedAsOf)
	if u.KeepOnly == nil {
		b = varints.Append(b, 0)
	} else {
		b = varints.Append(b, 1, u.KeepOnly.From, u.KeepOnly.To)
	}
	b = varints.Append(b, int64(len(u.Forgotten)))
	for _, id := range u.Forgotten {
		b = id.Append(b)
	}
	b = varints.Append(b, int64(len(u.Described)))
	for _, v := range u.Described {
		b = varints.Append(v.ID().Append(b), v.entry, int64(v.at), int64(v.size), v.storedMicros, int64(v.ttlSeconds))
	}
	b = varints.Append(b, int64(len(u.Origins)))
	var last wire.Origin
	for _, o := range u.Origins {
		b = varints.Append(b, o.Exchange, o.Epoch, o.Offset-last.Offset, o.StoredMicros-last.StoredMicros, o.SentMicros-last.SentMicros)
		last = o
	}
	return b
}

// ParseSummary returns only the summary of an encoded update.
func ParseSummary(b []byte) (Summary, error) {
	r := varints.NewReader(b)
	s := readSummary(r)
	return s, r.Err()
}

func readSummary(r *varints.Reader) Summary {
	return Summary{From: r.Number(), ScanFrom: r.Number(), Count: r.Number(), Bytes: r.Number()}
}

// ParseUpdate decodes what [Update.Encode] has returned.
func ParseUpdate(b []byte) (Update, error) {
	r := varints.NewReader(b)
	count := func() int64 { return r.Below(int64(r.Left())) }
	small := func() uint32 { return uint32(r.Below(math.MaxUint32 + 1)) }
	id := func() keyspace.KeyID {
		id, _ := keyspace.ParseKeyID(r.Bytes(keyspace.KeyIDSize)) // The reader keeps the error.
		return id
	}
	u := Update{Summary: readSummary(r), PurgeBefore: r.Number(), CarriedAsOf: r.Number()}
	if r.Below(2) == 1 {
		u.KeepOnly = &bsonproto.KeyRange{From: r.Number(), To: r.Number()}
	}
	for n := count(); n > 0 && r.Err() == nil; n-- {
		u.Forgotten = append(u.Forgotten, id())
	}
	for n := count(); n > 0 && r.Err() == nil; n-- {
		key := id()
		u.Described = append(u.Described, Value{
			fingerprint: key.Fingerprint, point: key.Point,
			entry: r.Number(), at: small(), size: small(), storedMicros: r.Number(), ttlSeconds: small(),
		})
	}
	var o wire.Origin
	for n := count(); n > 0 && r.Err() == nil; n-- {
		o = wire.Origin{
			Exchange: r.Number(), Epoch: r.Number(), Offset: o.Offset + r.Number(),
			StoredMicros: o.StoredMicros + r.Number(), SentMicros: o.SentMicros + r.Number(),
		}
		u.Origins = append(u.Origins, o)
	}
	return u, r.Err()
}
