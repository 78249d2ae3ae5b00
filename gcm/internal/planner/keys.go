package planner

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/keyspace"
)

// This file chooses a keyed queue's moves. An Exchange that was added is owed keys, and one that was removed is to
// lose them, so the State alone says what is left to do after any number of commands.

// moveKeys follows what the logs of keyed queues say, and begins the moves that are due, one for each queue at a time.
func (p *plan) moveKeys(sweep bool) {
	for _, name := range p.KeysToMove() {
		if !p.followLogs(p.State.Queues.Get(name), sweep) {
			continue
		}
		q := p.State.Queues.Get(name)
		if move, purpose, due := p.nextMove(q); due {
			p.add(p.beginMove(q, move, cmp.Or(purpose, &cluster.Purpose{Reason: "an earlier change calls for it"}).Reason))
		}
	}
}

// KeysToMove names the keyed queues whose maps a decision may change. That is all of them while a log is ahead of its
// map, or a Monitor asks for a step.
func (v View) KeysToMove() []string {
	isAsked := false
	for _, report := range v.Connected {
		isAsked = isAsked || len(report.Homes) > 0 || len(report.ScaleRequests) > 0
	}
	return v.queuesWhere(func(s *cluster.Summary) bool { return s.Keyed > 0 && (isAsked || isUnsettled(s)) }, nil)
}

// nextMove returns a move that can begin now. Removals come first, since one can fill an added Exchange in the same move.
func (v View) nextMove(q *cluster.Queue) (_ bsonproto.KeyMove, _ *cluster.Purpose, due bool) {
	if !q.Running || q.Keys.Move != nil {
		return bsonproto.KeyMove{}, nil, false
	}
	for _, x := range q.Exchanges {
		if x.Retiring && keyspace.Involves(*q.Keys, x.ID) && v.checkReady(q, x.ID) == nil {
			if move, found := v.mergeOf(q, x); found {
				return move, x.Purpose, true
			}
		}
	}
	for _, x := range q.Exchanges {
		if awaitsKeys(q, x) && v.checkReady(q, x.ID) == nil {
			if move, found := v.splitFor(q, x); found {
				return move, x.Purpose, true
			}
		}
	}
	return bsonproto.KeyMove{}, nil, false
}

func awaitsKeys(q *cluster.Queue, x cluster.Placement) bool {
	return !x.Retiring && !keyspace.Involves(*q.Keys, x.ID)
}

// mergeOf gives all keys of a source to the healthiest Exchange that stays and can take them. Among equals that is the
// partner of its purpose, or else one without keys, or else the lighter neighbour, or else the narrower.
func (v View) mergeOf(q *cluster.Queue, source cluster.Placement) (_ bsonproto.KeyMove, found bool) {
	neighbours := keyspace.Neighbours(*q.Keys, source.ID)
	targets := slices.DeleteFunc(slices.Clone(q.Exchanges), func(x cluster.Placement) bool {
		return x.Retiring || !awaitsKeys(q, x) && !slices.Contains(neighbours, x.ID) || v.checkReady(q, x.ID) != nil
	})
	if len(targets) == 0 {
		return bsonproto.KeyMove{}, false
	}
	sickness := func(x cluster.Placement) int {
		health, _ := v.healthOf(q, x)
		return slices.Index(severity, health)
	}
	target := slices.MinFunc(targets, func(a, b cluster.Placement) int {
		return cmp.Or(
			cmp.Compare(sickness(a), sickness(b)),
			cmp.Compare(partnerRank(source, a.ID), partnerRank(source, b.ID)),
			cmp.Compare(v.loadOf(q, a.ID).Rate(), v.loadOf(q, b.ID).Rate()),
			cmp.Compare(keyspace.Share(keyspace.RangeOf(*q.Keys, a.ID)), keyspace.Share(keyspace.RangeOf(*q.Keys, b.ID))))
	})
	return bsonproto.KeyMove{KeyRange: keyspace.RangeOf(*q.Keys, source.ID), Source: source.ID, Target: target.ID}, true
}

// splitFor gives a target half the load of the partner of its purpose, or else of the range that can hand over the most.
// Where no load can be divided, it gives it the upper half of the widest range.
func (v View) splitFor(q *cluster.Queue, target cluster.Placement) (_ bsonproto.KeyMove, found bool) {
	type split struct {
		source bsonproto.KeyHome
		half   bsonproto.KeySlice
	}
	var splits []split
	for _, h := range q.Keys.Homes {
		if h.To-h.From > 1 && v.checkReady(q, h.Exchange) == nil {
			splits = append(splits, split{h, v.loadOf(q, h.Exchange).Half()})
		}
	}
	if len(splits) == 0 {
		return bsonproto.KeyMove{}, false
	}
	best := slices.MinFunc(splits, func(a, b split) int {
		return cmp.Or(
			cmp.Compare(partnerRank(target, a.source.Exchange), partnerRank(target, b.source.Exchange)),
			cmp.Compare(b.half.BytesPerSecond, a.half.BytesPerSecond),
			cmp.Compare(keyspace.Share(b.source.KeyRange), keyspace.Share(a.source.KeyRange)))
	})
	upper := bsonproto.KeyRange{From: (best.source.From + best.source.To) / 2, To: best.source.To}
	return bsonproto.KeyMove{KeyRange: cmp.Or(best.half.KeyRange, upper), Source: best.source.Exchange, Target: target.ID}, true
}

