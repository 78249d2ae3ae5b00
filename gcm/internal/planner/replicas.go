package planner

import (
	"fmt"
	"maps"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/cluster"
)

// PlaceReplicas returns the hosts for a new Exchange's further replicas, beside first.
func (v View) PlaceReplicas(first string, replicas int, siblings []cluster.Placement) []string {
	taken := []string{first}
	for len(taken) < replicas {
		host, err := v.roomiest(siblings, taken...)
		if err != nil {
			break // the controller adds the others when there are hosts for them
		}
		taken = append(taken, host)
	}
	return taken[1:]
}

// workers counts the hosts that take work.
func (v View) workers() (n int) {
	for id := range v.State.Hosts {
		if v.CanTakeWork(id) {
			n++
		}
	}
	return n
}

// followReplicas records what the replicas' hosts report.
func (p *plan) followReplicas() {
	for _, host := range slices.Sorted(maps.Keys(p.Connected)) {
		for _, orphan := range p.Connected[host].Orphans {
			if orphan != nil {
				p.add(state.Change{Adopt: &state.Adopt{Queue: orphan}, Event: p.Event(bsonproto.EventReplica, orphan.Name,
					"adopted the queue as its hosts knew it: that is newer than the backup")})
			}
		}
		for _, report := range p.Connected[host].Replicas {
			q := p.State.Queues[report.Queue]
			if q == nil {
				continue
			}
			for _, at := range q.Exchanges {
				if i := slices.IndexFunc(at.Replicas, func(r cluster.Replica) bool { return r.Member == report.Member }); i >= 0 {
					p.followReplica(q, at, i, report)
				}
			}
		}
	}
	p.finishSalvages()
}

func (p *plan) followReplica(q *cluster.Queue, at cluster.Placement, i int, report cluster.ReplicaReport) {
	if report.Findings != nil {
		p.followFindings(q, at, i, report.Findings)
		return
	}
	replicas, text := slices.Clone(at.Replicas), ""
	r := &replicas[i]
	if r.Created, r.Fault = true, report.Fault; r.Fault != "" {
		text = fmt.Sprintf("the replica of Exchange %d on %s is damaged: %s", at.ID, p.State.HostName(r.Host), r.Fault)
	}
	settled := len(report.Voters) > 0 && report.Revision == q.Revision // an older report may predate a promotion
	for i, r := range replicas {
		replicas[i].Voter = r.Voter || slices.Contains(report.Voters, r.Member)
		settled = settled && (r.Leaving || slices.Contains(report.Voters, r.Member))
	}
	// Only the group itself can say that it no longer needs a replica.
	replicas = slices.DeleteFunc(replicas, func(r cluster.Replica) bool {
		return settled && r.Leaving && !slices.Contains(slices.Concat(report.Voters, report.Learners), r.Member)
	})
	p.setReplicas(q, at, replicas, bsonproto.EventReplica, text)
}

// setReplicas also moves the lead, if its host can no longer have it and another can.
func (p *plan) setReplicas(q *cluster.Queue, at cluster.Placement, replicas []cluster.Replica, kind bsonproto.EventKind, text string) {
	home := at.Host
	fit := func(r cluster.Replica) bool { return r.Voter && !r.Leaving && r.Fault == "" }
	stays := slices.ContainsFunc(replicas, func(r cluster.Replica) bool { return r.Host == home && fit(r) })
	if !stays || p.Silent[home] || !p.State.Hosts[home].TakesWork() {
		i := slices.IndexFunc(replicas, func(r cluster.Replica) bool { return fit(r) && p.CanTakeWork(r.Host) })
		if i < 0 && !slices.ContainsFunc(replicas, func(r cluster.Replica) bool { return r.Host == home }) {
			i = slices.IndexFunc(replicas, fit)
		}
		if i >= 0 {
			home = replicas[i].Host
		}
	}
	if home == at.Host && slices.Equal(replicas, at.Replicas) {
		return
	}
	if text == "" && home != at.Host {
		text = fmt.Sprintf("Exchange %d is now led from %s: %s", at.ID, p.State.HostName(home), p.whyNot(at.Host))
	}
	change := state.Change{Guard: guard(q), SetReplicas: &state.SetReplicas{Queue: q.Name, ID: at.ID, Host: home, Replicas: replicas}}
	if text != "" {
		change.Event = p.Event(kind, q.Name, "%s", text)
	}
	p.add(change)
}

func (v View) whyNot(host string) string {
	switch h := v.State.Hosts[host]; {
	case v.Silent[host]:
		return h.Name + " is lost"
	case !h.TakesWork():
		return h.Name + " is being drained"
	default:
		return "the replica on " + h.Name + " is going"
	}
}

// healReplicas takes a durable Exchange one step toward the right number of healthy replicas. It only
// ever asks: the group itself adds before it removes, and does neither without a majority.
func (p *plan) healReplicas(q *cluster.Queue, at cluster.Placement) {
	replicas := slices.Clone(at.Replicas)
	var staying, voters, healthy int
	var occupied []string
	worst := -1
	for i, r := range replicas {
		if r.Voter {
			voters++
		}
		if r.Voter && r.Fault == "" && p.isConnected(r.Host) {
			healthy++
		}
		if r.Fault == "" {
			occupied = append(occupied, r.Host)
		}
		if !r.Leaving {
			if staying++; worst < 0 || p.unfitness(at, r) >= p.unfitness(at, replicas[worst]) {
				worst = i
			}
		}
	}
	kind, text := bsonproto.EventReplica, ""
	switch want := q.Storage.Replicas; {
	case 2*healthy <= voters || worst < 0:
	case staying > want:
		replicas[worst].Leaving = true
		text = fmt.Sprintf("removing the replica of Exchange %d on %s: the queue is to have %d", at.ID, p.State.HostName(replicas[worst].Host), want)
	case staying < want || p.unfitness(at, replicas[worst]) >= mustGo:
		target, err := p.roomiest(q.Exchanges, occupied...)
		if err != nil {
			break
		}
		reason := fmt.Sprintf("the queue is to have %d", want)
		if old := &replicas[worst]; p.unfitness(at, *old) >= mustGo {
			old.Leaving, reason = true, p.whyNot(old.Host)
		}
		replicas = append(replicas, cluster.Replica{Host: target})
		text = fmt.Sprintf("adding a replica of Exchange %d on %s: %s", at.ID, p.State.HostName(target), reason)
	}
	if text == "" && p.Silent[at.Host] {
		kind = bsonproto.EventFailover
	}
	p.setReplicas(q, at, replicas, kind, text)
}

const mustGo = 4

// unfitness ranks replicas for removal.
func (v View) unfitness(at cluster.Placement, r cluster.Replica) int {
	switch {
	case r.Fault != "":
		return mustGo + 1
	case v.Abandoned[r.Host] || v.State.Hosts[r.Host].Draining:
		return mustGo
	case !v.isConnected(r.Host):
		return 3
	case !r.Voter:
		return 2
	case r.Host != at.Host:
		return 1
	}
	return 0
}

// needsCare reports whether healReplicas may have work for a durable Exchange.
func (v View) needsCare(q *cluster.Queue, at cluster.Placement) bool {
	return at.Durable() && (len(at.Replicas) != q.Storage.Replicas || slices.ContainsFunc(at.Replicas, func(r cluster.Replica) bool {
		return r.Fault != "" || r.Leaving || !v.State.Hosts[r.Host].TakesWork()
	}))
}
