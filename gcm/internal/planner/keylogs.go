package planner

import (
	"cmp"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/keyspace"
)

// This file makes a keyed queue's map follow its Exchanges' logs. They are one version ahead of it at the end of each
// move, and any number after a restore whose hosts have lost the newest map.

// homesAhead returns the homes that the logs of a queue's Exchanges have with a higher version than its map, by ID.
func (v View) homesAhead(q *cluster.Queue) map[int]keyspace.Home {
	ahead := map[int]keyspace.Home{}
	for _, report := range v.Connected {
		for _, h := range report.Homes {
			isListed := slices.ContainsFunc(q.Exchanges, func(x cluster.Placement) bool { return x.ID == h.Exchange })
			if h.QueueID == q.ID && isListed && h.Version > max(q.Keys.Version, ahead[h.Exchange].Version) {
				ahead[h.Exchange] = keyspace.Home{Version: h.Version, Keys: h.Keys}
			}
		}
	}
	return ahead
}

// isMapBehind reports whether a log is ahead of the map in a way that its move does not explain.
func isMapBehind(m bsonproto.KeyMap, ahead map[int]keyspace.Home) bool {
	for id, home := range ahead {
		if m.Move == nil || home.Version != m.Version+1 || id != m.Move.Source && id != m.Move.Target {
			return true
		}
	}
	return false
}

// followLogs finishes a move whose target has taken over, or replaces a map that is behind. It reports whether the map
// is then one that a move can begin from.
func (p *plan) followLogs(q *cluster.Queue, sweep bool) bool {
	ahead := p.homesAhead(q)
	if isMapBehind(*q.Keys, ahead) {
		p.overtakeLogs(q, ahead, sweep)
		return false
	}
	if move := q.Keys.Move; move != nil && keyspace.HasTakenOver(move.Target, ahead[move.Target], *q.Keys) {
		p.add(state.Change{FinishMove: &state.FinishMove{Queue: q.Name, QueueID: q.ID, Version: q.Keys.Version + 1}})
	}
	return true
}

// overtakeLogs commits a map that every Exchange will adopt. It has the logs' own ranges if those cover the key space,
// so that each key keeps its IDs, last value and delayed messages. Otherwise it has the old ranges, and waits until each
// Exchange has had time to report and has a leader: one without would not give up the keys that another adopts.
func (p *plan) overtakeLogs(q *cluster.Queue, ahead map[int]keyspace.Home, sweep bool) {
	next, source := bsonproto.KeyMap{Version: q.Keys.Version + 1}, "the logs'"
	for _, x := range q.Exchanges {
		home, isAhead := ahead[x.ID]
		if !isAhead {
			home.Keys = keyspace.RangeOf(*q.Keys, x.ID)
		}
		if !home.Keys.IsEmpty() {
			next.Homes = append(next.Homes, bsonproto.KeyHome{KeyRange: home.Keys, Exchange: x.ID})
		}
		next.Version = max(next.Version, home.Version+1)
	}
	slices.SortFunc(next.Homes, func(a, b bsonproto.KeyHome) int { return cmp.Compare(a.From, b.From) })
	if !coverKeySpace(next.Homes) {
		if !sweep || slices.ContainsFunc(q.Exchanges, func(x cluster.Placement) bool { return p.checkReady(q, x.ID) != nil }) {
			return
		}
		next.Homes, source = q.Keys.Homes, "its own"
	}
	p.add(state.Change{
		Guard: guard(q), ReplaceKeys: &state.ReplaceKeys{Queue: q.Name, Keys: next},
		Event: p.Event(bsonproto.EventReplica, q.Name, "raised the key map from version %d to %d, with %s ranges: it was older than the Exchanges' logs",
			q.Keys.Version, next.Version, source),
	})
}

func coverKeySpace(sorted []bsonproto.KeyHome) bool {
	var next int64
	for _, h := range sorted {
		if h.From != next {
			return false
		}
		next = h.To
	}
	return next == bsonproto.KeyPoints
}
