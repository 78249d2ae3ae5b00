package balance

import (
	"fmt"
	"slices"
)

// Evacuate returns the moves that empty the retiring Exchanges. Unlike [Decide], it may be called at any time.
func Evacuate(exchanges []*Exchange) []Move {
	if !slices.ContainsFunc(exchanges, func(x *Exchange) bool { return x.Retiring }) {
		return nil
	}
	type evacuee struct {
		Publisher
		from *Exchange
	}
	var evacuees []evacuee
	var staying []*Exchange
	for _, x := range sortedCopy(exchanges) {
		if !x.Retiring {
			staying = append(staying, x)
			continue
		}
		for _, p := range x.Publishers {
			if p.movable() {
				evacuees = append(evacuees, evacuee{p, x})
			}
		}
	}
	slices.SortStableFunc(evacuees, func(a, b evacuee) int { return heaviestFirst(a.Publisher, b.Publisher) })

	var moves []Move
	for _, p := range evacuees {
		to := LeastLoaded(staying)
		if to == nil {
			return nil
		}
		to.Add(p.Publisher)
		moves = append(moves, Move{p.ID, p.from.Epoch, to.Epoch, fmt.Sprintf("Exchange %d is retiring", p.from.ID)})
	}
	return moves
}
