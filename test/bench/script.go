package main

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
)

// traffic describes the load of a socket case.
type traffic struct {
	size, keys, publishers, subscribers int
	// otherSubscriptions match none of the keys.
	otherSubscriptions int
}

const (
	keyPrefix = "b."
	// batchPayload is how many bytes of payload one write has: 800 small messages.
	batchPayload = 800 * payloadSize
	// cycleBatches keeps a cycle small enough for the processor's cache.
	cycleBatches = 3
)

// A script is a socket case's bytes, encoded beforehand. Each publisher has a cycle of distinct
// messages, which it sends again and again. All have one length, so they need no parsing.
type script struct {
	perBatch        int
	sent, delivered [][]byte // cycles, by publisher
	// A marker is a message outside the cycles. It shows that a subscription works, or ends the turn.
	sentMarker, deliveredMarker []byte
	// publisherAt is where a delivered message has the number of its publisher.
	publisherAt int
}

func newScript(d protocol, t traffic) *script {
	s := &script{perBatch: max(1, batchPayload/t.size)}
	key := func(i int) string { return fmt.Sprintf("%s%03d", keyPrefix, i%t.keys) }
	payload := bytes.Repeat([]byte{0xff}, t.size)
	s.sentMarker, s.deliveredMarker = d.encode(key(0), 0, payload)
	s.publisherAt = bytes.Index(s.deliveredMarker, payload)

	noise := rand.NewChaCha8([32]byte{})
	for publisher := range t.publishers {
		var sentCycle, deliveredCycle []byte
		for i := range cycleBatches * s.perBatch {
			_, _ = noise.Read(payload) // It never fails.
			payload[0] = byte(publisher)
			sent, delivered := d.encode(key(i), publisher, payload)
			sentCycle, deliveredCycle = append(sentCycle, sent...), append(deliveredCycle, delivered...)
		}
		s.sent, s.delivered = append(s.sent, sentCycle), append(s.delivered, deliveredCycle)
	}
	return s
}

// piece returns the nth run of so many messages that a publisher sends.
func (s *script) piece(publisher, n, messages int) []byte {
	cycle, size := s.sent[publisher], messages*len(s.sentMarker)
	return cycle[n*size%len(cycle):][:size]
}

var errWrongMessage = errors.New("a message was lost, repeated, reordered or changed")

// A verifier checks one subscriber's bytes against a script.
type verifier struct {
	script   *script
	next     []int // where each publisher's cycle goes on
	messages int64
	attached bool // a marker has come
	ended    bool // a marker has come after messages
}

func (s *script) verifier() *verifier {
	return &verifier{script: s, next: make([]int, len(s.delivered))}
}

// verify checks the whole messages at the start of b, and returns the bytes after them.
func (v *verifier) verify(b []byte) (rest []byte, err error) {
	marker := v.script.deliveredMarker
	for len(b) >= len(marker) {
		n := v.match(b)
		switch {
		case n > 0:
		case bytes.HasPrefix(b, marker):
			n, v.attached, v.ended = len(marker), true, v.messages > 0
		case bytes.HasPrefix(b, []byte(natsPing)):
			n = len(natsPing)
		default:
			return nil, fmt.Errorf("%w: after %d good ones came %.60q", errWrongMessage, v.messages, b)
		}
		b = b[n:]
	}
	return b, nil
}

// match counts the messages at the start of b that come next in a cycle, and returns their length.
func (v *verifier) match(b []byte) int {
	publisher := int(b[v.script.publisherAt])
	if publisher >= len(v.next) {
		return 0
	}
	cycle, size := v.script.delivered[publisher], len(v.script.deliveredMarker)
	want := cycle[v.next[publisher]:]
	// A lone publisher's messages are as a rule checked by one comparison for the whole read.
	count := 1
	if len(v.next) == 1 {
		count = min(len(b), len(want)) / size
	}
	for count > 0 && !bytes.Equal(b[:count*size], want[:count*size]) {
		count /= 2
	}
	v.messages += int64(count)
	v.next[publisher] += count * size
	if v.next[publisher] == len(cycle) {
		v.next[publisher] = 0
	}
	return count * size
}

// checkCount compares the count, since a whole cycle could go missing or come twice unseen.
func (v *verifier) checkCount(sent int64) error {
	if v.messages != sent {
		return fmt.Errorf("%w: %d were sent, and %d came", errWrongMessage, sent, v.messages)
	}
	return nil
}
