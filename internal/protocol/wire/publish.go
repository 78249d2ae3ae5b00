package wire

import (
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/level"
)

// The frames between a publisher and an Exchange. A publisher numbers its messages consecutively.
const (
	Batch   Kind = 'B' // from the publisher
	Goodbye Kind = 'X' // from the publisher: all is confirmed, so the Exchange may forget it
	Confirm Kind = 'C' // from the Exchange
	Refusal Kind = 'R' // from the Exchange
)

// BatchFrame carries messages to an Exchange.
type BatchFrame struct {
	// First is the number of the first message, and SentMicros the Unix time at which that was published.
	First, SentMicros int64
	// Codec says how Batch.Frames is compressed.
	Codec Codec
	Batch message.Batch
}

// Frame encodes b.
func (b BatchFrame) Frame() Frame {
	return Frame{Kind: Batch, codec: b.Codec, numbers: numbers{1: b.First, 2: b.Batch.Count, 4: b.SentMicros}, Body: b.Batch.Frames}
}

// Batch decodes a frame of the kind [Batch].
func (f Frame) Batch() BatchFrame {
	return BatchFrame{First: f.numbers[1], SentMicros: f.numbers[4], Codec: f.codec, Batch: message.Batch{Frames: f.Body, Count: f.numbers[2]}}
}

// ConfirmFrame confirms messages. A transient Exchange repeats it while the publisher is held back, and
// a durable one at least every [PulseInterval].
type ConfirmFrame struct {
	// Next is the number of the first message that is not confirmed.
	Next int64
	// Offset is a place in the Exchange's stream at or after the last confirmed message.
	Offset int64
	// Subscribers is how many are attached to a transient Exchange.
	Subscribers int64
}

// Frame encodes c.
func (c ConfirmFrame) Frame() Frame {
	return Frame{Kind: Confirm, numbers: numbers{1: c.Next, 2: c.Subscribers, 3: c.Offset}}
}

// Confirm decodes a frame of the kind [Confirm].
func (f Frame) Confirm() ConfirmFrame {
	return ConfirmFrame{Next: f.numbers[1], Subscribers: f.numbers[2], Offset: f.numbers[3]}
}

// RefusalFrame refuses a batch and all that follow it. It is the last frame of its connection.
type RefusalFrame struct {
	// First is the number of the batch's first message.
	First int64
	// Full says that a durable Exchange has no room. All messages before First are then confirmed, and
	// Offset is as in a [ConfirmFrame]. Without Full, the batch could not be decoded.
	Full   bool
	Offset int64
	Reason string
}

// Frame encodes r.
func (r RefusalFrame) Frame() Frame {
	return Frame{Kind: Refusal, numbers: numbers{1: r.First, 2: boolNumber(r.Full), 3: r.Offset}, Body: []byte(r.Reason)}
}

// Error makes a refusal the error of the step that has refused the batch.
func (r RefusalFrame) Error() string { return r.Reason }

// Refusal decodes a frame of the kind [Refusal].
func (f Frame) Refusal() RefusalFrame {
	return RefusalFrame{First: f.numbers[1], Full: f.numbers[2] == 1, Offset: f.numbers[3], Reason: string(f.Body)}
}

// PublisherID names a Go publisher. Claimed is the ID that it has chosen. Owned is derived from that
// and its user's name, so that no other user can have it.
type PublisherID struct{ Claimed, Owned uint64 }

// At returns the ID by which the hosts of a cluster at this level know the publisher.
func (p PublisherID) At(clusterLevel int) uint64 {
	if clusterLevel > level.First {
		return p.Owned
	}
	return p.Claimed
}
