package framing

import "encoding/binary"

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
