package faults

import (
	"slices"
	"testing"
)

func TestTwoShortRunsMeetEveryDiskFault(t *testing.T) {
	t.Parallel()
	for seed := range uint64(5) {
		faults := slices.Concat(planFaults(seed, 10, false), planFaults(seed+1, 10, false))
		for _, kind := range diskFaults {
			if !slices.ContainsFunc(faults, func(f fault) bool { return f.kind == kind }) {
				t.Errorf("the seeds %d and %d do not %s", seed, seed+1, kind)
			}
		}
	}
}
