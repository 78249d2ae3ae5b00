package planner

import (
	"fmt"
	"maps"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/cluster"
)

// maxRelocations ends the search for a host that can start a part. The last one keeps trying.
const maxRelocations = 2

// markHosts records which hosts have gone silent, come back, or begun to shut down.
func (p *plan) markHosts() {
	for _, id := range slices.Sorted(maps.Keys(p.State.Hosts)) {
		h, seen := p.State.Hosts[id], p.Connected[id]
		change := state.Change{MarkHost: &state.MarkHost{ID: id}}
		switch mark := change.MarkHost; {
		case p.Silent[id] && !h.Lost:
			if mark.Lost = new(true); !h.Leaving {
				change.Event = p.Event(bsonproto.EventHost, "", "lost the host %s: silent for %v%s", h.Name, LostAfter, describeAffected(p.queuesOn(id)))
			}
		case !p.Silent[id] && h.Lost && p.isConnected(id):
			mark.Lost, change.Event = new(false), p.Event(bsonproto.EventHost, "", "the host %s is back", h.Name)
		case seen.Leaving && !h.Leaving:
			mark.Leaving, mark.Boot = new(true), seen.Boot
			change.Event = p.Event(bsonproto.EventHost, "", "the host %s is shutting down", h.Name)
		case p.isConnected(id) && seen.Load.DiskFull != h.Full:
			mark.Full = new(seen.Load.DiskFull)
		default:
			continue
		}
		p.add(change)
	}
}

// followReports forgets the Exchanges that have retired, and grants the Monitors' wishes.
func (p *plan) followReports() {
	for _, host := range slices.Sorted(maps.Keys(p.Connected)) {
		for _, run := range p.Connected[host].Retired {
			p.add(state.Change{Drop: &state.Drop{Run: run}})
		}
		for _, wish := range p.Connected[host].Wishes {
			q := p.State.Queues[wish.Queue]
			if q == nil || q.Revision != wish.Revision {
				continue
			}
			change := p.ScaleIn(q.Name, wish.Retire, wish.Reason)
			if unseal, can := p.Unseal(q, wish.Reason); wish.Retire == 0 && can {
				change = unseal
			} else if wish.Retire == 0 {
				target, err := p.Place("", q.Exchanges)
				if err != nil {
					continue // the Monitor keeps asking
				}
				change, err = p.ScaleOut(q, target, wish.Reason)
				if err != nil {
					continue
				}
			}
			change.Guard = guard(q)
			p.add(change)
		}
	}
}

func guard(q *cluster.Queue) *state.Guard { return &state.Guard{Queue: q.Name, Revision: q.Revision} }

// Unseal returns the change that scales out by taking a sealed Exchange back, if there is one.
func (v View) Unseal(q *cluster.Queue, reason string) (state.Change, bool) {
	for _, at := range q.Exchanges {
		if at.Durable() && at.Retiring && at.Started && !v.needsCare(q, at) {
			return state.Change{
				Unseal: &state.Unseal{Queue: q.Name, ID: at.ID},
				Event:  v.Event(bsonproto.EventScaleOut, q.Name, "unsealed Exchange %d: %s", at.ID, reason),
			}, true
		}
	}
	return state.Change{}, false
}

// ScaleOut returns the change that adds an Exchange on a host.
func (v View) ScaleOut(q *cluster.Queue, host, reason string) (state.Change, error) {
	add := &state.AddExchange{Queue: q.Name, Host: host}
	if q.Storage != nil {
		if err := v.CheckReplicas(min(q.Storage.Replicas, len(v.State.Hosts))); err != nil {
			return state.Change{}, err
		}
		add.Others = v.PlaceReplicas(host, q.Storage.Replicas, q.Exchanges)
	}
	return state.Change{
		AddExchange: add,
		Event:       v.Event(bsonproto.EventScaleOut, q.Name, "added Exchange %d on %s: %s", q.LastExchange+1, v.State.HostName(host), reason),
	}, nil
}

// ScaleIn returns the change that retires an Exchange.
func (v View) ScaleIn(queue string, id int, reason string) state.Change {
	verb := "retired"
	if q := v.State.Queues[queue]; q != nil && q.Storage != nil {
		verb = "sealed"
	}
	return state.Change{
		Retire: &state.Retire{Queue: queue, ID: id},
		Event:  v.Event(bsonproto.EventScaleIn, queue, "%s Exchange %d: %s", verb, id, reason),
	}
}

