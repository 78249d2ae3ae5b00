package main

import (
	"errors"
	"os/exec"
	"path/filepath"
	"testing"
)

// These are the loads of "make scale" at a size that takes seconds. Each took roqd past the limit
// when its buffers had no common bound.
func TestMemoryStaysUnderTheLimit(t *testing.T) {
	t.Parallel()
	// The race detector would multiply the memory, so roqd is built without it.
	program := filepath.Join(t.TempDir(), "roqd")
	out, err := exec.Command("go", "build", "-buildvcs=false", "-o", program, "github.com/roq-go/roq/cmd/roqd").CombinedOutput()
	if err != nil {
		t.Fatalf("building roqd: %v\n%s", err, out)
	}
	small := pressure{maxMemory: 256 * mebibyte, maxMessage: 4 * mebibyte, hosts: 1}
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
			err := withRig(program, func(r *rig) error {
				found, err := small.under(c.put)(t.Context(), r, c.n)
				t.Logf("\n%v", found)
				return errors.Join(err, found.misses())
			})
			if err != nil {
				t.Fatal(err)
			}
		})
	}
}
