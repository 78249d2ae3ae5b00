package exchange_test

import (
	"slices"
	"testing"

	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// goPublisher connects the one Go publisher of a test, perhaps not for the first time.
func (r *rig) goPublisher() (*zmtp.Conn, wire.Welcome) {
	r.t.Helper()
	c, welcome, err := wire.Open(r.t.Context(), wire.Dialer{}, address.Join(loopback, r.goPort),
		wire.Hello{Service: wire.Publish, Client: "00000000000000ab"})
	must(r.t, err)
	return r.own(c), welcome
}

// publish sends a batch that starts at seq, and checks that all before next is then confirmed.
func publish(t *testing.T, c *zmtp.Conn, seq, next int64, payloads ...string) {
	t.Helper()
	var body []byte
	for _, payload := range payloads {
		body = append(body, encode("k", "id", payload)...)
	}
	must(t, wire.BatchFrame{First: seq, Batch: message.Batch{Bytes: body, Count: int64(len(payloads))}}.Frame().Write(c))
	f, err := wire.ReadFrame(c, readLimit)
	if err != nil || f.Kind != wire.Confirm || f.Confirm().Next != next {
		t.Fatalf("the answer to batch %d is %+v, %v; want a confirm up to %d", seq, f, err, next)
	}
}

func TestAResentBatchIsConfirmedAndNotForwarded(t *testing.T) {
	t.Parallel()
	r := start(t)
	sub := r.subscribe("k")
	pub, first := r.goPublisher()
	publish(t, pub, 0, 2, "a", "b")
	publish(t, pub, 0, 2, "a", "b")
	publish(t, pub, 2, 3, "c")
	pub.Close()

	pub, second := r.goPublisher()
	if first.Known || !second.Known {
		t.Errorf("Known is %v at first and %v on return, want false and true", first.Known, second.Known)
	}
	publish(t, pub, 0, 3, "a", "b")
	publish(t, pub, 2, 3, "c")
	publish(t, pub, 3, 4, "d")
	for _, payload := range []string{"a", "b", "c", "d"} {
		expect(t, sub, "k", "id", payload)
	}
}

func TestABadBatchIsRefusedWhole(t *testing.T) {
	t.Parallel()
	one := encode("k", "id", "bad")
	for name, batch := range map[string]struct {
		seq, count int64
		body       []byte
	}{
		"count too high":    {1, 2, one},
		"count too low":     {1, 1, slices.Concat(one, one)},
		"negative count":    {1, -1, one},
		"skipped number":    {2, 1, one},
		"message cut short": {1, 1, slices.Concat(one, one[:len(one)-1])},
		"malformed message": {1, 2, slices.Concat(one, encode("k"))},
		"an ID":             {1, 1, slices.Concat((&message.Attributes{ID: []byte("id")}).AppendBlock(nil), one)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := start(t)
			sub := r.subscribe("k")
			pub, _ := r.goPublisher()
			publish(t, pub, 0, 1, "before")
			must(t, wire.BatchFrame{First: batch.seq, Batch: message.Batch{Bytes: batch.body, Count: batch.count}}.Frame().Write(pub))
			expectHangUp(t, pub)

			pub, _ = r.goPublisher()
			publish(t, pub, 1, 2, "after")
			expect(t, sub, "k", "id", "before")
			expect(t, sub, "k", "id", "after")
		})
	}
}
