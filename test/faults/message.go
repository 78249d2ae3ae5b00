package faults

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
)

const (
	// bulkPublisher sends the large messages, and enough others to keep retention at work.
	bulkPublisher = publisherCount
	// largeEvery is how many of its messages there are to one of several units.
	largeEvery = 80
	// longestLabel is the room for the text that starts a payload.
	longestLabel = 48
)

// Unit is the number of bytes that a run's sizes are multiples of. It must be more than any batch of
// small messages.
type Unit int64

// retained is the queue's limit, of which roqd makes a segment an eighth.
func (u Unit) retained() int64 { return 24 * int64(u) }

func (u Unit) largestPayload() int64 { return 16 * int64(u) }

// mostUnread bounds the bulk messages that a live subscriber has yet to get. The rest of the limit
// lasts the other publishers for most of a minute, so retention never overtakes that subscriber.
func (u Unit) mostUnread() int64 { return u.largestPayload() + int64(u) }

// largestSegment is one that was nearly full when it took all that can be on its way.
func (u Unit) largestSegment() int64 { return u.retained()/8 + u.mostUnread() + int64(u) }

// mostStored is the limit, and the segment in which that falls.
func (u Unit) mostStored() int64 { return u.retained() + u.largestSegment() }

// mostKept bounds the copies of waiting and dead jobs. They have the queue's limit to themselves, and a log
// has an old and a new copy of each until the old one's segment goes.
func (u Unit) mostKept() int64 { return 2 * u.retained() }

// message names a message. The zero value stands for a payload that no publisher made.
type message struct{ Publisher, Number int }

func (m message) label() []byte { return fmt.Appendf(nil, "%d %d;", m.Publisher, m.Number) }

func (m message) size(u Unit) int64 {
	if m.Publisher != bulkPublisher {
		return int64(len(m.label()) * (1 + m.Number%8))
	}
	random, unit := rand.New(rand.NewPCG(uint64(m.Number), 0)), int64(u)
	switch {
	case m.Number%(3*largeEvery) == 1:
		return u.largestPayload()
	case m.Number == 3: // With the first, it passes the queue's limit at once.
		return u.retained() - u.largestPayload() + unit
	case m.Number%largeEvery == 1:
		return 2*unit + random.Int64N(u.largestPayload()-2*unit)
	}
	return longestLabel + random.Int64N(unit/8)
}

// payload has a length and a content that follow from m, so that any change to it shows.
func (m message) payload(u Unit) []byte {
	if m.Publisher != bulkPublisher {
		return bytes.Repeat(m.label(), 1+m.Number%8)
	}
	// No part is like another, so that one in the wrong place shows too.
	size, noise := int(m.size(u)), rand.NewPCG(uint64(m.Number), 1)
	payload := append(make([]byte, 0, size+8), m.label()...)
	for len(payload) < size {
		payload = binary.LittleEndian.AppendUint64(payload, noise.Uint64())
	}
	return payload[:size]
}

func parseMessage(payload []byte, u Unit) (m message) {
	_, err := fmt.Sscanf(string(payload[:min(len(payload), longestLabel)]), "%d %d;", &m.Publisher, &m.Number)
	if err != nil || m.Number < 1 || !bytes.Equal(payload, m.payload(u)) {
		return message{}
	}
	return m
}
