package wire

import (
	"encoding/binary"
	"iter"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/keyspace"
)

// The frames of the service [Unfinished]. The former home sends its first answer unasked, and each further one after an
// Ask, once that differs from the last. An answer is any number of Heads, and a Scanned. Meanwhile it sends a [Mark].
const (
	Ask     Kind = 'a'
	Heads   Kind = 'u'
	Scanned Kind = 's'
)

const (
	// MaxHeads bounds the heads in one frame.
	MaxHeads = 4096
	// MaxHeadsFrame is the size of a frame with that many.
	MaxHeadsFrame = HeaderSize + MaxHeads*headSize

	headSize = 2 * 8
)

// ProgressQuery asks which of some Keys have unfinished jobs up to the offset Last. An answer is of no use unless it
// reaches the offset First.
type ProgressQuery struct {
	Keys  bsonproto.KeyRange `bson:"keys"`
	First int64              `bson:"first"`
	Last  int64              `bson:"last"`
	// HoldOnDead is the caller's setting, which the former home must have too.
	HoldOnDead bool `bson:"holdOnDead,omitempty"`
}

// Head says that a key may have unfinished jobs from an offset on.
type Head struct {
	Key    keyspace.Hash
	Offset int64
}

// HeadsFrame is a part of a list of heads, which is sorted by key.
type HeadsFrame []Head

// Frame encodes h.
func (h HeadsFrame) Frame() Frame {
	body := make([]byte, 0, len(h)*headSize)
	for _, head := range h {
		body = AppendOffset(binary.BigEndian.AppendUint64(body, uint64(head.Key)), head.Offset)
	}
	return Frame{Kind: Heads, Body: body}
}

// Heads decodes a frame of the kind [Heads].
func (f Frame) Heads() iter.Seq[Head] {
	return func(yield func(Head) bool) {
		for b := f.Body; len(b) >= headSize; b = b[headSize:] {
			if !yield(Head{keyspace.Hash(binary.BigEndian.Uint64(b)), int64(binary.BigEndian.Uint64(b[8:]))}) {
				return
			}
		}
	}
}

// ScannedFrame says that all jobs up to an offset have ended for good, but for those of the heads before it.
type ScannedFrame struct{ Offset int64 }

// Frame encodes s.
func (s ScannedFrame) Frame() Frame { return Frame{Kind: Scanned, numbers: numbers{3: s.Offset}} }

// Scanned decodes a frame of the kind [Scanned].
func (f Frame) Scanned() ScannedFrame { return ScannedFrame{Offset: f.numbers[3]} }
