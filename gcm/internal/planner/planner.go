// Package planner makes the GCM's decisions: what to record, where to place, and when a change is
// in effect. Each is a pure function of a [View].
package planner

import (
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/level"
)

// LostAfter is how long a host may be silent. With a new Exchange's warm-up, messages flow again
// within 5 s.
const LostAfter = 2500 * time.Millisecond

// tombstoneBatch is how many tombstones are worth a write of their own.
const tombstoneBatch = 64

// View is what should exist, beside what the hosts last said.
type View struct {
	State *cluster.State
	// Connected holds the hosts that have a session, by ID.
	Connected map[string]Observed
	// Silent holds the hosts that this GCM has listened for in vain for LostAfter.
	Silent map[string]bool
	// Abandoned holds those that have been silent for so long that their replicas are rebuilt.
	Abandoned map[string]bool
	// NoMajority is set while this GCM may have missed changes.
	NoMajority bool
	// Now only dates events.
	Now time.Time
}

// Observed is the latest word of one host.
type Observed struct {
	Version  string
	Level    int
	Capacity int64
	Applied  int64
	Load     cluster.Load
	Starts   []cluster.Start
	Wishes   []cluster.Wish
	Retired  []cluster.Run
	Replicas []cluster.ReplicaReport
	Troubles map[int64]cluster.Trouble // by member
	Orphans  []*cluster.Queue
	Boot     string
	Leaving  bool
	Overdue  bool
}

// IsNewsAfter reports whether o may call for a change that before did not. How busy a host is only
// chooses between hosts.
func (o Observed) IsNewsAfter(before Observed) bool {
	o.Load, before.Load = cluster.Load{DiskFull: o.Load.DiskFull}, cluster.Load{DiskFull: before.Load.DiskFull}
	return !reflect.DeepEqual(o, before)
}

// Decide returns the changes that the hosts' reports call for. With sweep it also does what must not
// be done often: tidying, and trying another host for a part that will not start.
func Decide(v View, sweep bool) []state.Change {
	p := &plan{View: v}
	if reports := v.news(); len(reports) > 0 {
		p.add(state.Change{Started: &state.Started{Reports: reports}})
	}
	p.markHosts()
	p.followReports()
	p.followReplicas()
	p.growReplicas()
	for _, name := range p.unsettledQueues() {
		p.heal(name, sweep)
	}
	if heard := v.heardByAll(); len(heard) >= tombstoneBatch || sweep && len(heard) > 0 {
		p.add(state.Change{Forget: &state.Forget{Through: heard[len(heard)-1].Revision}})
	}
	return p.changes
}

// plan is a View that its own changes are applied to, so that each is decided knowing the last.
type plan struct {
	View
	changes []state.Change
}

// add keeps a change that has an effect. One that is refused was based on a stale report, and one
// above the cluster's level waits.
func (p *plan) add(c state.Change) {
	if level.Needed(c) > level.Of(p.State.Level) {
		return
	}
	if next, err := state.Apply(p.State, c); err == nil && next != p.State {
		p.State, p.changes = next, append(p.changes, c)
	}
}

// Event returns an event of this moment.
func (v View) Event(kind bsonproto.EventKind, queue, format string, args ...any) *bsonproto.Event {
	return &bsonproto.Event{Time: v.Now, Kind: kind, Queue: queue, Text: fmt.Sprintf(format, args...)}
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
