package message

import (
	"errors"
	"time"

	"github.com/roq-go/roq/internal/message/framing"
)

// Batch is a sequence of messages. Pass a Batch, and not its Frames alone: whatever a plain subscriber
// must not see of a message belongs in another field, beside the frames. The zero value is empty.
type Batch struct {
	// Frames holds the messages back to back, exactly as a plain subscriber receives them.
	Frames []byte
	// Count is the number of messages.
	Count int64
}

// Append adds a message to the batch.
func (b *Batch) Append(key, publisher, payload []byte) {
	frames := framing.AppendFrame(b.Frames, key, true)
	frames = framing.AppendFrame(frames, publisher, true)
	b.Frames = framing.AppendFrame(frames, payload, false)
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
	b.Frames = b.Frames[r.end:]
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
func (r *Reader) Reset(b Batch) { r.frames, r.start, r.end, r.err = b.Frames, 0, 0, nil }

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
func (r *Reader) Payload() []byte { return r.layout.Payload(r.frames[r.start:]) }

// Sent returns the send time that the current message carries, if it has one.
func (r *Reader) Sent() (sent time.Time, ok bool) { return r.layout.Sent(r.frames[r.start:]) }

// Encoded returns the frames of the current message.
func (r *Reader) Encoded() []byte { return r.frames[r.start:r.end] }