// partnerRank is lowest for the Exchange that the purpose of x names.
func partnerRank(x cluster.Placement, other int) int {
	if x.Purpose != nil && x.Purpose.Partner == other {
		return 0
	}
	return 1
}

// loadOf returns the sampled load of an Exchange's range. Just after a split, only the source's sample covers the
// target's range, so the narrowest that does counts, whoever took it.
func (v View) loadOf(q *cluster.Queue, id int) keyspace.Load {
	keys := keyspace.RangeOf(*q.Keys, id)
	var own, covering *bsonproto.KeyLoad
	for _, x := range v.Stats[q.Name] {
		if x.ID == id {
			own = x.Keys
		}
		if x.Keys != nil && x.Keys.Covers(keys) && (covering == nil || keyspace.Share(x.Keys.KeyRange) < keyspace.Share(covering.KeyRange)) {
			covering = x.Keys
		}
	}
	load := keyspace.Load(cmp.Or(covering, own, new(bsonproto.KeyLoad)).Slices).In(keys)
	if len(load) > 0 { // Just after a merge, the sample lacks one end of the range.
		load[0].From, load[len(load)-1].To = keys.From, keys.To
	}
	return load
}

// beginMove returns the change that begins a move, with an event that says how much moves, and why.
func (v View) beginMove(q *cluster.Queue, move bsonproto.KeyMove, reason string) state.Change {
	moved := keyspace.Percent(keyspace.Share(move.KeyRange)) + " of the keys"
	kind, text := bsonproto.EventMerge, fmt.Sprintf("merging Exchange %d, with %s, into Exchange %d", move.Source, moved, move.Target)
	if move.KeyRange != keyspace.RangeOf(*q.Keys, move.Source) {
		if load := v.loadOf(q, move.Source); load.Rate() > 0 {
			moved += fmt.Sprintf(" and %s of its load", keyspace.Percent(load.In(move.KeyRange).Rate()/load.Rate()))
		}
		kind, text = bsonproto.EventSplit, fmt.Sprintf("splitting Exchange %d, which hands %s to Exchange %d", move.Source, moved, move.Target)
	}
	return state.Change{Guard: guard(q), BeginMove: &state.BeginMove{Queue: q.Name, Move: move}, Event: v.Event(kind, q.Name, "%s: %s", text, reason)}
}

// checkKeyedRequest refuses a Monitor's request that would add or remove an Exchange whose keys could not move. Only
// a split may involve a full Exchange, as its source: one that refuses messages looks idle, and is not.
func (v View) checkKeyedRequest(q *cluster.Queue, request cluster.ScaleRequest) error {
	source, target := request.Partner, 0
	switch {
	case request.Move != nil:
		source, target = request.Move.Source, request.Move.Target
	case request.Retire != 0:
		source, target = request.Retire, request.Partner
	}
	for _, x := range q.Exchanges {
		if x.ID != source && x.ID != target {
			continue
		}
		if err := v.checkReady(q, x.ID); err != nil {
			return err
		}
		if health, reason := v.healthOf(q, x); (x.ID == target || request.Retire != 0) && health == bsonproto.HealthFull {
			return bsonproto.Failf(bsonproto.ReasonConflict, "Exchange %d is full: %s", x.ID, reason)
		}
	}
	return nil
}

// unsealKeyed takes any sealed Exchange that has a leader, since each that it passed over would stay for as long as
// its messages. It prefers one that can lead from the host that a new one would get.
func (v View) unsealKeyed(q *cluster.Queue, wanted string) (best *state.Unseal) {
	host, err := v.Place(wanted, q.Exchanges)
	if err != nil {
		return nil
	}
	bestRank := -1
	for _, x := range q.Exchanges {
		if !x.Retiring || v.checkReady(q, x.ID) != nil {
			continue
		}
		unseal, rank := &state.Unseal{Queue: q.Name, ID: x.ID}, 0
		switch {
		case slices.ContainsFunc(x.Replicas, func(r cluster.Replica) bool { return r.Host == host && canLead(r) }):
			unseal.Host, rank = host, 1
		case wanted != "" || !v.CanTakeWork(x.Host):
			continue
		}
		if q.IsSealed(x) { // To take one that still has keys would undo its removal.
			rank += 2
		}
		if rank > bestRank {
			best, bestRank = unseal, rank
		}
	}
	return best
}
