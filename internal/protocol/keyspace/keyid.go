package keyspace

import (
	"cmp"
	"encoding/binary"
	"math"

	"github.com/cespare/xxhash/v2"
)

// KeyID stands for a whole key. Its order is that of the key space, and is the same at every Exchange. Stored data
// depends on it, so it must never change.
type KeyID struct {
	// Point is that of the ordering key, and Fingerprint an independent hash of the whole key.
	Point       uint32
	Fingerprint uint64
}

// KeyIDSize is the size of an encoded [KeyID].
const KeyIDSize = 12

// IDOf returns the ID of a key, given the number of parts in its ordering key.
func IDOf(key []byte, parts int) KeyID {
	var d xxhash.Digest
	d.ResetWithSeed(1)
	_, _ = d.Write(key) // It never fails.
	return KeyID{Point: uint32(HashOf(key, parts).Point()), Fingerprint: d.Sum64()}
}

// Compare orders two IDs.
func (a KeyID) Compare(b KeyID) int {
	if a.Point != b.Point {
		return cmp.Compare(a.Point, b.Point)
	}
	return cmp.Compare(a.Fingerprint, b.Fingerprint)
}

// Next returns the lowest ID above a, or a if there is none.
func (a KeyID) Next() KeyID {
	switch {
	case a.Fingerprint < math.MaxUint64:
		return KeyID{a.Point, a.Fingerprint + 1}
	case a.Point < math.MaxUint32:
		return KeyID{Point: a.Point + 1}
	}
	return a
}

// Append appends the ID's bytes.
func (a KeyID) Append(b []byte) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(b, a.Point), a.Fingerprint)
}

// ParseKeyID reads what [KeyID.Append] has written. It reports false if b has another size.
func ParseKeyID(b []byte) (KeyID, bool) {
	if len(b) != KeyIDSize {
		return KeyID{}, false
	}
	return KeyID{binary.BigEndian.Uint32(b), binary.BigEndian.Uint64(b[4:])}, true
}
