package message

import (
	"encoding/binary"
	"errors"
	"time"

	"github.com/roq-go/roq/internal/message/framing"
)

// ErrMalformed is the error of a [Reader] whose batch holds something other than whole messages.
var ErrMalformed = errors.New("malformed message")

// Reader steps through the messages of a batch without allocating. The slices that it returns are
// parts of the batch. The zero value reads an empty batch.
type Reader struct {
	bytes []byte
	// The current message lies between start and end, and its frames begin after its attributes.
	start, frames, end      int
	key, publisher, payload bounds
	// hasTime says that the message ends with a send time.
	hasTime bool
	err     error
}

// bounds locate the body of a frame in a batch.
type bounds struct{ start, end int }

func (b bounds) of(batch []byte) []byte { return batch[b.start:b.end:b.end] }

// Reset puts the reader before the first message of b.
func (r *Reader) Reset(b Batch) { *r = Reader{bytes: b.Bytes} }

// More reports whether anything follows the current message.
func (r *Reader) More() bool { return r.end < len(r.bytes) }

// Next moves to the next message. It returns false at the end of the batch, or after an error.
func (r *Reader) Next() bool {
	const header = framing.ShortHeader
	b := r.bytes
	frames := r.end + BlockSize(b[r.end:])
	// Most messages are three frames of under 256 bytes, which need no loop.
	if frames+header > len(b) || b[frames] != framing.FlagMore {
		return r.nextOfAnyForm(frames)
	}
	second := frames + header + int(b[frames+1])
	if second+header > len(b) || b[second] != framing.FlagMore {
		return r.nextOfAnyForm(frames)
	}
	third := second + header + int(b[second+1])
	if third+header > len(b) || b[third] != 0 || third+header+int(b[third+1]) > len(b) {
		return r.nextOfAnyForm(frames)
	}
	r.start, r.frames, r.end, r.hasTime = r.end, frames, third+header+int(b[third+1]), false
	r.key, r.publisher, r.payload = bounds{frames + header, second}, bounds{second + header, third}, bounds{third + header, r.end}
	return true
}

// nextOfAnyForm is Next, given where the message's frames begin.
func (r *Reader) nextOfAnyForm(frames int) bool {
	if !r.More() {
		return false
	}
	var layout Layout
	if complete, err := layout.Scan(r.bytes[frames:], len(r.bytes)-frames); !complete || layout.Frames <= payloadFrame {
		r.bytes, r.err = r.bytes[:r.end], errors.Join(ErrMalformed, err)
		return false
	}
	locate := func(frame int) bounds {
		start, end := layout.Bounds(frame)
		return bounds{frames + start, frames + end}
	}
	r.start, r.frames, r.end, r.hasTime = r.end, frames, frames+layout.Size, layout.Frames == timeFrame+1 && layout.hasTime()
	r.key, r.publisher, r.payload = locate(keyFrame), locate(publisherFrame), locate(payloadFrame)
	return true
}

// Err returns the error that stopped the reader before the end of the batch, or nil.
func (r *Reader) Err() error { return r.err }

// Key returns the current message's key.
func (r *Reader) Key() []byte { return r.key.of(r.bytes) }

// Publisher returns the ID of the current message's publisher.
func (r *Reader) Publisher() []byte { return r.publisher.of(r.bytes) }

// Payload returns the current message's payload.
func (r *Reader) Payload() []byte { return r.payload.of(r.bytes) }

// IsBare reports whether the current message has neither attributes nor a send time.
func (r *Reader) IsBare() bool { return r.start == r.frames && !r.hasTime }

// Sent returns the send time that the current message carries, if it has one.
func (r *Reader) Sent() (sent time.Time, ok bool) {
	if !r.hasTime {
		return time.Time{}, false
	}
	return time.UnixMilli(int64(binary.BigEndian.Uint64(r.bytes[r.end-timeSize:]))), true
}

// Block returns the block of the current message's attributes, which is empty if it has none.
func (r *Reader) Block() []byte { return r.bytes[r.start:r.frames] }

// Attributes returns the current message's attributes. An Exchange has checked them when it took the message.
func (r *Reader) Attributes() Attributes {
	a, _ := ParseBlock(r.Block())
	return a
}

// Frames returns the current message without its attributes.
func (r *Reader) Frames() []byte { return r.bytes[r.frames:r.end] }

// Encoded returns all bytes of the current message.
func (r *Reader) Encoded() []byte { return r.bytes[r.start:r.end] }
