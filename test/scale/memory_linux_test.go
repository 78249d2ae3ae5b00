package main

import (
	"testing"

	"github.com/roq-go/roq/internal/testkit"
)

// These are the loads of "make scale" at a size that takes seconds. Each took roqd past the limit
// when its buffers had no common bound.
func TestMemoryStaysUnderTheLimit(t *testing.T) {
	t.Parallel()
	program := testkit.Build(t, "roqd", false) // The race detector would multiply the memory.
	small := memorySetting{maxMemory: 256 * mebibyte, maxMessage: 4 * mebibyte, hostCount: 1}
	for name, c := range map[string]struct {
		put load
		n   int
	}{
		"stalled replays of large messages": {stalledReplays(true), 8},
		"stalled replays of small messages": {stalledReplays(false), 150},
		"publishers":                        {publishers(true, 1), 50},
		"idle groups":                       {idleGroups, 64},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if _, err := (scaleCase{name: name, run: small.under(c.put)}).measure(t.Context(), program, c.n, nil); err != nil {
				t.Fatal(err)
			}
		})
	}
}
