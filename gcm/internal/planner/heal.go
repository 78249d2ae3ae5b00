package planner

import (
	"fmt"
	"maps"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/level"
)

// maxRelocations bounds the search for a host that can start a part. The last host keeps trying.
const maxRelocations = 2

// markHosts records which hosts have gone silent, come back, or begun to shut down.
func (p *plan) markHosts() {
	for _, id := range slices.Sorted(maps.Keys(p.State.Hosts)) {
		h, report := p.State.Hosts[id], p.Connected[id]
		change := state.Change{MarkHost: &state.MarkHost{ID: id}}
		switch mark := change.MarkHost; {
		case p.Silent[id] && !h.Lost:
			mark.Lost = new(true)
			if !h.Leaving {
				change.Event = p.Event(bsonproto.EventHost, "", "lost the host %s: %s%s", h.Name, p.whyLost(id), describeAffected(p.queuesOn(id)))
			}
		case !p.Silent[id] && h.Lost && p.isConnected(id):
			mark.Lost, change.Event = new(false), p.Event(bsonproto.EventHost, "", "the host %s is back", h.Name)
		case report.Leaving && !h.Leaving:
			mark.Leaving, mark.Boot = new(true), report.Register.Boot
			change.Event = p.Event(bsonproto.EventHost, "", "the host %s is shutting down", h.Name)
		case p.isConnected(id) && report.Load.DiskFull != h.Full:
			mark.Full = new(report.Load.DiskFull)
		default:
			continue
		}
		p.add(change)
	}
}

func (v View) whyLost(host string) string {
	if v.Crashed[host] {
		return "it refuses connections"
	}
	return fmt.Sprint("silent for ", LostAfter)
}

func (p *plan) mayNeedHealing(s *cluster.Summary) bool {
	return isUnsettled(s) || slices.ContainsFunc(s.Hosts, func(h cluster.HostParts) bool { return !p.State.Hosts[h.ID].TakesWork() })
}

// needsHealing reports whether heal may have work for q. As a rule it has none.
func (p *plan) needsHealing(q *cluster.Queue) bool {
	needsIt := func(part cluster.Placement) bool {
		return !p.State.Hosts[part.Host].TakesWork() || p.replicasNeedHealing(q, part) || q.Running && (!part.Started || hasPredecessor(q, part))
	}
	return needsIt(q.Monitor) || slices.ContainsFunc(q.Exchanges, needsIt)
}

// hasPredecessor reports whether part replaces an Exchange that has yet to retire.
func hasPredecessor(q *cluster.Queue, part cluster.Placement) bool {
	return slices.ContainsFunc(q.Exchanges, func(old cluster.Placement) bool { return old.ID == part.Replaces && !old.Retiring })
}

// heal takes a queue one step toward having every part on a host that is up and takes work.
func (p *plan) heal(name string, sweep bool) {
	for i, part := range p.State.Queues.Get(name).Exchanges {
		if q := p.State.Queues.Get(name); part.Durable() {
			p.healReplicas(q, q.Exchanges[i])
		}
	}
	if q := p.State.Queues.Get(name); !q.Running {
		for _, move := range p.Relocations(q, func(host string) bool { return p.State.Hosts[host].Draining }) {
			p.add(state.Change{Relocate: &move})
		}
		return
	}
	before := p.State.Queues.Get(name) // The statistics are those of the Monitor that it has before any restart.
	for _, part := range before.Placements() {
		q, host := p.State.Queues.Get(name), p.State.Hosts[part.Host]
		leaving := !host.TakesWork() && p.isConnected(part.Host)
		switch failure := p.failureOf(q, part); {
		case part.Durable():
		case p.Silent[part.Host] && part.Retiring:
			p.add(state.Change{Drop: &state.Drop{Run: cluster.Run{Queue: name, QueueID: q.ID, Epoch: part.Epoch}}})
		case p.Silent[part.Host]:
			p.restart(q, part, p.readersOf(before, part), bsonproto.EventFailover, host.Name+" is lost")
		case failure != nil && sweep && part.Relocations < maxRelocations:
			p.restart(q, part, nil, bsonproto.EventFailover, fmt.Sprintf("%s cannot start it (%s)", host.Name, failure.Start.Error))
		case part.Started && hasPredecessor(q, part):
			p.add(state.Change{Retire: &state.Retire{Queue: name, ID: part.Replaces}})
		case leaving && part.ID != cluster.MonitorID:
			p.replace(q, part)
		case leaving && (p.Connected[part.Host].Overdue ||
			!slices.ContainsFunc(q.Exchanges, func(x cluster.Placement) bool { return x.Host == part.Host && !x.Durable() })):
			// The Monitor moves last, because plain publishers listen for their moves only at its old address.
			p.restart(q, part, nil, bsonproto.EventDrain, host.Name+" is being drained")
		}
	}
}

// readersOf returns how many subscribers and workers an Exchange last had, or nil if that is not known. One that
// may still have been warming up had only some of them.
func (v View) readersOf(q *cluster.Queue, part cluster.Placement) *int {
	if v.LastStats == nil || level.Of(v.State.Level) == level.First {
		return nil
	}
	for _, x := range v.LastStats(q) {
		if x.ID == part.ID && !x.Unknown && part.Started && (part.Epoch == 1 || x.Total.MessagesIn > 0) {
			return new(cluster.Readers(x))
		}
	}
	return nil
}

// restart moves a part by stopping it and starting it on another host, if one takes work.
func (p *plan) restart(q *cluster.Queue, part cluster.Placement, readers *int, kind bsonproto.EventKind, reason string) {
	what, siblings := "the Monitor", []cluster.Placement(nil)
	if part.ID != cluster.MonitorID {
		what, siblings = fmt.Sprintf("Exchange %d", part.ID), q.Exchanges
	}
	if target, err := p.leastLoaded(siblings, part.Host); err == nil {
		p.add(state.Change{
			Relocate: &state.Relocate{Queue: q.Name, ID: part.ID, Epoch: part.Epoch, Host: target, Readers: readers},
			Event:    p.Event(kind, q.Name, "restarted %s on %s: %s", what, p.State.HostName(target), reason),
		})
	}
}

// replace moves an Exchange without loss: a new one starts, and only then the old one retires.
func (p *plan) replace(q *cluster.Queue, old cluster.Placement) {
	if old.Retiring || slices.ContainsFunc(q.Exchanges, func(x cluster.Placement) bool { return x.Replaces == old.ID }) {
		return
	}
	if target, err := p.leastLoaded(q.Exchanges, old.Host); err == nil {
		p.add(state.Change{
			Guard:       guard(q),
			AddExchange: &state.AddExchange{Queue: q.Name, Host: target, Replaces: old.ID},
			Event: p.Event(bsonproto.EventDrain, q.Name, "added Exchange %d on %s in place of Exchange %d: %s is being drained",
				q.LastExchange+1, p.State.HostName(target), old.ID, p.State.HostName(old.Host)),
		})
	}
}

// Relocations returns the moves that take a stopped queue off the chosen hosts, as far as other hosts take work.
func (v View) Relocations(q *cluster.Queue, chosen func(host string) bool) []state.Relocate {
	var moves []state.Relocate
	siblings := slices.Clone(q.Exchanges)
	for _, part := range q.Placements() {
		if !chosen(part.Host) || part.Durable() {
			continue
		}
		if target, err := v.leastLoaded(siblings, part.Host); err == nil {
			moves = append(moves, state.Relocate{Queue: q.Name, ID: part.ID, Epoch: part.Epoch, Host: target})
			siblings = append(siblings, cluster.Placement{Host: target})
		}
	}
	return moves
}
