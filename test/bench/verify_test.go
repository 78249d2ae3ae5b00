package main

import (
	"errors"
	"slices"
	"testing"
)

// faults are ways to spoil a stream of messages.
func faults() map[string]func([][]byte) [][]byte {
	return map[string]func([][]byte) [][]byte{
		"loss":   func(m [][]byte) [][]byte { return slices.Delete(m, 5, 6) },
		"repeat": func(m [][]byte) [][]byte { return slices.Insert(m, 5, m[5]) },
		"reordering": func(m [][]byte) [][]byte {
			m[5], m[7] = m[7], m[5] // of one publisher, where two alternate
			return m
		},
		"damage": func(m [][]byte) [][]byte {
			m[5] = slices.Clone(m[5])
			m[5][len(m[5])-20] ^= 1
			return m
		},
	}
}

// delivery is what a perfect broker delivers when the publishers alternate, for two of their cycles.
func delivery(s *script) (messages [][]byte) {
	size := len(s.deliveredMarker)
	for range 2 {
		for at := 0; at < len(s.delivered[0]); at += size {
			for _, cycle := range s.delivered {
				messages = append(messages, cycle[at:at+size])
			}
		}
	}
	return messages
}

// verifyAll cuts the stream into reads that ignore the messages' bounds.
func verifyAll(s *script, messages [][]byte, sent int) (err error) {
	f, held := s.verifier(), []byte(nil)
	for read := range slices.Chunk(slices.Concat(s.deliveredMarker, slices.Concat(messages...), s.deliveredMarker), 4099) {
		if held, err = f.verify(append(held, read...)); err != nil {
			return err
		}
	}
	if !f.ended {
		return errors.New("the closing marker was missed")
	}
	return f.checkCount(int64(sent))
}

func TestVerifierCatchesEachFault(t *testing.T) {
	t.Parallel()
	for _, d := range []protocol{zmtpProtocol{withID: true}, zmtpProtocol{topicStart: "q/"}, natsProtocol{}} {
		for _, tr := range []traffic{{size: 128, keys: 400, publishers: 1}, {size: 5000, keys: 1, publishers: 2}} {
			s := newScript(d, tr)
			sent := len(delivery(s))
			if err := verifyAll(s, slices.Insert(delivery(s), 9, []byte(natsPing)), sent); err != nil {
				t.Errorf("%#v, %+v: a perfect delivery gave %v", d, tr, err)
			}
			spoilers := faults()
			spoilers["loss of the last"] = func(m [][]byte) [][]byte { return m[:len(m)-1] }
			spoilers["loss of a whole loop"] = func(m [][]byte) [][]byte { return m[len(m)/2:] }
			for name, spoil := range spoilers {
				if err := verifyAll(s, spoil(delivery(s)), sent); !errors.Is(err, errWrongMessage) {
					t.Errorf("%#v, %+v: a %s gave %v", d, tr, name, err)
				}
			}
		}
	}
}

func numberedPayloads(count int64) (payloads [][]byte) {
	for number := range count {
		payload := newPayload(payloadSize)
		stamp(payload, number, number == count-1)
		payloads = append(payloads, payload)
	}
	return payloads
}

func outcomeOf(verify check, payloads [][]byte) string {
	for i, payload := range payloads {
		switch done, err := verify(payload); {
		case err != nil:
			return "fault"
		case done && i < len(payloads)-1:
			return "done early"
		case done:
			return "done"
		}
	}
	return "waiting"
}

func TestNumberedChecksCatchEachFault(t *testing.T) {
	t.Parallel()
	const count = 10
	spoilers := faults()
	spoilers["nothing"] = slices.Clone
	for name, want := range map[string][2]string{
		"nothing": {"done", "done"}, "loss": {"fault", "waiting"}, "repeat": {"fault", "fault"},
		"reordering": {"fault", "done"}, "damage": {"fault", "fault"},
	} {
		payloads := spoilers[name](numberedPayloads(count))
		if got := [2]string{outcomeOf(inOrder(payloadSize), payloads), outcomeOf(onceEach(payloadSize, count), payloads)}; got != want {
			t.Errorf("%s: inOrder and onceEach gave %q, want %q", name, got, want)
		}
	}
}
