package planner

import (
	"cmp"
	"maps"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/keyspace"
)

// moveKeys finishes the moves that their targets report, and begins those that keyed queues need, one for each at a time.
func (p *plan) moveKeys() {
	for _, host := range slices.Sorted(maps.Keys(p.Connected)) {
		for _, takeover := range p.Connected[host].Takeovers {
			p.add(state.Change{FinishMove: &state.FinishMove{Takeover: takeover}})
		}
	}
	for _, name := range p.queuesWhere(func(q *cluster.Queue) bool { return q.Keyed != nil && q.Running && q.Keys.Move == nil }) {
		q := p.State.Queues[name]
		if move, needed := nextMove(q); needed {
			p.add(state.Change{Guard: guard(q), BeginMove: &state.BeginMove{Queue: name, Move: move}})
		}
	}
}

// nextMove gives keys to an Exchange that was added, or takes them from one that was removed.
func nextMove(q *cluster.Queue) (_ bsonproto.KeyMove, needed bool) {
	for _, x := range q.Exchanges {
		if !x.Retiring && x.Started && !keyspace.Involves(*q.Keys, x.ID) {
			widest := slices.MaxFunc(q.Keys.Homes, func(a, b bsonproto.KeyHome) int { return cmp.Compare(a.To-a.From, b.To-b.From) })
			upper := bsonproto.KeyRange{From: (widest.From + widest.To) / 2, To: widest.To}
			return bsonproto.KeyMove{KeyRange: upper, Source: widest.Exchange, Target: x.ID}, true
		}
	}
	for _, x := range q.Exchanges {
		if neighbours := keyspace.Neighbours(*q.Keys, x.ID); x.Retiring && len(neighbours) > 0 {
			return bsonproto.KeyMove{KeyRange: keyspace.RangeOf(*q.Keys, x.ID), Source: x.ID, Target: neighbours[0]}, true
		}
	}
	return bsonproto.KeyMove{}, false
}
