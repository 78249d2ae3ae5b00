package planner

import (
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/level"
)

// HoldingBack names the hosts and GCMs that are not known to run this version's level. gcmLevels has the levels of
// the GCMs that answer, by member ID. A host that is absent or leaving is named, because it may come back as any version.
func (v View) HoldingBack(gcmLevels map[int64]int) []string {
	if v.State.Level >= level.Current {
		return nil
	}
	var names []string
	for id, h := range v.State.Hosts {
		if report := v.Connected[id]; report.Register.Level < level.Current || report.Register.Boot != h.Boot || report.Leaving {
			names = append(names, h.Name)
		}
	}
	for _, m := range v.State.GCMs {
		if gcmLevels[m.Member] < level.Current {
			names = append(names, m.Host)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// RaiseLevel returns the change that takes the cluster to this version's level.
func (v View) RaiseLevel() state.Change {
	raise := state.RaiseLevel{Level: level.Current, Boots: map[string]string{}, GCMs: v.State.GCMs}
	for id, h := range v.State.Hosts {
		raise.Boots[id] = h.Boot
	}
	return state.Change{
		RaiseLevel: &raise,
		Event:      v.Event(bsonproto.EventHost, "", "raised the cluster to level %d: every host runs a version that has it", level.Current),
	}
}
