// Package message is the one codec for RoQ's messages and batches, and the one [Filter] that matches
// their keys. It does no I/O.
//
// A message is three ZMTP frames: key, publisher ID and payload. A plain ZeroMQ publisher may add a
// fourth, the send time. A message has this form from the publisher to the disk and the subscriber.
package message

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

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

// Batch is a sequence of messages. Pass a Batch, and not its Frames alone: whatever a plain subscriber
// must not see of a message belongs in another field, beside the frames. The zero value is empty.
type Batch struct {
	// Bytes holds the messages back to back, exactly as a plain subscriber receives them.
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

// ErrMalformed is the error of a [Reader] whose batch holds something other than whole messages.
var ErrMalformed = errors.New("malformed message")

// Reader steps through the messages of a batch without allocating. The slices that it returns are
// parts of the batch. The zero value reads an empty batch.
type Reader struct {
	frames     []byte
	start, end int // of the current message, in frames
	layout     Layout
	err        error
}

// Reset puts the reader before the first message of b.
func (r *Reader) Reset(b Batch) { r.frames, r.start, r.end, r.err = b.Bytes, 0, 0, nil }

// More reports whether anything follows the current message.
func (r *Reader) More() bool { return r.end < len(r.frames) }

// Next moves to the next message. It returns false at the end of the batch, or after an error.
func (r *Reader) Next() bool {
	rest := r.frames[r.end:]
	if len(rest) == 0 {
		return false
	}
	if complete, err := r.layout.Scan(rest, len(rest)); !complete || r.layout.Frames <= payloadFrame {
		r.frames, r.err = r.frames[:r.end], errors.Join(ErrMalformed, err)
		return false
	}
	r.start = r.end
	r.end += r.layout.Size
	return true
}

// Err returns the error that stopped the reader before the end of the batch, or nil.
func (r *Reader) Err() error { return r.err }

// Key returns the current message's key.
func (r *Reader) Key() []byte { return r.layout.Key(r.frames[r.start:]) }

// Publisher returns the ID of the current message's publisher.
func (r *Reader) Publisher() []byte { return r.layout.Publisher(r.frames[r.start:]) }

// Payload returns the current message's payload.
func (r *Reader) Payload() []byte { return r.layout.Frame(r.frames[r.start:], payloadFrame) }

// Sent returns the send time that the current message carries, if it has one.
func (r *Reader) Sent() (sent time.Time, ok bool) {
	if !r.layout.hasTime() {
		return time.Time{}, false
	}
	return time.UnixMilli(int64(binary.BigEndian.Uint64(r.layout.Frame(r.frames[r.start:], timeFrame)))), true
}

// Encoded returns the frames of the current message.
func (r *Reader) Encoded() []byte { return r.frames[r.start:r.end] }
