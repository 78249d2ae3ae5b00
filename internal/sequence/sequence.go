// Package sequence numbers messages, and counts at a subscriber what arrived out of order.
package sequence

import "encoding/binary"

// StampSize is the part of a payload that a stamp takes.
const StampSize = 16

// Stamp writes a publisher's number, and the message's, counted from 1, at the start of payload.
func Stamp(payload []byte, publisher, number int64) {
	binary.BigEndian.PutUint64(payload, uint64(publisher))
	binary.BigEndian.PutUint64(payload[8:], uint64(number))
}

// Counts are what a [Ledger] has seen.
type Counts struct {
	// Received counts the messages whose number was higher than any before from the same publisher.
	Received int64
	// Skipped counts the numbers that the received messages jumped over.
	Skipped int64
	// OutOfOrder counts repeats, messages that came after a later one, and those without a stamp.
	OutOfOrder int64
}

// Ledger follows what one subscriber gets. The zero value expects every publisher's number 1.
type Ledger struct {
	Counts
	// Midway makes it accept any first number, for a subscriber that joins late.
	Midway bool
	last   map[int64]int64
}

// Note counts the payload of the next message.
func (l *Ledger) Note(payload []byte) {
	if len(payload) < StampSize {
		l.OutOfOrder++
		return
	}
	publisher, number := int64(binary.BigEndian.Uint64(payload)), int64(binary.BigEndian.Uint64(payload[8:]))
	last, known := l.last[publisher]
	if !known && l.Midway {
		last = number - 1
	}
	if number <= last {
		l.OutOfOrder++
		return
	}
	if l.last == nil {
		l.last = map[int64]int64{}
	}
	l.last[publisher] = number
	l.Received++
	l.Skipped += number - last - 1
}

// Last returns the highest number seen of a publisher.
func (l *Ledger) Last(publisher int64) int64 { return l.last[publisher] }
