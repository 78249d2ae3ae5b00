package message

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"
)

// MaxDelay bounds a message's delay. It is a year, also one that has a leap day.
const MaxDelay = 366 * 24 * time.Hour

// MaxID bounds the size of a message's ID.
const MaxID = 255

// Attributes are the optional parts of a message. A message that has any begins with a block that holds
// them, so its frames stay one run of bytes that a plain subscriber can be sent.
type Attributes struct {
	Headers Headers
	// ID lets a keyed queue recognise a message that is published again. It is UTF-8 without control characters.
	ID []byte
	// TTL is how long after its due time the message may be delivered, or 0 for ever.
	TTL time.Duration
	// Delay counts from when the message is stored, and AtMicros is a Unix time. At most one is set.
	Delay    time.Duration
	AtMicros int64
}

// A block is its marker, the size of the rest in two bytes, a byte with a bit for each number that is not
// 0 and one for an ID, those numbers in eight bytes each, the ID after a byte for its size, and the headers. No
// ZMTP frame begins with the marker.
const (
	blockMarker     = 8
	blockHeaderSize = 3
	idBit           = 1 << 3
)

var errMalformedAttributes = errors.New("a message's attributes are malformed, or unknown to this version of RoQ")

// IsDelayed reports whether the message must wait before anybody sees it.
func (a *Attributes) IsDelayed() bool { return a.Delay != 0 || a.AtMicros != 0 }

// HasExpired reports whether the TTL has passed, given the time since the message was due.
func (a *Attributes) HasExpired(age time.Duration) bool { return a.TTL != 0 && age >= a.TTL }

// CheckTimes says what is wrong with the TTL or the delay, or returns nil.
func (a *Attributes) CheckTimes() error {
	switch {
	case a.TTL < 0 || a.Delay < 0:
		return errors.New("a delay or a TTL cannot be negative")
	case a.Delay > MaxDelay:
		return fmt.Errorf("a delay of %.1f days is over the limit of a year (366 days)", a.Delay.Hours()/24)
	case a.Delay != 0 && a.AtMicros != 0:
		return errors.New("a message has either a delay or a time at which it is due, not both")
	}
	return nil
}

// CheckID says what is wrong with a message's ID, or returns nil.
func CheckID(id []byte) error {
	switch {
	case len(id) > MaxID:
		return fmt.Errorf("a message's ID has %d bytes, and the limit is %d", len(id), MaxID)
	case !isText(id):
		return errors.New("a message's ID must be UTF-8 without control characters, such as tabs and line breaks")
	}
	return nil
}

// AppendBlock appends the block that holds a, unless a is zero.
func (a *Attributes) AppendBlock(dst []byte) []byte {
	start := len(dst)
	dst = append(dst, blockMarker, 0, 0, 0)
	for bit, n := range [...]int64{int64(a.TTL), int64(a.Delay), a.AtMicros} {
		if n != 0 {
			dst[start+blockHeaderSize] |= 1 << bit
			dst = binary.BigEndian.AppendUint64(dst, uint64(n))
		}
	}
	if len(a.ID) > 0 {
		dst[start+blockHeaderSize] |= idBit
		dst = append(append(dst, byte(len(a.ID))), a.ID...)
	}
	dst = append(dst, a.Headers...)
	size := len(dst) - start - blockHeaderSize
	if size == 1 {
		return dst[:start]
	}
	binary.BigEndian.PutUint16(dst[start+1:], uint16(size))
	return dst
}

// BlockSize returns the size of the block of attributes at the start of b, or 0 if no whole one is there.
// The message's frames follow it.
func BlockSize(b []byte) int {
	if len(b) < blockHeaderSize || b[0] != blockMarker {
		return 0
	}
	if size := blockHeaderSize + int(binary.BigEndian.Uint16(b[1:])); size <= len(b) {
		return size
	}
	return 0
}

// ParseBlock decodes a block of [BlockSize] bytes, which may be 0. It does not check the values.
func ParseBlock(block []byte) (a Attributes, err error) {
	err = a.Parse(block)
	return a, err
}

// Parse is [ParseBlock] into a, which must be zero. Copying the result would cost as much as decoding it.
func (a *Attributes) Parse(block []byte) error {
	if len(block) == 0 {
		return nil
	}
	var numbers [3]int64
	if len(block) == blockHeaderSize || block[blockHeaderSize] >= idBit<<1 {
		return errMalformedAttributes
	}
	bits, rest := block[blockHeaderSize], block[blockHeaderSize+1:]
	for bit := 0; (bits&^idBit)>>bit != 0; bit++ {
		if bits&(1<<bit) == 0 {
			continue
		}
		if len(rest) < 8 {
			return errMalformedAttributes
		}
		numbers[bit], rest = int64(binary.BigEndian.Uint64(rest)), rest[8:]
	}
	if bits&idBit != 0 {
		if len(rest) == 0 || rest[0] == 0 || int(rest[0]) >= len(rest) {
			return errMalformedAttributes
		}
		end := 1 + int(rest[0])
		a.ID, rest = rest[1:end:end], rest[end:]
	}
	a.TTL, a.Delay, a.AtMicros = time.Duration(numbers[0]), time.Duration(numbers[1]), numbers[2]
	a.Headers = Headers(rest[:len(rest):len(rest)])
	return nil
}

// Check fails unless a publisher may send these values.
func (a *Attributes) Check() error {
	if err := a.CheckTimes(); err != nil {
		return err
	}
	if err := CheckID(a.ID); err != nil {
		return err
	}
	return a.Headers.check()
}

// CheckBlock is [ParseBlock] for a block from a publisher, whose values it also checks.
func CheckBlock(block []byte) (a Attributes, err error) {
	if err = a.Parse(block); err == nil {
		err = a.Check()
	}
	return a, err
}
