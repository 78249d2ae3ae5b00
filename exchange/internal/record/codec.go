package record

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/roq-go/roq/internal/message"
)

const (
	headerSize   = 2 + 5*8
	positionSize = 2 * 8
)

// numbers are the numbers in a record's header.
type numbers [5]int64

func encode(kind byte, n numbers, body []byte) []byte {
	header := [headerSize]byte{0: kind}
	for i, number := range n {
		binary.BigEndian.PutUint64(header[2+8*i:], uint64(number))
	}
	return slices.Concat(header[:], body)
}

// Encode implements [Record].
func (r Messages) Encode() []byte {
	return encode('M', numbers{int64(r.Publisher), r.First, r.Batch.Count, r.PayloadBytes, r.SentMicros}, r.Batch.Frames)
}

// Encode implements [Record].
func (r Fence) Encode() []byte {
	var body []byte
	for _, p := range r.Positions {
		body = binary.BigEndian.AppendUint64(body, uint64(p.Epoch))
		body = binary.BigEndian.AppendUint64(body, uint64(p.Offset))
	}
	return encode('F', numbers{}, body)
}

// Encode implements [Record].
func (r History) Encode() []byte { return encode('H', numbers{1: r.ID}, nil) }

// Encode implements [Record].
func (r Trim) Encode() []byte { return encode('t', numbers{3: r.Offset}, nil) }

// Encode implements [Record].
func (r ForgetPublishers) Encode() []byte { return encode('x', numbers{3: r.Offset}, nil) }

// Encode implements [Record].
func (r ForgetPublishersByTime) Encode() []byte { return encode('f', numbers{4: r.Micros}, nil) }

// Encode implements [Record].
func (Probe) Encode() []byte { return encode('p', numbers{}, nil) }

// Encode implements [Record].
func (r Progress) Encode() []byte { return encode('g', numbers{1: r.Group}, r.Delta) }

// Encode implements [Record].
func (r RemoveGroup) Encode() []byte { return encode('u', numbers{1: r.Group}, nil) }

// Encode implements [Record].
func (Close) Encode() []byte { return encode('c', numbers{}, nil) }

// Decode returns the record in the data of a log entry. Its slices are parts of data.
func Decode(data []byte) (Record, error) {
	if m, ok := DecodeMessages(data); ok {
		return m, nil
	}
	if len(data) < headerSize {
		return nil, fmt.Errorf("a record of %d bytes has no room for its header", len(data))
	}
	n, body := split(data)
	switch data[0] {
	case 'F':
		var fence Fence
		for ; len(body) >= positionSize; body = body[positionSize:] {
			fence.Positions = append(fence.Positions, Position{number(body), number(body[8:])})
		}
		return fence, nil
	case 'H':
		return History{ID: n[1]}, nil
	case 't':
		return Trim{Offset: n[3]}, nil
	case 'x':
		return ForgetPublishers{Offset: n[3]}, nil
	case 'f':
		return ForgetPublishersByTime{Micros: n[4]}, nil
	case 'p':
		return Probe{}, nil
	case 'g':
		return Progress{Group: n[1], Delta: body}, nil
	case 'u':
		return RemoveGroup{Group: n[1]}, nil
	case 'c':
		return Close{}, nil
	default: // To skip it would set this replica apart from those that know it.
		return nil, fmt.Errorf("its kind, %q, is unknown to this roqd: run the version that wrote it, or a newer one", data[0])
	}
}

// DecodeMessages is [Decode] without an allocation. It reports false for any record but [Messages].
func DecodeMessages(data []byte) (Messages, bool) {
	if len(data) < headerSize || data[0] != 'M' {
		return Messages{}, false
	}
	n, body := split(data)
	return Messages{
		Publisher: uint64(n[0]), First: n[1], PayloadBytes: n[3], SentMicros: n[4],
		Batch: message.Batch{Frames: body, Count: n[2]},
	}, true
}

func split(data []byte) (n numbers, body []byte) {
	for i := range n {
		n[i] = number(data[2+8*i:])
	}
	return n, data[headerSize:]
}

func number(b []byte) int64 { return int64(binary.BigEndian.Uint64(b)) }
