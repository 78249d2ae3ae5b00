package wire

import (
	"encoding/binary"
	"fmt"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/message/framing"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// The limits and intervals that both sides of a connection rely on.
const (
	// HeaderSize is the length of a frame's header: its kind, a codec and five numbers.
	HeaderSize = 2 + 5*8
	// Overhead is the room for key, ID and framing beside a payload of the greatest size.
	Overhead = 64 << 10
	// MaxBatch bounds the size of a batch, unless the batch is one message.
	MaxBatch = zmtp.ChunkSize
	// MaxFences bounds the fences in a publisher's [Hello].
	MaxFences = 32
	// ProgressInterval is how often a subscriber that is reading sends [Progress].
	ProgressInterval = 200 * time.Millisecond
	// MaxSilence is the longest that a durable Exchange's leader sends a client nothing. It fills
	// the silence with a [Confirm] to a publisher, and a [Mark] to any other.
	MaxSilence = 500 * time.Millisecond
	// ResendHorizon is how long an Exchange can recognise an absent publisher's resends.
	ResendHorizon = 10 * time.Minute
)

// Kind is the type of a frame.
type Kind byte

// Unexpected returns the error for a frame that its reader does not know. Reconnecting cannot cure it.
func (k Kind) Unexpected() error {
	return bsonproto.Failf(bsonproto.ReasonInvalid, "a frame of the kind %q is unknown to this version of RoQ: upgrade it", byte(k))
}

// Frame is the encoded form of all that a Go client and an Exchange send each other after the [Welcome].
// It travels as one ZMTP frame, and a batch in its Body is itself a series of ZMTP frames.
// The meaning of the header's numbers depends on the kind, so a frame that has any is built from its
// typed form, as in ConfirmFrame{...}.Frame(), and read through the method named after its kind, as in
// f.Confirm().
type Frame struct {
	Kind    Kind
	codec   Codec
	numbers numbers
	Body    []byte
}

type numbers [5]int64

// AppendHeader appends the start of the frame, for a body of bodySize bytes that the caller writes next.
func (f Frame) AppendHeader(dst []byte, bodySize int) []byte {
	dst = append(framing.AppendHeader(dst, HeaderSize+bodySize, false), byte(f.Kind), byte(f.codec))
	for _, n := range f.numbers {
		dst = binary.BigEndian.AppendUint64(dst, uint64(n))
	}
	return dst
}

// Append appends the whole frame.
func (f Frame) Append(dst []byte) []byte { return append(f.AppendHeader(dst, len(f.Body)), f.Body...) }

// Write queues the frame on a connection.
func (f Frame) Write(c *zmtp.Conn) error {
	return c.Write(f.AppendHeader(make([]byte, 0, framing.LongHeader+HeaderSize), len(f.Body)), f.Body)
}

// ReadFrame returns the next frame. Its body is valid until the connection is read again.
func ReadFrame(c *zmtp.Conn, limit int) (Frame, error) {
	b, err := ReceiveOne(c, limit)
	if err != nil {
		return Frame{}, err
	}
	return ParseFrame(b)
}

// ParseFrame decodes the content of one ZMTP frame. The body is a part of b.
func ParseFrame(b []byte) (Frame, error) {
	if len(b) < HeaderSize {
		return Frame{}, fmt.Errorf("a frame of %d bytes has no room for its header", len(b))
	}
	f := Frame{Kind: Kind(b[0]), codec: Codec(b[1]), Body: b[HeaderSize:]}
	for i := range f.numbers {
		f.numbers[i] = int64(binary.BigEndian.Uint64(b[2+8*i:]))
	}
	return f, nil
}

func boolNumber(b bool) int64 {
	if b {
		return 1
	}
	return 0
}
