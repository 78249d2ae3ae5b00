package wire

import (
	"encoding/binary"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/keyspace"
)

// The frames that an Exchange of a keyed queue also sends to a publisher.
const (
	Home       Kind = 'h'
	Moved      Kind = 'm'
	Duplicates Kind = 'd'
)

// HomeFrame says which keys the Exchange takes. It is sent before any new batch is read, and after each change.
type HomeFrame keyspace.Home

// Frame encodes h.
func (h HomeFrame) Frame() Frame {
	return Frame{Kind: Home, numbers: numbers{h.Version, h.Keys.From, h.Keys.To}}
}

// Home decodes a frame of the kind [Home].
func (f Frame) Home() HomeFrame {
	return HomeFrame{Version: f.numbers[0], Keys: bsonproto.KeyRange{From: f.numbers[1], To: f.numbers[2]}}
}

// MovedFrame refuses a batch that has a key of which the Exchange is not the home. All messages before First are
// confirmed by then, and none from First on is stored, by any leader. The connection goes on: the Exchange drops all
// batches until another begins at First, so the publisher routes the messages again and numbers them from there.
type MovedFrame struct{ First int64 }

// Frame encodes m.
func (m MovedFrame) Frame() Frame { return Frame{Kind: Moved, numbers: numbers{1: m.First}} }

// Moved decodes a frame of the kind [Moved].
func (f Frame) Moved() MovedFrame { return MovedFrame{First: f.numbers[1]} }

// DuplicatesFrame comes just before the confirm of a batch, and lists those of its messages that were not stored because
// of their IDs. The others have consecutive offsets, up to that of the confirm.
type DuplicatesFrame struct {
	// First is the number of the batch's first message.
	First int64
	// Messages are in the order of the batch.
	Messages []Duplicate
}

// Duplicate is a message whose key and ID an earlier one had.
type Duplicate struct {
	// Index counts the messages before it in its batch.
	Index int64
	// Exchange, Offset and StoredMicros are the earlier message's place. A delayed one has only the first.
	Exchange, Offset, StoredMicros int64
}

const duplicateSize = 4 * 8

// MaxDuplicatesFrame bounds a [DuplicatesFrame], since a message with an ID takes at least 12 bytes of its batch.
const MaxDuplicatesFrame = Overhead + MaxBatch/12*duplicateSize

// Frame encodes d.
func (d DuplicatesFrame) Frame() Frame {
	body := make([]byte, 0, len(d.Messages)*duplicateSize)
	for _, m := range d.Messages {
		for _, n := range [...]int64{m.Index, m.Exchange, m.Offset, m.StoredMicros} {
			body = binary.BigEndian.AppendUint64(body, uint64(n))
		}
	}
	return Frame{Kind: Duplicates, numbers: numbers{1: d.First}, Body: body}
}

// Duplicates decodes a frame of the kind [Duplicates].
func (f Frame) Duplicates() DuplicatesFrame {
	d := DuplicatesFrame{First: f.numbers[1], Messages: make([]Duplicate, 0, len(f.Body)/duplicateSize)}
	for b := f.Body; len(b) >= duplicateSize; b = b[duplicateSize:] {
		number := func(i int) int64 { return int64(binary.BigEndian.Uint64(b[8*i:])) }
		d.Messages = append(d.Messages, Duplicate{number(0), number(1), number(2), number(3)})
	}
	return d
}
