// Package zmtp speaks ZeroMQ's wire protocol, versions 3.1, 3.0 and 2.0, with a bound on everything
// that a peer can make it hold. It has connections and a few serving patterns, not ZeroMQ's sockets.
package zmtp

import (
	"encoding/binary"
	"errors"
	"fmt"
)

const (
	flagMore    = 1
	flagLong    = 2
	flagCommand = 4

	shortHeader = 2
	longHeader  = 9
)

// MaxFrames is the most frames that a message may have.
const MaxFrames = 16

// Errors for bytes that are no acceptable message. Only [Conn.SkipMessage] reads past the first two.
var (
	ErrTooLarge      = errors.New("message too large")
	ErrTooManyFrames = fmt.Errorf("message has more than %d frames", MaxFrames)
	ErrMalformed     = errors.New("malformed ZMTP")
)

// errInnerCommand leaves the command's place in the [Layout]'s Size, for [Conn.Scan].
var errInnerCommand = fmt.Errorf("%w: a command inside a message", ErrMalformed)

// AppendHeader appends the header of a frame of size bytes. More says that another frame follows.
func AppendHeader(dst []byte, size int, more bool) []byte {
	if more {
		return appendHeader(dst, flagMore, size)
	}
	return appendHeader(dst, 0, size)
}

func appendHeader(dst []byte, flags byte, size int) []byte {
	if size < 256 {
		return append(dst, flags, byte(size))
	}
	return binary.BigEndian.AppendUint64(append(dst, flags|flagLong), uint64(size))
}

// AppendFrame appends one frame.
func AppendFrame(dst, body []byte, more bool) []byte {
	return append(AppendHeader(dst, len(body), more), body...)
}

// AppendMessage appends a whole message.
func AppendMessage(dst []byte, frames ...[]byte) []byte {
	for i, frame := range frames {
		dst = AppendFrame(dst, frame, i < len(frames)-1)
	}
	return dst
}

func appendCommand(dst []byte, name string, body []byte) []byte {
	dst = appendHeader(dst, flagCommand, 1+len(name)+len(body))
	return append(append(append(dst, byte(len(name))), name...), body...)
}

func splitCommand(frame []byte) (name string, body []byte, err error) {
	if len(frame) == 0 || frame[0] == 0 || int(frame[0]) >= len(frame) {
		return "", nil, fmt.Errorf("%w: a command without a name", ErrMalformed)
	}
	end := 1 + int(frame[0])
	return string(frame[1:end]), frame[end:], nil
}

// Layout locates one message in a buffer, without copying or allocating.
type Layout struct {
	// Size is the message's length on the wire. For an incomplete one, it is the least it can be.
	Size int
	// Frames counts the frames that are whole.
	Frames int
	// Command is true for a ZMTP command, which is one frame.
	Command bool
	bounds  [MaxFrames]struct{ start, end int }
}

// Scan finds the message at the start of b, and reports whether all of it is there. A message that
// takes more than limit bytes on the wire is an error as soon as a header shows it.
func (l *Layout) Scan(b []byte, limit int) (complete bool, err error) {
	at := 0
	for i := range MaxFrames {
		l.Frames = i
		start := at + shortHeader
		if start > len(b) {
			l.Size = start
			return false, nil
		}
		flags, size := b[at], uint64(b[at+1])
		if flags > flagMore {
			if flags == flagCommand && i > 0 && size <= maxHeartbeat {
				l.Size = at
				return false, errInnerCommand
			}
			if flags >= 2*flagCommand || flags&flagCommand != 0 && (i > 0 || flags&flagMore != 0) {
				return false, fmt.Errorf("%w: frame flags %#02x", ErrMalformed, flags)
			}
			if flags&flagLong != 0 {
				if start = at + longHeader; start > len(b) {
					l.Size = start
					return false, nil
				}
				size = binary.BigEndian.Uint64(b[at+1:])
			}
		}
		if start > limit || size > uint64(limit-start) {
			return false, fmt.Errorf("%w: a frame declares %d bytes, and the limit is %d", ErrTooLarge, size, limit)
		}
		at = start + int(size)
		if at > len(b) {
			l.Size = at
			return false, nil
		}
		l.bounds[i].start, l.bounds[i].end = start, at
		if flags&flagMore == 0 {
			l.Size, l.Frames, l.Command = at, i+1, flags&flagCommand != 0
			return true, nil
		}
	}
	return false, ErrTooManyFrames
}

// ScanSmall is [Layout.Scan] for the commonest message, three frames of under 256 bytes, at much less
// cost. It returns a size of 0 for any other, and near the end of b.
func ScanSmall(b []byte) (first []byte, lastSize, size int) {
	if len(b) < 3*(shortHeader+255) {
		return nil, 0, 0
	}
	second := shortHeader + int(b[1])
	third := second + shortHeader + int(b[second+1])
	if b[0] != flagMore || b[second] != flagMore || b[third] != 0 {
		return nil, 0, 0
	}
	lastSize = int(b[third+1])
	return b[shortHeader:second], lastSize, third + shortHeader + lastSize
}

// Frame returns the body of frame i, given the buffer that was scanned.
func (l *Layout) Frame(b []byte, i int) []byte {
	return b[l.bounds[i].start:l.bounds[i].end:l.bounds[i].end]
}

// FrameSize returns the length of the body of frame i.
func (l *Layout) FrameSize(i int) int { return l.bounds[i].end - l.bounds[i].start }

func (l *Layout) frames(b []byte) [][]byte {
	frames := make([][]byte, l.Frames)
	for i := range frames {
		frames[i] = l.Frame(b, i)
	}
	return frames
}
