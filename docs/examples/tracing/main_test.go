package main

import (
	"strings"
	"testing"

	"github.com/roq-go/roq/client/roqtest"
)

func TestTheTraceparentReachesTheResult(t *testing.T) {
	const want = `published 00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01 eu.17.paid: two croissants
job       00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01 eu.17.paid: two croissants
result    00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01 eu.17.paid: an invoice for two croissants
`
	broker := roqtest.Start(t)
	for range 2 { // A second run finds the queues and the group there.
		var out strings.Builder
		if err := run(broker.GCM, &out); err != nil || out.String() != want {
			t.Fatalf("got %v, and:\n%s", err, &out)
		}
	}
}
