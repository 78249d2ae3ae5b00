package wire

import (
	"encoding/binary"
	"fmt"
	"time"

	"github.com/roq-go/roq/internal/message/framing"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const (
	// MaxKey bounds the key of a Go publisher's message.
	MaxKey = 32 << 10
	// MonitorSilence is how long a client waits for a [Notice] before it looks for the Monitor again.
	MonitorSilence = 2500 * time.Millisecond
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
	return h.AppendBare(framing.AppendHeader(dst, HeaderSize+bodySize, false))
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

// Overrun is the error with which a handler gives a job back while its worker is still busy with it.
// The slot stays taken until Over is closed, so that other jobs do not time out waiting behind it.
type Overrun struct {
	Cause error
	Over  <-chan struct{}
}

func (o *Overrun) Error() string { return o.Cause.Error() }
