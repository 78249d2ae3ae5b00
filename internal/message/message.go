// Package message is the one codec for RoQ's messages and batches, and the one [Filter] that matches
// their keys. It does no I/O.
//
// A message is three ZMTP frames: key, publisher ID and payload. A plain ZeroMQ publisher may add a
// fourth, the send time, and a Go publisher may put a block of [Attributes] before them. A message has
// this form from the publisher to the disk and the subscriber.
package message

import (
	"fmt"

	"github.com/roq-go/roq/internal/message/framing"
)

// The frames of a message.
const (
	keyFrame = iota
	publisherFrame
	payloadFrame
	timeFrame
)

// timeSize is the size of a send time, which is in Unix milliseconds.
const timeSize = 8

// Layout locates the parts of one message in a buffer, without copying or allocating. After Scan, the
// methods that take b must be given the buffer that was scanned.
type Layout struct{ framing.Layout }

// Key returns the message's key.
func (l *Layout) Key(b []byte) []byte { return l.Frame(b, keyFrame) }

// Publisher returns the ID of the message's publisher.
func (l *Layout) Publisher(b []byte) []byte { return l.Frame(b, publisherFrame) }

// PayloadSize returns the length of the message's payload.
func (l *Layout) PayloadSize() int { return l.FrameSize(payloadFrame) }

func (l *Layout) hasTime() bool { return l.Frames > timeFrame && l.FrameSize(timeFrame) == timeSize }

// Valid reports whether the scanned frames are a message with a payload of at most maxPayload bytes.
func (l *Layout) Valid(maxPayload int) bool {
	return (l.Frames == timeFrame || l.Frames == timeFrame+1 && l.hasTime()) && l.PayloadSize() <= maxPayload
}

// Fault tells the author of a plain publisher why the scanned frames are not Valid.
func (l *Layout) Fault(maxPayload int) string {
	switch {
	case l.Frames < 2 || l.Frames > timeFrame+1:
		return fmt.Sprintf("it has %d frames; send key, ID, payload and perhaps a time, or key and payload", l.Frames)
	case l.Frames > timeFrame && !l.hasTime():
		return fmt.Sprintf("its fourth frame has %d bytes, but a send time has %d", l.FrameSize(timeFrame), timeSize)
	default:
		return fmt.Sprintf("its payload is over the limit of %d bytes (--max-message)", maxPayload)
	}
}

// ScanSmall is a much cheaper [Layout] for the commonest message, three frames of under 256 bytes, at
// the start of b. It returns a size of 0 for any other message, and near the end of b.
func ScanSmall(b []byte) (key []byte, payloadSize, size int) {
	const header = framing.ShortHeader
	if len(b) < 3*(header+255) {
		return nil, 0, 0
	}
	second := header + int(b[1])
	third := second + header + int(b[second+1])
	if b[0] != framing.FlagMore || b[second] != framing.FlagMore || b[third] != 0 {
		return nil, 0, 0
	}
	payloadSize = int(b[third+1])
	return b[header:second], payloadSize, third + header + payloadSize
}

// Batch is a sequence of messages. The zero value is empty.
type Batch struct {
	// Bytes holds the messages back to back.
	Bytes []byte
	// Count is the number of messages.
	Count int64
}

// Append adds a message to the batch.
func (b *Batch) Append(key, publisher, payload []byte) {
	frames := framing.AppendFrame(b.Bytes, key, true)
	frames = framing.AppendFrame(frames, publisher, true)
	b.Bytes = framing.AppendFrame(frames, payload, false)
	b.Count++
}

// AppendWith adds a message whose attributes are in a block from [Attributes.AppendBlock].
func (b *Batch) AppendWith(block, key, publisher, payload []byte) {
	if len(block) > 0 {
		b.Bytes = append(b.Bytes, block...)
	}
	b.Append(key, publisher, payload)
}

// Skip returns the batch without its first n messages.
func (b Batch) Skip(n int64) Batch {
	if n == 0 {
		return b
	}
	var r Reader
	r.Reset(b)
	for n > 0 && r.Next() {
		n--
		b.Count--
	}
	b.Bytes = b.Bytes[r.end:]
	return b
}
