// Package ids has the IDs of messages that an Exchange of a keyed queue remembers: the leader's table (table.go) and its
// index (index.go), the records from which a next leader rebuilds those (update.go), and the list of a batch's
// duplicates (duplicates.go). It does no I/O and reads no clock.
//
// Ages go by the log's own clock, in microseconds. Each leader continues that from the last record, at the rate of its
// steady clock. So it can lose time but never gain any, and no wall clock can end a window early.
package ids

import "github.com/cespare/xxhash/v2"

// ID stands for a message's whole key and ID. It is 96 bits of their hash, and the key's point.
type ID struct {
	high       uint64
	low, point uint32
}

// Point returns the point of the message's key.
func (id ID) Point() int64 { return int64(id.point) }

// Hasher makes IDs, in memory that it reuses. Stored data depends on its results, so those must never change.
type Hasher struct {
	input  []byte
	seeded xxhash.Digest
}

const secondSeed = 0x9e3779b97f4a7c15

// Hash returns the ID of a message.
func (h *Hasher) Hash(point int64, key, id []byte) ID {
	h.input = append(append(append(h.input[:0], key...), id...), byte(len(id))) // The size says where the key ends.
	h.seeded.ResetWithSeed(secondSeed)
	_, _ = h.seeded.Write(h.input) // It cannot fail.
	return ID{high: xxhash.Sum64(h.input), low: uint32(h.seeded.Sum64()), point: uint32(point)}
}

// Place says where and when a message was stored. A delayed message has only an Exchange.
type Place struct{ Exchange, Offset, Micros int64 }
