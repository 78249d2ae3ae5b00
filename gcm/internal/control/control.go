// Package control makes the GCM's decisions: what to record, where to place, and when a change is
// in effect. Each is a pure function of a [View].
package control

import (
	"maps"
	"math"
	"slices"

	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/cluster"
)

// tombstoneBatch is how many tombstones are worth a write of their own.
const tombstoneBatch = 64

// View is what should exist, beside what the hosts last said.
type View struct {
	State *cluster.State
	// Connected holds the hosts that have a session, by ID.
	Connected map[string]Observed
}

// Observed is the latest word of one host.
type Observed struct {
	Version string
	Applied int64
	Load    cluster.Load
	Starts  []cluster.Start
}

// Decide returns the changes that the hosts' reports call for. With sweep it also does the tidying
// that otherwise waits for a full batch.
func Decide(v View, sweep bool) []state.Change {
	var changes []state.Change
	if reports := v.news(); len(reports) > 0 {
		changes = append(changes, state.Change{Started: &state.Started{Reports: reports}})
	}
	if heard := v.heardByAll(); len(heard) >= tombstoneBatch || sweep && len(heard) > 0 {
		changes = append(changes, state.Change{Forget: &state.Forget{Through: heard[len(heard)-1].Revision}})
	}
	return changes
}

func (v View) news() []state.Report {
	var reports []state.Report
	for _, host := range slices.Sorted(maps.Keys(v.Connected)) {
		for _, start := range v.Connected[host].Starts {
			if r := (state.Report{Host: host, Start: start}); r.IsNews(v.State) {
				reports = append(reports, r)
			}
		}
	}
	return reports
}

// heardByAll returns the tombstones that every host has acted on. An absent host may have missed any.
func (v View) heardByAll() []cluster.Tombstone {
	applied := int64(math.MaxInt64)
	for host := range v.State.Hosts {
		applied = min(applied, v.Connected[host].Applied)
	}
	all := v.State.Tombstones
	if i := slices.IndexFunc(all, func(t cluster.Tombstone) bool { return t.Revision > applied }); i >= 0 {
		return all[:i]
	}
	return all
}
