package faults

import (
	"slices"
	"testing"

	"github.com/roq-go/roq/client"
)

const mib = 1 << 20

func TestAnyFlippedBitShowsInAPayload(t *testing.T) {
	t.Parallel()
	m := message{2, 41}
	if got := parseMessage(m.payload(mib), mib); got != m {
		t.Fatalf("parsed %v, want %v", got, m)
	}
	for bit := range 8 * len(m.payload(mib)) {
		payload := m.payload(mib)
		payload[bit/8] ^= 1 << (bit % 8)
		if got := parseMessage(payload, mib); got != (message{}) {
			t.Errorf("%q passes for %v", payload, got)
		}
	}
}

func TestAnyChangeShowsInTheLargestPayload(t *testing.T) {
	t.Parallel()
	m := message{bulkPublisher, 1}
	whole := m.payload(mib)
	if got := parseMessage(whole, mib); got != m || len(whole) != 16*mib {
		t.Fatalf("parsed %v from %d bytes", got, len(whole))
	}
	for name, payload := range map[string][]byte{
		"the last bit":        append(slices.Clone(whole[:len(whole)-1]), whole[len(whole)-1]^1),
		"a byte less":         whole[:len(whole)-1],
		"two parts exchanged": slices.Concat(whole[:mib], whole[2*mib:3*mib], whole[mib:2*mib], whole[3*mib:]),
	} {
		if got := parseMessage(payload, mib); got != (message{}) {
			t.Errorf("with %s, it passes for %v", name, got)
		}
	}
}

func TestAnyChangeShowsInTheKeyOrTheHeaders(t *testing.T) {
	t.Parallel()
	m := message{2, 42}
	for name, change := range map[string]func(*client.Outgoing){
		"no change":      nil,
		"another key":    func(o *client.Outgoing) { o.Key = o.Key[1:] },
		"no headers":     func(o *client.Outgoing) { o.Headers = nil },
		"no empty value": func(o *client.Outgoing) { delete(o.Headers, "empty") },
		"one more":       func(o *client.Outgoing) { o.Headers["more"] = "" },
		"another value":  func(o *client.Outgoing) { o.Headers["text"] += " " },
	} {
		o := m.outgoing(mib)
		if change != nil {
			change(&o)
		}
		if got := identify(o.Key, o.Payload, o.Headers, mib); (got == m) != (change == nil) {
			t.Errorf("with %s, it passes for %v", name, got)
		}
	}
}
