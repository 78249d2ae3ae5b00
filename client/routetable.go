package client

import (
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/keyspace"
)

// claim is what a publisher knows about the keys of one Exchange, for which lane stands.
type claim[L comparable] struct {
	lane L
	// home is what the Exchange last said, which may be any number of moves old.
	home keyspace.Home
	// written covers the keys that were written to the Exchange, and are neither confirmed nor refused.
	written bsonproto.KeyRange
}

// route sends a range of keys to a lane.
type route[L comparable] struct {
	bsonproto.KeyRange
	to L
}

// routeTable covers the key space, in order. Neighbours lead to different lanes.
type routeTable[L comparable] []route[L]

// newRouteTable routes each point to the Exchange that has claimed it at the highest version. A point goes to hold instead
// if none has claimed it, or while it is written to another Exchange, which may yet hand those messages back.
func newRouteTable[L comparable](claims []claim[L], hold L) (table routeTable[L]) {
	bounds := []int64{0, bsonproto.KeyPoints}
	for _, c := range claims {
		bounds = append(bounds, c.home.Keys.From, c.home.Keys.To, c.written.From, c.written.To)
	}
	bounds = slices.DeleteFunc(bounds, func(b int64) bool { return b < 0 || b > bsonproto.KeyPoints })
	slices.Sort(bounds)
	bounds = slices.Compact(bounds)
	for i, end := range bounds[1:] {
		to := laneOfPoint(claims, bounds[i], hold)
		if last := len(table) - 1; last >= 0 && table[last].to == to {
			table[last].To = end
		} else {
			table = append(table, route[L]{bsonproto.KeyRange{From: bounds[i], To: end}, to})
		}
	}
	return table
}

func laneOfPoint[L comparable](claims []claim[L], point int64, hold L) L {
	to, version := hold, int64(-1)
	for _, c := range claims {
		if c.home.Keys.Contains(point) && c.home.Version > version {
			to, version = c.lane, c.home.Version
		}
	}
	if slices.ContainsFunc(claims, func(c claim[L]) bool { return c.lane != to && c.written.Contains(point) }) {
		return hold
	}
	return to
}

// find returns the route of a point. It runs for each message, so it calls no function.
func (t routeTable[L]) find(point int64) *route[L] {
	low, high := 0, len(t)-1
	for low < high {
		if middle := (low + high) / 2; point < t[middle].To {
			high = middle
		} else {
			low = middle + 1
		}
	}
	return &t[low]
}

// leadsTo reports whether all of a range is routed to one lane.
func (t routeTable[L]) leadsTo(keys bsonproto.KeyRange, lane L) bool {
	r := t.find(keys.From)
	return keys.IsEmpty() || r.to == lane && r.Covers(keys)
}

// uses reports whether any key is routed to a lane.
func (t routeTable[L]) uses(lane L) bool {
	return slices.ContainsFunc(t, func(r route[L]) bool { return r.to == lane })
}