// unsettledQueues names those that heal may have work for. As a rule there are none.
func (p *plan) unsettledQueues() []string {
	var names []string
	for name, q := range p.State.Queues {
		unsettled := func(at cluster.Placement) bool {
			return !p.State.Hosts[at.Host].TakesWork() || p.needsCare(q, at) || q.Running && (!at.Started || predecessor(q, at) != 0)
		}
		if unsettled(q.Monitor) || slices.ContainsFunc(q.Exchanges, unsettled) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// predecessor returns the ID of the Exchange that at replaces, if that has yet to retire.
func predecessor(q *cluster.Queue, at cluster.Placement) int {
	if slices.ContainsFunc(q.Exchanges, func(old cluster.Placement) bool { return old.ID == at.Replaces && !old.Retiring }) {
		return at.Replaces
	}
	return 0
}

// heal takes a queue one step toward having every part on a host that is there and wants it.
func (p *plan) heal(name string, sweep bool) {
	for i, at := range p.State.Queues[name].Exchanges {
		if q := p.State.Queues[name]; at.Durable() {
			p.healReplicas(q, q.Exchanges[i])
		}
	}
	if q := p.State.Queues[name]; !q.Running {
		for _, move := range p.Relocations(q, func(host string) bool { return p.State.Hosts[host].Draining }) {
			p.add(state.Change{Relocate: &move})
		}
		return
	}
	for _, at := range p.State.Queues[name].Placements() {
		q, host := p.State.Queues[name], p.State.Hosts[at.Host]
		leaving := !host.TakesWork() && p.isConnected(at.Host)
		switch failure := p.failureOf(q, at); {
		case at.Durable():
		case p.Silent[at.Host] && at.Retiring:
			p.add(state.Change{Drop: &state.Drop{Run: cluster.Run{Queue: name, QueueID: q.ID, Epoch: at.Epoch}}})
		case p.Silent[at.Host]:
			p.restart(q, at, bsonproto.EventFailover, host.Name+" is lost")
		case failure != nil && sweep && at.Relocations < maxRelocations:
			p.restart(q, at, bsonproto.EventFailover, fmt.Sprintf("%s cannot start it (%s)", host.Name, failure.Start.Error))
		case at.Started && predecessor(q, at) != 0:
			p.add(state.Change{Retire: &state.Retire{Queue: name, ID: at.Replaces}})
		case leaving && at.ID != cluster.MonitorID:
			p.replace(q, at)
		case leaving && (p.Connected[at.Host].Overdue ||
			!slices.ContainsFunc(q.Exchanges, func(x cluster.Placement) bool { return x.Host == at.Host && !x.Durable() })):
			// The Monitor goes last: plain publishers hear of their moves only from where it was.
			p.restart(q, at, bsonproto.EventDrain, host.Name+" is being drained")
		}
	}
}

// restart moves a part by stopping it and starting it elsewhere, if there is anywhere.
func (p *plan) restart(q *cluster.Queue, at cluster.Placement, kind bsonproto.EventKind, reason string) {
	part, siblings := "the Monitor", []cluster.Placement(nil)
	if at.ID != cluster.MonitorID {
		part, siblings = fmt.Sprintf("Exchange %d", at.ID), q.Exchanges
	}
	if target, err := p.roomiest(siblings, at.Host); err == nil {
		p.add(state.Change{
			Relocate: &state.Relocate{Queue: q.Name, ID: at.ID, Epoch: at.Epoch, Host: target},
			Event:    p.Event(kind, q.Name, "restarted %s on %s: %s", part, p.State.HostName(target), reason),
		})
	}
}

// replace moves an Exchange without loss: a new one starts, and only then the old one retires.
func (p *plan) replace(q *cluster.Queue, old cluster.Placement) {
	if old.Retiring || slices.ContainsFunc(q.Exchanges, func(x cluster.Placement) bool { return x.Replaces == old.ID }) {
		return
	}
	if target, err := p.roomiest(q.Exchanges, old.Host); err == nil {
		p.add(state.Change{
			Guard:       guard(q),
			AddExchange: &state.AddExchange{Queue: q.Name, Host: target, Replaces: old.ID},
			Event: p.Event(bsonproto.EventDrain, q.Name, "added Exchange %d on %s in place of Exchange %d: %s is being drained",
				q.LastExchange+1, p.State.HostName(target), old.ID, p.State.HostName(old.Host)),
		})
	}
}

// Relocations returns the moves that take a stopped queue off the chosen hosts, as far as others
// can take it.
func (v View) Relocations(q *cluster.Queue, chosen func(host string) bool) []state.Relocate {
	var moves []state.Relocate
	siblings := slices.Clone(q.Exchanges)
	for _, at := range q.Placements() {
		if !chosen(at.Host) || at.Durable() {
			continue
		}
		if target, err := v.roomiest(siblings, at.Host); err == nil {
			moves = append(moves, state.Relocate{Queue: q.Name, ID: at.ID, Epoch: at.Epoch, Host: target})
			siblings = append(siblings, cluster.Placement{Host: target})
		}
	}
	return moves
}
