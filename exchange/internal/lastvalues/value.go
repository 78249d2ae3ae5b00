// Package lastvalues is the index of where the newest message of each key lies in a keyed queue's log. It does no I/O,
// and reads no clock.
//
// Only a leader has an [Index], which follows from the log: each stored message becomes its key's value, and an
// [Update] does the rest. The other replicas know a [Summary], which tells them what to retain.
package lastvalues

import (
	"cmp"
	"math"
	"time"

	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/keyspace"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// Value describes a key's newest message. It takes 40 bytes, and has no pointer.
type Value struct {
	fingerprint uint64
	entry       int64
	// storedMicros is when the message was first stored, by any Exchange.
	storedMicros    int64
	point, at, size uint32
	// ttlSeconds is rounded up, and is 0 if there is no TTL.
	ttlSeconds uint32
}

// Location is a message in the log: the index of its entry, and how many messages lie before it there.
type Location struct{ Entry, At int64 }

// Compare orders two locations, the older first.
func (a Location) Compare(b Location) int {
	if a.Entry != b.Entry {
		return cmp.Compare(a.Entry, b.Entry)
	}
	return cmp.Compare(a.At, b.At)
}

// Message is a value's message, as it was read from the log. Encoded is nil if the log no longer has it.
type Message struct {
	Origin  wire.Origin
	Encoded []byte
}

// describe returns the value of a reader's current message.
func describe(r *message.Reader, parts int, at Location, storedMicros int64) Value {
	id := keyspace.IDOf(r.Key(), parts)
	v := Value{
		fingerprint: id.Fingerprint, point: id.Point, entry: at.Entry, at: uint32(at.At),
		size: uint32(len(r.Encoded())), storedMicros: storedMicros,
	}
	if len(r.Block()) > 0 {
		if ttl := r.Attributes().TTL; ttl > 0 {
			v.ttlSeconds = uint32(min((ttl-1)/time.Second+1, math.MaxUint32))
		}
	}
	return v
}

// ID returns the ID of the value's key.
func (v Value) ID() keyspace.KeyID {
	return keyspace.KeyID{Point: v.point, Fingerprint: v.fingerprint}
}

// Location returns where the message lies.
func (v Value) Location() Location { return Location{v.entry, int64(v.at)} }

// Size returns the size of the encoded message.
func (v Value) Size() int { return int(v.size) }

// Room returns about what the value takes in the log once it is carried, with its origin and its description.
func (v Value) Room() int64 {
	const overhead = 64
	return int64(v.size) + overhead
}

// expiry returns a Unix time by which the value has expired.
func (v Value) expiry() int64 {
	if v.ttlSeconds == 0 {
		return math.MaxInt64
	}
	return v.storedMicros + int64(v.ttlSeconds)*time.Second.Microseconds()
}

// CompareLocations orders values as they lie in the log.
func CompareLocations(a, b Value) int { return a.Location().Compare(b.Location()) }

// Run returns how many of the first values fit in so many bytes with their origins. It is at least one, if there is any.
func Run(values []Value, bytes int) int {
	for i, v := range values {
		bytes -= v.Size() + wire.OriginSize
		if bytes < 0 {
			return max(i, 1)
		}
	}
	return len(values)
}
