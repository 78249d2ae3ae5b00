package wire

import (
	"encoding/binary"
	"fmt"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// Kind says what a frame between a Go client and an Exchange is, and which fields it uses.
type Kind byte

// Unexpected returns the error for a frame that its reader does not know. Reconnecting cannot cure it.
func (k Kind) Unexpected() error {
	return bsonproto.Failf(bsonproto.ReasonInvalid, "a frame of the kind %q is unknown to this version of RoQ: upgrade it", byte(k))
}

// From a publisher.
const (
	// Batch has Count messages as its body, numbered from Seq, the first of them published at Sent.
	Batch Kind = 'B'
	// Goodbye says that all is confirmed, so the Exchange may forget the publisher.
	Goodbye Kind = 'X'
)

// To a publisher.
const (
	// Confirm covers all messages before Seq. The last lies at or before Offset, and Count
	// subscribers are attached. It is repeated while the publisher is held back.
	Confirm Kind = 'C'
	// Refusal has as its body the reason why a batch could not be decoded. It is the last frame.
	Refusal Kind = 'R'
)

// To a subscriber. Each of these moves its stream to Offset.
const (
	// Messages has the matching part of one batch as its body, and that batch's Publisher, Seq and
	// Sent. Publisher is 0 for messages from a plain port.
	Messages Kind = 'M'
	// Mark stands for messages that were not for this subscriber, and Count that it was too slow for.
	Mark Kind = 'O'
	// Fence has positions in other streams as its body, to be passed before this one goes on.
	Fence Kind = 'F'
	// History says that what follows is of the history Seq. A subscriber gets it from level 2 on.
	History Kind = 'H'
	// End is the stream's last frame.
	End Kind = 'E'
)

// From a subscriber.
const (
	// Progress says that the program still reads, from whichever Exchange.
	Progress Kind = 'P'
)

const (
	// MaxKey bounds the key of a Go publisher's message.
	MaxKey = 32 << 10
	// Overhead is the room for key, ID and framing beside a payload of the greatest size.
	Overhead = 64 << 10
	// MaxBatch bounds the body of a batch, unless that is one message.
	MaxBatch = zmtp.ChunkSize
	// HeaderSize is the length of an encoded [Header].
	HeaderSize = 2 + 5*8
	// MaxFences bounds the positions that one publisher carries.
	MaxFences = 32
	// ProgressInterval is how often a subscriber that reads says so.
	ProgressInterval = 200 * time.Millisecond
	// PulseInterval is the longest that a durable Exchange's leader is silent toward a client.
	PulseInterval = 500 * time.Millisecond
	// PublisherMemory is how long an Exchange can recognise an absent publisher's resends.
	PublisherMemory = 10 * time.Minute
)

// DeliveryLimit bounds a frame to a subscriber: a chunk whose messages were each given an empty ID,
// and one message of the greatest size.
func DeliveryLimit(maxPayload int) int { return 2*MaxBatch + maxPayload + 2*Overhead }

// Header starts every frame. Messages in a body are ZMTP frames: key, publisher ID, payload, and
// perhaps a send time, just as a plain subscriber gets them.
type Header struct {
	Kind      Kind
	Codec     Codec
	Publisher uint64
	Seq       int64
	Count     int64
	Offset    int64
	Sent      int64 // Unix microseconds
}

// Append appends the start of a frame whose body of bodySize bytes is to follow.
func (h *Header) Append(dst []byte, bodySize int) []byte {
	return h.AppendBare(zmtp.AppendHeader(dst, HeaderSize+bodySize, false))
}

// AppendBare appends the header alone, as [Parse] takes it.
func (h *Header) AppendBare(dst []byte) []byte {
	dst = append(dst, byte(h.Kind), byte(h.Codec))
	dst = binary.BigEndian.AppendUint64(dst, h.Publisher)
	for _, field := range [...]int64{h.Seq, h.Count, h.Offset, h.Sent} {
		dst = binary.BigEndian.AppendUint64(dst, uint64(field))
	}
	return dst
}

// Write queues one frame.
func Write(c *zmtp.Conn, h Header, body []byte) error {
	return c.Write(h.Append(make([]byte, 0, HeaderSize+9), len(body)), body)
}

// Read returns the next frame. Its body is valid until the connection is read again.
func Read(c *zmtp.Conn, limit int) (Header, []byte, error) {
	frame, err := receiveOne(c, limit)
	if err != nil {
		return Header{}, nil, err
	}
	return Parse(frame)
}

// Parse splits a frame into its header and body.
func Parse(frame []byte) (Header, []byte, error) {
	if len(frame) < HeaderSize {
		return Header{}, nil, fmt.Errorf("a frame of %d bytes has no room for its header", len(frame))
	}
	field := func(i int) int64 { return int64(binary.BigEndian.Uint64(frame[2+8*i:])) }
	h := Header{
		Kind: Kind(frame[0]), Codec: Codec(frame[1]),
		Publisher: uint64(field(0)), Seq: field(1), Count: field(2), Offset: field(3), Sent: field(4),
	}
	return h, frame[HeaderSize:], nil
}

// AppendPosition appends p to the body of a [Fence].
func AppendPosition(dst []byte, p Position) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(dst, uint64(p.Epoch)), uint64(p.Offset))
}

// Positions returns the positions in the body of a [Fence].
func Positions(body []byte) []Position {
	var all []Position
	for ; len(body) >= 16; body = body[16:] {
		all = append(all, Position{int64(binary.BigEndian.Uint64(body)), int64(binary.BigEndian.Uint64(body[8:]))})
	}
	return all
}
