package balance

import (
	"fmt"
	"slices"
)

// Evacuate returns the moves that empty the retiring Exchanges. It is not bound to the samples.
func Evacuate(exchanges []*Exchange) []Move {
	if !slices.ContainsFunc(exchanges, func(x *Exchange) bool { return x.Retiring }) {
		return nil
	}
	type leaver struct {
		Publisher
		from *Exchange
	}
	var leavers []leaver
	var staying []*Exchange
	for _, x := range sortedCopy(exchanges) {
		if !x.Retiring {
			staying = append(staying, x)
			continue
		}
		for _, p := range x.Publishers {
			if p.movable() {
				leavers = append(leavers, leaver{p, x})
			}
		}
	}
	slices.SortStableFunc(leavers, func(a, b leaver) int { return heaviestFirst(a.Publisher, b.Publisher) })

	var moves []Move
	for _, p := range leavers {
		to := LeastLoaded(staying)
		if to == nil {
			return nil
		}
		to.Add(p.Publisher)
		moves = append(moves, Move{p.ID, p.from.Epoch, to.Epoch, fmt.Sprintf("Exchange %d is retiring", p.from.ID)})
	}
	return moves
}
