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
	// tapeBatches keeps a tape small enough for the processor's cache.
	tapeBatches = 3
)

// A script is a socket case's bytes, encoded beforehand. Each publisher has a tape of distinct
// messages that it sends in a loop. All have one length, so they need no parsing.
type script struct {
	perBatch        int
	sent, delivered [][]byte // tapes, by publisher
	// A marker is a message outside the tapes. It shows that a subscription works, or ends the turn.
	sentMarker, deliveredMarker []byte
	// publisherAt is where a delivered message has the number of its publisher.
	publisherAt int
}

func newScript(d dialect, t traffic) *script {
	s := &script{perBatch: max(1, batchPayload/t.size)}
	key := func(i int) string { return fmt.Sprintf("%s%03d", keyPrefix, i%t.keys) }
	payload := bytes.Repeat([]byte{0xff}, t.size)
	s.sentMarker, s.deliveredMarker = d.encode(key(0), 0, payload)
	s.publisherAt = bytes.Index(s.deliveredMarker, payload)

	noise := rand.NewChaCha8([32]byte{})
	for publisher := range t.publishers {
		var sentTape, deliveredTape []byte
		for i := range tapeBatches * s.perBatch {
			_, _ = noise.Read(payload) // it never fails
			payload[0] = byte(publisher)
			sent, delivered := d.encode(key(i), publisher, payload)
			sentTape, deliveredTape = append(sentTape, sent...), append(deliveredTape, delivered...)
		}
		s.sent, s.delivered = append(s.sent, sentTape), append(s.delivered, deliveredTape)
	}
	return s
}

// piece returns the nth stretch of so many messages from a publisher's endless tape.
func (s *script) piece(publisher, n, messages int) []byte {
	tape, size := s.sent[publisher], messages*len(s.sentMarker)
	return tape[n*size%len(tape):][:size]
}

var errWrongMessage = errors.New("a message was lost, repeated, reordered or changed")

// A follower checks one subscriber's bytes against a script.
type follower struct {
	script   *script
	next     []int // where each publisher's tape goes on
	messages int64
	attached bool // a marker has come
	ended    bool // a marker has come after messages
}

func (s *script) follower() *follower {
	return &follower{script: s, next: make([]int, len(s.delivered))}
}

// follow checks the whole messages at the start of b, and returns the bytes after them.
func (f *follower) follow(b []byte) (rest []byte, err error) {
	marker := f.script.deliveredMarker
	for len(b) >= len(marker) {
		n := f.match(b)
		switch {
		case n > 0:
		case bytes.HasPrefix(b, marker):
			n, f.attached, f.ended = len(marker), true, f.messages > 0
		case bytes.HasPrefix(b, []byte(natsPing)):
			n = len(natsPing)
		default:
			return nil, fmt.Errorf("%w: after %d good ones came %.60q", errWrongMessage, f.messages, b)
		}
		b = b[n:]
	}
	return b, nil
}

// match takes messages from the start of b that are the next on a tape, and returns their length.
func (f *follower) match(b []byte) int {
	publisher := int(b[f.script.publisherAt])
	if publisher >= len(f.next) {
		return 0
	}
	tape, size := f.script.delivered[publisher], len(f.script.deliveredMarker)
	due := tape[f.next[publisher]:]
	// A lone publisher's messages are as a rule checked by one comparison for the whole read.
	count := 1
	if len(f.next) == 1 {
		count = min(len(b), len(due)) / size
	}
	for count > 0 && !bytes.Equal(b[:count*size], due[:count*size]) {
		count /= 2
	}
	f.messages += int64(count)
	if f.next[publisher] += count * size; f.next[publisher] == len(tape) {
		f.next[publisher] = 0
	}
	return count * size
}

// verify compares the count, since a whole loop of a tape could go missing or come twice unseen.
func (f *follower) verify(sent int64) error {
	if f.messages != sent {
		return fmt.Errorf("%w: %d were sent, and %d came", errWrongMessage, sent, f.messages)
	}
	return nil
}
