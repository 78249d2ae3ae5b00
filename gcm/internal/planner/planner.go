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

// LostAfter is how long a host may be silent before it counts as lost.
const LostAfter = 2500 * time.Millisecond

// tombstoneBatch is how many tombstones are worth a write of their own.
const tombstoneBatch = 64

// View is the State together with what the hosts last reported.
type View struct {
	State *cluster.State
	// Connected holds the reports of the hosts that have a session, by host ID.
	Connected map[string]HostReport
	// Silent holds the hosts that have sent this GCM no heartbeat for [LostAfter], and those in Crashed.
	Silent map[string]bool
	// Crashed holds the hosts whose sessions have ended, and whose ports refuse connections.
	Crashed map[string]bool
	// LastStats, if set, returns what a queue's Exchanges last reported, also those of a host that is lost.
	LastStats func(*cluster.Queue) []bsonproto.ExchangeStats
	// Abandoned holds the hosts that have been silent for so long that their replicas are rebuilt elsewhere.
	Abandoned map[string]bool
	// Stats holds what the Exchanges of [View.KeysToMove] last reported, by queue name. Only [Decide] needs it.
	Stats map[string][]bsonproto.ExchangeStats
	// NoMajority is set while this GCM may have missed changes.
	NoMajority bool
	// Now is the wall-clock time. It dates events, and no decision depends on it.
	Now time.Time
}

// HostReport is what one host said when it registered, and in its latest heartbeat.
type HostReport struct {
	Register cluster.Register
	// Heartbeat lacks its Stats and Events, and its Troubles are in TroubleOf, by replica ID.
	cluster.Heartbeat
	TroubleOf map[int64]cluster.Trouble
}

// WithHeartbeat returns the report that r becomes when the host sends beat.
func (r HostReport) WithHeartbeat(beat cluster.Heartbeat) HostReport {
	r.Heartbeat, r.TroubleOf = beat, map[int64]cluster.Trouble{}
	r.Stats, r.Events, r.Troubles = nil, nil, nil
	for _, t := range beat.Troubles {
		r.TroubleOf[t.Member] = t
	}
	return r
}

// NeedsDecision reports whether r may call for a change that before did not. A change of load alone never does,
// because the load only chooses between hosts.
func (r HostReport) NeedsDecision(before HostReport) bool {
	r.Load, before.Load = cluster.Load{DiskFull: r.Load.DiskFull}, cluster.Load{DiskFull: before.Load.DiskFull}
	return !reflect.DeepEqual(r, before)
}

// Decide returns the changes that the hosts' reports call for. With sweep it also does what must not be done
// often: dropping a few tombstones, and trying another host for a part that will not start.
func Decide(v View, sweep bool) []state.Change {
	p := &plan{View: v}
	if reports := v.unrecordedStarts(); len(reports) > 0 {
		p.add(state.Change{Started: &state.Started{Reports: reports}})
	}
	p.markHosts()
	p.recordScaling()
	p.moveKeys(sweep)
	p.recordReplicas()
	p.growReplicas()
	for _, name := range p.queuesWhere(p.mayNeedHealing, p.needsHealing) {
		p.heal(name, sweep)
	}
	if applied := v.appliedTombstones(); len(applied) >= tombstoneBatch || sweep && len(applied) > 0 {
		p.add(state.Change{Forget: &state.Forget{Through: applied[len(applied)-1].Revision}})
	}
	return p.changes
}

// plan collects changes and applies each to its View, so that every decision sees the earlier ones.
type plan struct {
	View
	changes []state.Change
}

// add keeps c if it has an effect. A change that is refused was based on a stale report, and one above the
// cluster's level is decided again later.
func (p *plan) add(c state.Change) {
	if level.Needed(c) > level.Of(p.State.Level) {
		return
	}
	if next, err := state.ApplyQuietly(p.State, c); err == nil && next != p.State {
		p.State, p.changes = next, append(p.changes, c)
	}
}

// Event returns an event that is dated v.Now.
func (v View) Event(kind bsonproto.EventKind, queue, format string, args ...any) *bsonproto.Event {
	return &bsonproto.Event{Time: v.Now, Kind: kind, Queue: queue, Text: fmt.Sprintf(format, args...)}
}

func (v View) unrecordedStarts() []state.Report {
	var reports []state.Report
	for _, host := range slices.Sorted(maps.Keys(v.Connected)) {
		for _, start := range v.Connected[host].Starts {
			if r := (state.Report{Host: host, Start: start}); r.IsUnrecorded(v.State) {
				reports = append(reports, r)
			}
		}
	}
	return reports
}

// appliedTombstones returns the tombstones that every host has acted on. There are none while a host is absent.
func (v View) appliedTombstones() []cluster.Tombstone {
	applied := int64(math.MaxInt64)
	for host := range v.State.Hosts {
		applied = min(applied, v.Connected[host].Applied)
	}
	all := v.State.Tombstones // They are in the order of their revisions.
	return all[:count(all, func(t cluster.Tombstone) bool { return t.Revision <= applied })]
}

// queuesWhere returns the sorted names of the queues that pass both tests. The first spares a look at most of them, as in
// [cluster.Queues.Where], and the second may be nil.
func (v View) queuesWhere(mayMatch func(*cluster.Summary) bool, match func(*cluster.Queue) bool) []string {
	var names []string
	for q := range v.State.Queues.Where(mayMatch) {
		if match == nil || match(q) {
			names = append(names, q.Name)
		}
	}
	slices.Sort(names)
	return names
}

func isUnsettled(s *cluster.Summary) bool { return s.Unsettled > 0 }

func guard(q *cluster.Queue) *state.Guard { return &state.Guard{Queue: q.Name, Revision: q.Revision} }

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

func count[T any](items []T, match func(T) bool) (n int) {
	for _, item := range items {
		if match(item) {
			n++
		}
	}
	return n
}

func isVoter(r cluster.Replica) bool   { return r.Voter }
func isStaying(r cluster.Replica) bool { return !r.Leaving }
func canLead(r cluster.Replica) bool   { return r.Voter && !r.Leaving && r.Fault == "" }
