package faults

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"
)

type queueState int

const (
	absent queueState = iota
	running
	stopped
)

// apply is what a single GCM that never fails would do.
func (s queueState) apply(v operation) (queueState, outcome) {
	switch {
	case v == create && s == absent:
		return running, done
	case v == create:
		return s, exists
	case s == absent:
		return s, missing
	case v == remove:
		return absent, done
	case v == stop && s == stopped:
		return s, isStopped
	case v == stop:
		return stopped, done
	case s == running:
		return s, isRunning
	}
	return running, done
}

// checkAdmin looks, for each name, for an order of its calls that explains their outcomes.
func checkAdmin(calls []adminCall, found *violations) {
	model := porcupine.Model{
		Init: func() any { return absent },
		Step: func(state, input, output any) (bool, any) {
			next, want := state.(queueState).apply(input.(operation))
			return output == unknown || output == want, next
		},
	}
	byName := map[string][]porcupine.Operation{}
	for _, call := range calls {
		op := porcupine.Operation{ClientId: call.Client, Input: call.Operation, Output: call.Outcome, Call: int64(call.Began), Return: int64(call.Ended)}
		if call.Outcome == unknown {
			op.Return = math.MaxInt64 // A call that takes effect after all others is like one that never does.
		}
		if call.Outcome != notDone {
			byName[call.Queue] = append(byName[call.Queue], op)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		switch porcupine.CheckOperationsTimeout(model, byName[name], 30*time.Second) {
		case porcupine.Illegal:
			found.add(unlinearizable, "the admin calls", "the queue %s", name)
		case porcupine.Unknown:
			found.add(undecided, "the admin calls", "the queue %s", name)
		case porcupine.Ok:
		}
	}
}
