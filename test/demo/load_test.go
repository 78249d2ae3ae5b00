package main

import (
	"testing"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/sequence"
)

func TestOnlyAPerfectRunPasses(t *testing.T) {
	t.Parallel()
	for want, numbers := range map[string][]int64{
		"sent 3, received 3, lost 0, out of order 0": {1, 2, 3},
		"sent 3, received 2, lost 1, out of order 0": {1, 2},
		"sent 3, received 3, lost 0, out of order 1": {1, 2, 2, 3},
		"sent 3, received 2, lost 1, out of order 1": {1, 3, 2},
	} {
		var l load
		l.sent.Store(3)
		for _, number := range numbers {
			payload := make([]byte, sequence.StampSize)
			sequence.Stamp(payload, 1, number)
			if err := l.record(client.Message{Payload: payload}, nil); err != nil {
				t.Fatal(err)
			}
		}
		got := l.tally()
		if perfect := got == (tally{sent: 3, received: 3}); got.String() != want || (got.check() == nil) != perfect {
			t.Errorf("%v: got %q and error %v, want %q", numbers, got, got.check(), want)
		}
	}
}
