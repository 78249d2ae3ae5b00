package wire

import (
	"fmt"
	"slices"

	"github.com/klauspost/compress/s2"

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
	// InDoubt says that another Exchange may have taken the batch, so that its jobs may have run.
	InDoubt bool
	// Codec says how Batch.Frames is compressed.
	Codec Codec
	Batch message.Batch
}

// Frame encodes b.
func (b BatchFrame) Frame() Frame {
	return Frame{Kind: Batch, codec: b.Codec, numbers: numbers{boolNumber(b.InDoubt), b.First, b.Batch.Count, 0, b.SentMicros}, Body: b.Batch.Bytes}
}

// Batch decodes a frame of the kind [Batch].
func (f Frame) Batch() BatchFrame {
	return BatchFrame{
		First: f.numbers[1], SentMicros: f.numbers[4], InDoubt: f.numbers[0] != 0,
		Codec: f.codec, Batch: message.Batch{Bytes: f.Body, Count: f.numbers[2]},
	}
}

// ConfirmFrame confirms messages. A transient Exchange repeats it while the publisher is held back, and
// a durable one at least every [MaxSilence].
type ConfirmFrame struct {
	// Next is the number of the first message that is not confirmed.
	Next int64
	// Offset is a place in the Exchange's stream at or after the last confirmed message. From a durable
	// Exchange it is that message's own, unless the message is delayed, and StoredMicros is its Unix time.
	Offset, StoredMicros int64
	// End, from a durable Exchange, is an offset after which all the publisher's later messages will lie.
	End int64
	// Subscribers is how many subscribers and workers are attached to a transient Exchange.
	Subscribers int64
}

// Frame encodes c.
func (c ConfirmFrame) Frame() Frame {
	return Frame{Kind: Confirm, numbers: numbers{c.End, c.Next, c.Subscribers, c.Offset, c.StoredMicros}}
}

// Confirm decodes a frame of the kind [Confirm].
func (f Frame) Confirm() ConfirmFrame {
	return ConfirmFrame{End: f.numbers[0], Next: f.numbers[1], Subscribers: f.numbers[2], Offset: f.numbers[3], StoredMicros: f.numbers[4]}
}

// RefusalFrame refuses a batch and all that follow it. It is the last frame of its connection.
type RefusalFrame struct {
	// First is the number of the batch's first message.
	First int64
	// Full says that a durable Exchange has no room, and Stopping, from level 2, that a transient one stops.
	// All messages before First are then confirmed, and Offset is as in a [ConfirmFrame]. Without either,
	// the batch could not be decoded.
	Full, Stopping bool
	Offset         int64
	Reason         string
}

// Frame encodes r.
func (r RefusalFrame) Frame() Frame {
	return Frame{Kind: Refusal, numbers: numbers{1: r.First, 2: boolNumber(r.Full), 3: r.Offset, 4: boolNumber(r.Stopping)}, Body: []byte(r.Reason)}
}

// Error makes a refusal the error of the step that has refused the batch.
func (r RefusalFrame) Error() string { return r.Reason }

// Refusal decodes a frame of the kind [Refusal].
func (f Frame) Refusal() RefusalFrame {
	return RefusalFrame{First: f.numbers[1], Full: f.numbers[2] == 1, Stopping: f.numbers[4] == 1, Offset: f.numbers[3], Reason: string(f.Body)}
}

// PublisherID names a Go publisher. Chosen is the ID in its Hello. UserBound is derived from that
// and its user's name, so that no other user can have it.
type PublisherID struct{ Chosen, UserBound uint64 }

// ForLevel returns the ID by which the hosts of a cluster at this level know the publisher.
func (p PublisherID) ForLevel(clusterLevel int) uint64 {
	if clusterLevel > level.First {
		return p.UserBound
	}
	return p.Chosen
}

// Codec says how a batch's body is compressed.
type Codec byte

// The codecs.
const (
	Raw Codec = 0 // not compressed
	S2  Codec = 1 // one S2 block
)

// minCompressed is the size under which a body fits one packet anyway.
const minCompressed = 512

// Compressor compresses one body after another. The zero value is ready for use.
type Compressor struct{ buffer []byte }

// Compress returns the form of body to send, which is valid until the next call. A body that is
// small, or would shrink by less than an eighth, stays as it is.
func (c *Compressor) Compress(body []byte) (Codec, []byte) {
	room := s2.MaxEncodedLen(len(body))
	if len(body) < minCompressed || room < 0 {
		return Raw, body
	}
	buffer := slices.Grow(c.buffer, room)
	if len(body) <= MaxBatch { // the memory for one large message is not worth keeping
		c.buffer = buffer
	}
	if block := s2.Encode(buffer[:room], body); len(block) <= len(body)-len(body)/8 {
		return S2, block
	}
	return Raw, body
}

// DecodedSize returns the size that a compressed body declares, if that is within limit.
func DecodedSize(codec Codec, body []byte, limit int) (int, error) {
	if codec != S2 {
		return 0, fmt.Errorf("a batch has the unknown codec %d: upgrade roqd, or publish without compression", codec)
	}
	size, err := s2.DecodedLen(body)
	if err != nil {
		return 0, corrupt(err)
	}
	if size > limit {
		return 0, fmt.Errorf("a compressed batch declares %d bytes, and the limit is %d: see --max-message", size, limit)
	}
	return size, nil
}

// Decode decompresses body into dst, whose length is its [DecodedSize].
func Decode(dst, body []byte) error {
	if _, err := s2.Decode(dst, body); err != nil {
		return corrupt(err)
	}
	return nil
}

func corrupt(err error) error { return fmt.Errorf("a compressed batch is corrupt: %w", err) }
