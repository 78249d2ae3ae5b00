// Package keyspace has the decisions of a keyed queue: the point of a key (hash.go), which Exchange is the home
// of which points (keymap.go), and how a range passes from one home to the next (handover.go). It does no I/O.
package keyspace

import (
	"bytes"

	"github.com/cespare/xxhash/v2"

	"github.com/roq-go/roq/bsonproto"
)

// Hash stands for an ordering key. Stored data depends on it, so it must never change.
type Hash uint64

// HashOf returns the hash of the ordering key of key.
func HashOf(key []byte, parts int) Hash { return Hash(xxhash.Sum64(OrderingKey(key, parts))) }

// Point returns the place of h in the key space.
func (h Hash) Point() int64 { return int64(h >> 32) }

// OrderingKey returns so many of a key's first dot-separated parts. If parts is 0, or the key has no more, it returns the key.
func OrderingKey(key []byte, parts int) []byte {
	for end := 0; parts > 0; end++ {
		dot := bytes.IndexByte(key[end:], '.')
		if dot < 0 {
			break
		}
		end, parts = end+dot, parts-1
		if parts == 0 {
			return key[:end]
		}
	}
	return key
}

// All returns the whole key space.
func All() bsonproto.KeyRange { return bsonproto.KeyRange{To: bsonproto.KeyPoints} }

// Span returns the smallest range that covers a and b.
func Span(a, b bsonproto.KeyRange) bsonproto.KeyRange {
	switch {
	case a.IsEmpty():
		return b
	case b.IsEmpty():
		return a
	}
	return bsonproto.KeyRange{From: min(a.From, b.From), To: max(a.To, b.To)}
}

// without returns what is left of r after a range at either of its ends has gone.
func without(r, end bsonproto.KeyRange) bsonproto.KeyRange {
	switch {
	case r == end:
		return bsonproto.KeyRange{}
	case r.From == end.From:
		return bsonproto.KeyRange{From: end.To, To: r.To}
	}
	return bsonproto.KeyRange{From: r.From, To: end.From}
}
