package keyspace

import (
	"cmp"
	"errors"
	"slices"

	"github.com/roq-go/roq/bsonproto"
)

// NewMap returns the map of a new queue, in which one Exchange has all keys.
func NewMap(exchange int) bsonproto.KeyMap {
	return bsonproto.KeyMap{Version: 1, Homes: []bsonproto.KeyHome{{KeyRange: All(), Exchange: exchange}}}
}

// RangeOf returns the range of an Exchange, which is empty if it has none.
func RangeOf(m bsonproto.KeyMap, exchange int) bsonproto.KeyRange {
	if i := indexOf(m, exchange); i >= 0 {
		return m.Homes[i].KeyRange
	}
	return bsonproto.KeyRange{}
}

func indexOf(m bsonproto.KeyMap, exchange int) int {
	return slices.IndexFunc(m.Homes, func(h bsonproto.KeyHome) bool { return h.Exchange == exchange })
}

// HomeOf returns the ID of the Exchange that has a point. If the point is being moved, the move's target may have it already.
func HomeOf(m bsonproto.KeyMap, point int64) int {
	return m.Homes[slices.IndexFunc(m.Homes, func(h bsonproto.KeyHome) bool { return h.Contains(point) })].Exchange
}

// Involves reports whether an Exchange has keys, or is about to get some.
func Involves(m bsonproto.KeyMap, exchange int) bool {
	return indexOf(m, exchange) >= 0 || m.Move != nil && m.Move.Target == exchange
}

// Neighbours returns the IDs of the Exchanges whose ranges touch that of another.
func Neighbours(m bsonproto.KeyMap, exchange int) (ids []int) {
	at := indexOf(m, exchange)
	for i, h := range m.Homes {
		if at >= 0 && (i == at-1 || i == at+1) {
			ids = append(ids, h.Exchange)
		}
	}
	return ids
}

// Begin returns m with a move under way. It refuses one after which an Exchange would have two ranges.
func Begin(m bsonproto.KeyMap, move bsonproto.KeyMove) (bsonproto.KeyMap, error) {
	source, target := RangeOf(m, move.Source), RangeOf(m, move.Target)
	switch {
	case m.Move != nil:
		return m, errors.New("another move is under way")
	case move.IsEmpty() || !source.Covers(move.KeyRange) || move.From != source.From && move.To != source.To:
		return m, errors.New("a move takes a range from one end of its source's")
	case move.Source == move.Target || !target.IsEmpty() && target.To != move.From && target.From != move.To:
		return m, errors.New("a move goes to a neighbour, or to an Exchange without keys")
	}
	m.Move = &move
	return m, nil
}

// Finish returns the map that the move of m leads to.
func Finish(m bsonproto.KeyMap) bsonproto.KeyMap {
	move := m.Move
	return reassign(m, m.Version+1,
		bsonproto.KeyHome{KeyRange: without(RangeOf(m, move.Source), move.KeyRange), Exchange: move.Source},
		bsonproto.KeyHome{KeyRange: Span(RangeOf(m, move.Target), move.KeyRange), Exchange: move.Target})
}

// Without returns the map after an Exchange has gone without a handover. Its keys go to the other party of its move,
// or else to a neighbour, or else to the Exchange fallback. It fails while a move between two others is under way.
func Without(m bsonproto.KeyMap, gone, fallback int) (bsonproto.KeyMap, error) {
	var heir int
	version := m.Version + 1
	switch move := m.Move; {
	case !Involves(m, gone):
		return m, nil
	case move == nil:
		heir = append(Neighbours(m, gone), fallback)[0]
	case move.Source == gone:
		heir, version = move.Target, version+1 // The heir's log may have the move's version already.
	case move.Target == gone:
		heir, version = move.Source, version+1
	default:
		return m, errors.New("keys are moving between two other Exchanges: wait for that, or discard one of those first")
	}
	return reassign(m, version, bsonproto.KeyHome{Exchange: gone},
		bsonproto.KeyHome{KeyRange: Span(RangeOf(m, heir), RangeOf(m, gone)), Exchange: heir}), nil
}

// reassign returns a map without a move, in which some Exchanges have other ranges than in m.
func reassign(m bsonproto.KeyMap, version int64, changed ...bsonproto.KeyHome) bsonproto.KeyMap {
	homes := slices.Clone(changed)
	for _, h := range m.Homes {
		if !slices.ContainsFunc(changed, func(c bsonproto.KeyHome) bool { return c.Exchange == h.Exchange }) {
			homes = append(homes, h)
		}
	}
	homes = slices.DeleteFunc(homes, bsonproto.KeyHome.IsEmpty)
	slices.SortFunc(homes, func(a, b bsonproto.KeyHome) int { return cmp.Compare(a.From, b.From) })
	return bsonproto.KeyMap{Version: version, Homes: homes}
}
