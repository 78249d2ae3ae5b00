package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
)

const (
	// bulkPublisher sends the large messages, and enough others to keep retention at work.
	bulkPublisher  = publisherCount
	largestPayload = 16 << 20
	// largeEvery is how many of its messages there are to one of several MiB.
	largeEvery = 80
	// longestLabel is the room for the text that starts a payload.
	longestLabel = 48
)

// message names a message. The zero value stands for a payload that no publisher made.
type message struct{ Publisher, Number int }

func (m message) label() []byte { return fmt.Appendf(nil, "%d %d;", m.Publisher, m.Number) }

func (m message) size() int {
	if m.Publisher != bulkPublisher {
		return len(m.label()) * (1 + m.Number%8)
	}
	random := rand.New(rand.NewPCG(uint64(m.Number), 0))
	switch {
	case m.Number%(3*largeEvery) == 1:
		return largestPayload
	case m.Number == 3: // With the first, it passes the queue's limit at once.
		return retainedBytes - largestPayload + 1<<20
	case m.Number%largeEvery == 1:
		return 2<<20 + random.IntN(largestPayload-2<<20)
	}
	return longestLabel + random.IntN(128<<10)
}

// payload has a length and a content that follow from m, so that any change to it shows.
func (m message) payload() []byte {
	if m.Publisher != bulkPublisher {
		return bytes.Repeat(m.label(), 1+m.Number%8)
	}
	// No part is like another, so that one in the wrong place shows too.
	size, noise := m.size(), rand.NewPCG(uint64(m.Number), 1)
	payload := append(make([]byte, 0, size+8), m.label()...)
	for len(payload) < size {
		payload = binary.LittleEndian.AppendUint64(payload, noise.Uint64())
	}
	return payload[:size]
}

func parseMessage(payload []byte) (m message) {
	_, err := fmt.Sscanf(string(payload[:min(len(payload), longestLabel)]), "%d %d;", &m.Publisher, &m.Number)
	if err != nil || m.Number < 1 || !bytes.Equal(payload, m.payload()) {
		return message{}
	}
	return m
}
