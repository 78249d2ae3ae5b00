// Package varints encodes the bookkeeping in a queue's log, for which BSON would cost more than all the rest
// of a message's life.
package varints

import (
	"encoding/binary"
	"errors"
)

// ErrMalformed is the error of a [Reader].
var ErrMalformed = errors.New("a record is cut short or malformed")

// Append appends some numbers.
func Append(b []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		b = binary.AppendVarint(b, n)
	}
	return b
}

// Reader reads a record. After an error, it returns zeros.
type Reader struct {
	rest []byte
	err  error
}

// NewReader returns a reader of b.
func NewReader(b []byte) *Reader { return &Reader{rest: b} }

// Err returns the first error.
func (r *Reader) Err() error { return r.err }

// Left returns the number of bytes that are not read yet.
func (r *Reader) Left() int { return len(r.rest) }

func (r *Reader) fail() { r.rest, r.err = nil, ErrMalformed }

// Number reads a number.
func (r *Reader) Number() int64 {
	n, size := binary.Varint(r.rest)
	if size <= 0 {
		r.fail()
		return 0
	}
	r.rest = r.rest[size:]
	return n
}

// Below reads a number that must be less than limit, and not negative.
func (r *Reader) Below(limit int64) int64 {
	n := r.Number()
	if n < 0 || n >= limit {
		r.fail()
		return 0
	}
	return n
}

// Bytes returns the next n bytes as a part of the record, or nil if n is 0.
func (r *Reader) Bytes(n int64) (b []byte) {
	if n < 0 || n > int64(len(r.rest)) {
		r.fail()
	} else if n > 0 {
		b, r.rest = r.rest[:n:n], r.rest[n:]
	}
	return b
}
