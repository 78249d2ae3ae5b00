// Package framing encodes and finds ZMTP frames in memory. RoQ keeps messages in this form on the wire,
// in batches and on disk, so that they can be forwarded without being encoded again.
package framing

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// The flags in a frame's first byte.
const (
	FlagMore    = 1 // another frame of the same message follows
	FlagLong    = 2 // the frame's size takes eight bytes, not one
	FlagCommand = 4 // the frame is a ZMTP command, not part of a message
)

// The sizes of a frame's header, without and with [FlagLong].
const (
	ShortHeader = 2
	LongHeader  = 9
)

// MaxFrames is the most frames that a message may have.
const MaxFrames = 16

// MaxInnerCommand is the size of the largest heartbeat, the only command that may lie inside a message.
const MaxInnerCommand = 23

// Errors for bytes that are not an acceptable message.
var (
	ErrTooLarge      = errors.New("message too large")
	ErrTooManyFrames = fmt.Errorf("message has more than %d frames", MaxFrames)
	ErrMalformed     = errors.New("malformed ZMTP")
)

// ErrInnerCommand reports a short command between the frames of a message, where libzmq puts its
// heartbeats. The [Layout]'s Size is then the command's position.
var ErrInnerCommand = fmt.Errorf("%w: a command inside a message", ErrMalformed)

// AppendHeader appends the header of a frame of size bytes. More says that another frame follows.
func AppendHeader(dst []byte, size int, more bool) []byte {
	if more {
		return AppendFlags(dst, FlagMore, size)
	}
	return AppendFlags(dst, 0, size)
}

// AppendFlags appends the header of a frame of size bytes, with the given flags.
func AppendFlags(dst []byte, flags byte, size int) []byte {
	if size < 256 {
		return append(dst, flags, byte(size))
	}
	return binary.BigEndian.AppendUint64(append(dst, flags|FlagLong), uint64(size))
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
		start := at + ShortHeader
		if start > len(b) {
			l.Size = start
			return false, nil
		}
		flags, size := b[at], uint64(b[at+1])
		if flags > FlagMore {
			if flags == FlagCommand && i > 0 && size <= MaxInnerCommand {
				l.Size = at
				return false, ErrInnerCommand
			}
			if flags >= 2*FlagCommand || flags&FlagCommand != 0 && (i > 0 || flags&FlagMore != 0) {
				return false, fmt.Errorf("%w: frame flags %#02x", ErrMalformed, flags)
			}
			if flags&FlagLong != 0 {
				start = at + LongHeader
				if start > len(b) {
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
		if flags&FlagMore == 0 {
			l.Size, l.Frames, l.Command = at, i+1, flags&FlagCommand != 0
			return true, nil
		}
	}
	return false, ErrTooManyFrames
}

// Frame returns the body of frame i, given the buffer that was scanned.
func (l *Layout) Frame(b []byte, i int) []byte {
	return b[l.bounds[i].start:l.bounds[i].end:l.bounds[i].end]
}

// Bounds returns where the body of frame i begins and ends.
func (l *Layout) Bounds(i int) (start, end int) { return l.bounds[i].start, l.bounds[i].end }

// FrameSize returns the length of the body of frame i.
func (l *Layout) FrameSize(i int) int { return l.bounds[i].end - l.bounds[i].start }

// Bodies returns the bodies of all whole frames, given the buffer that was scanned.
func (l *Layout) Bodies(b []byte) [][]byte {
	frames := make([][]byte, l.Frames)
	for i := range frames {
		frames[i] = l.Frame(b, i)
	}
	return frames
}

// Header is what precedes the body of a frame. It is for a reader that does not wait for whole messages.
type Header struct {
	// Flags never has [FlagLong].
	Flags byte
	// Length is that of the header itself, and Size that of the body.
	Length int
	Size   uint64
}

// ParseHeader reports false if b is too short to hold the header that it starts.
func ParseHeader(b []byte) (Header, bool) {
	switch {
	case len(b) >= ShortHeader && b[0]&FlagLong == 0:
		return Header{b[0], ShortHeader, uint64(b[1])}, true
	case len(b) >= LongHeader:
		return Header{b[0] &^ FlagLong, LongHeader, binary.BigEndian.Uint64(b[1:])}, true
	}
	return Header{}, false
}
