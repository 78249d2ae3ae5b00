package faults

import (
	"cmp"
	"maps"
	"slices"
	"sort"
	"time"

	"github.com/anishathalye/porcupine"
)

const lastName, fromLastName = "Last and Forget", "the subscribers from the last values"

// The operations on one key's last value.
type (
	// A store is a publication. Its turn counts from 1 among the key's messages in the live subscriber's order, or is 0.
	store struct {
		value *fact
		turn  int
	}
	// A fetch has returned a value, or nil, by the time that it ended.
	fetch struct {
		value *fact
		ended time.Duration
	}
	forget struct{}
)

// lastValueModel is what a single Exchange that never fails would do. Its state is the last store with a turn, and the value.
var lastValueModel = porcupine.Model{
	Init: func() any { return store{} },
	Step: func(state, input, _ any) (bool, any) {
		s := state.(store)
		switch op := input.(type) {
		case store:
			return op.turn == 0 || op.turn == s.turn+1, store{op.value, max(op.turn, s.turn)}
		case fetch:
			mayHaveExpired := s.value != nil && s.value.isPerishable() && op.ended >= s.value.earliest()+s.value.TTL
			return op.value == s.value || op.value == nil && mayHaveExpired, s
		default:
			return true, store{turn: s.turn}
		}
	},
}

// keyOperations has the operations of each whole key.
type keyOperations map[string][]porcupine.Operation

func (all keyOperations) add(key string, input any, s span) {
	all[key] = append(all[key], porcupine.Operation{Input: input, Call: int64(s.Began), Return: int64(s.Ended)})
}

// checkLastValues looks, for each key, for an order of its publications and calls that explains what those returned. How a
// subscriber from the last values begins counts as a call too.
func (c *keyedCheck) checkLastValues() {
	calls, starts := keyOperations{}, keyOperations{}
	for _, call := range c.LastCalls {
		c.addCall(calls, call)
	}
	turns := map[string]int{}
	for _, f := range slices.SortedStableFunc(slices.Values(c.all), func(a, b *fact) int { return cmp.Compare(a.rank, b.rank) }) {
		op := store{value: f}
		if f.rank != 0 {
			turns[f.Key]++
			op.turn = turns[f.Key]
		}
		if f.known != forever { // Otherwise no call has returned it.
			calls.add(f.Key, op, span{min(f.earliest(), f.known), f.known})
		} else if f.isPerishable() { // It may have expired unseen, and so have ended the value before it.
			calls.add(f.Key, op, span{f.earliest(), forever})
		}
	}
	for _, v := range c.Views {
		if v.FromLast {
			c.addStarts(starts, v, calls)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(calls)) {
		const limit = 10 * time.Second
		switch porcupine.CheckOperationsTimeout(lastValueModel, slices.Concat(calls[key], starts[key]), limit) {
		case porcupine.Illegal:
			where := lastName
			if porcupine.CheckOperationsTimeout(lastValueModel, calls[key], limit) == porcupine.Ok {
				where = fromLastName
			}
			c.found.add(unlinearizable, where, "the key %s, first at %v", key, firstIllegal(slices.Concat(calls[key], starts[key])))
		case porcupine.Unknown:
			c.found.add(undecided, lastName, "the key %s", key)
		case porcupine.Ok:
		}
	}
}

func (c *keyedCheck) addCall(calls keyOperations, call lastCall) {
	switch {
	case call.Forget:
		calls.add(call.Key, forget{}, call.span)
	case call.Got == nil:
		calls.add(call.Key, fetch{nil, call.Ended}, call.span)
	default:
		if f := c.notePlace(*call.Got, lastName); f != nil {
			calls.add(call.Key, fetch{f, call.Ended}, call.span)
		}
	}
}

// addStarts adds a fetch for each key: of the first message that the subscriber got, or of nothing if it has read far
// enough to tell.
func (c *keyedCheck) addStarts(starts keyOperations, v *view, calls keyOperations) {
	begun, isLive := map[string]bool{}, false
	for _, d := range v.Deliveries {
		f := c.facts[d.message]
		if f == nil {
			continue
		}
		if !begun[f.Key] {
			starts.add(f.Key, fetch{f, d.At}, span{v.Began, d.At})
		}
		begun[f.Key], isLive = true, isLive || f.earliest() > v.Opened
	}
	// A key that is published meanwhile may come only with that message.
	isMeanwhile := func(op porcupine.Operation) bool {
		_, isStore := op.Input.(store)
		return isStore && spanOf(op).overlaps(v.span)
	}
	for key, ops := range calls {
		if !begun[key] && (v.Through > 0 || isLive && !slices.ContainsFunc(ops, isMeanwhile)) {
			starts.add(key, fetch{nil, v.Ended}, v.span)
		}
	}
}

func spanOf(op porcupine.Operation) span {
	return span{time.Duration(op.Call), time.Duration(op.Return)}
}

// firstIllegal returns the span of the first fetch that no order explains together with those that ended before it.
func firstIllegal(ops []porcupine.Operation) span {
	var changes, fetches []porcupine.Operation
	for _, op := range ops {
		if _, isFetch := op.Input.(fetch); isFetch {
			fetches = append(fetches, op)
		} else {
			changes = append(changes, op)
		}
	}
	slices.SortFunc(fetches, func(a, b porcupine.Operation) int { return cmp.Compare(a.Return, b.Return) })
	n := sort.Search(len(fetches), func(n int) bool {
		return porcupine.CheckOperationsTimeout(lastValueModel, slices.Concat(changes, fetches[:n+1]), time.Second) == porcupine.Illegal
	})
	if n == len(fetches) {
		return span{}
	}
	return spanOf(fetches[n])
}
