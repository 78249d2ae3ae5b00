package planner

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/level"
)

// PlaceReplicas returns the hosts for a new Exchange's further replicas, beside first.
func (v View) PlaceReplicas(first string, replicas int, siblings []cluster.Placement) []string {
	taken := []string{first}
	for len(taken) < replicas {
		host, err := v.leastLoaded(siblings, taken...)
		if err != nil {
			break // healReplicas adds the others when there are hosts for them.
		}
		taken = append(taken, host)
	}
	return taken[1:]
}

// recordReplicas records what the replicas' hosts report.
func (p *plan) recordReplicas() {
	for _, host := range slices.Sorted(maps.Keys(p.Connected)) {
		for _, orphan := range p.Connected[host].Orphans {
			if orphan != nil {
				p.add(state.Change{Adopt: &state.Adopt{Queue: orphan}, Event: p.Event(bsonproto.EventReplica, orphan.Name,
					"adopted the queue as its hosts knew it: that is newer than the backup")})
			}
		}
		for _, report := range p.Connected[host].Replicas {
			q := p.State.Queues.Get(report.Queue)
			if q == nil {
				continue
			}
			for _, part := range q.Exchanges {
				if i := slices.IndexFunc(part.Replicas, func(r cluster.Replica) bool { return r.Member == report.Member }); i >= 0 {
					p.recordReplica(q, part, i, report)
				}
			}
		}
	}
	p.finishSalvages()
}

func (p *plan) recordReplica(q *cluster.Queue, part cluster.Placement, i int, report cluster.ReplicaReport) {
	if report.Findings != nil {
		p.recordFindings(q, part, i, report.Findings)
		return
	}
	replicas, text := slices.Clone(part.Replicas), ""
	r := &replicas[i]
	r.Created, r.Fault = true, report.Fault
	if r.Fault != "" {
		text = fmt.Sprintf("the replica of Exchange %d on %s is damaged: %s", part.ID, p.State.HostName(r.Host), r.Fault)
	}
	// The Raft group is complete when every replica that stays is a voter. An older report may predate a promotion.
	complete := len(report.Voters) > 0 && report.Revision == q.Revision
	for i, r := range replicas {
		replicas[i].Voter = r.Voter || slices.Contains(report.Voters, r.Member)
		complete = complete && (r.Leaving || slices.Contains(report.Voters, r.Member))
	}
	// Only the Raft group itself can say that it no longer needs a replica.
	replicas = slices.DeleteFunc(replicas, func(r cluster.Replica) bool {
		return complete && r.Leaving && !slices.Contains(slices.Concat(report.Voters, report.Learners), r.Member)
	})
	p.setReplicas(q, part, replicas, bsonproto.EventReplica, text)
}

// setReplicas stores an Exchange's replicas. It also chooses another host to lead, if the present one no longer can.
func (p *plan) setReplicas(q *cluster.Queue, part cluster.Placement, replicas []cluster.Replica, kind bsonproto.EventKind, text string) {
	leaderHost := part.Host
	stays := slices.ContainsFunc(replicas, func(r cluster.Replica) bool { return r.Host == leaderHost && canLead(r) })
	if !stays || p.Silent[leaderHost] || !p.State.Hosts[leaderHost].TakesWork() {
		i := slices.IndexFunc(replicas, func(r cluster.Replica) bool { return canLead(r) && p.CanTakeWork(r.Host) })
		if i < 0 && !slices.ContainsFunc(replicas, func(r cluster.Replica) bool { return r.Host == leaderHost }) {
			i = slices.IndexFunc(replicas, canLead)
		}
		if i >= 0 {
			leaderHost = replicas[i].Host
		}
	}
	if leaderHost == part.Host && slices.Equal(replicas, part.Replicas) {
		return
	}
	if text == "" && leaderHost != part.Host {
		text = fmt.Sprintf("Exchange %d is now led from %s: %s", part.ID, p.State.HostName(leaderHost), p.whyLeaving(part.Host))
	}
	change := state.Change{Guard: guard(q), SetReplicas: &state.SetReplicas{Queue: q.Name, ID: part.ID, Host: leaderHost, Replicas: replicas}}
	if text != "" {
		change.Event = p.Event(kind, q.Name, "%s", text)
	}
	p.add(change)
}

func (v View) whyLeaving(host string) string {
	switch h := v.State.Hosts[host]; {
	case v.Silent[host]:
		return h.Name + " is lost"
	case !h.TakesWork():
		return h.Name + " is being drained"
	default:
		return "the replica on " + h.Name + " is going"
	}
}

// healReplicas takes a durable Exchange one step toward the right number of healthy replicas. It only says which
// replicas there should be: the Raft group itself adds before it removes, and does neither without a majority.
func (p *plan) healReplicas(q *cluster.Queue, part cluster.Placement) {
	replicas := slices.Clone(part.Replicas)
	staying := count(replicas, isStaying)
	healthy := count(replicas, func(r cluster.Replica) bool { return r.Voter && r.Fault == "" && p.isConnected(r.Host) })
	var occupied []string
	worst := -1
	for i, r := range replicas {
		if r.Fault == "" {
			occupied = append(occupied, r.Host)
		}
		if !r.Leaving && (worst < 0 || p.removalRank(part, r) >= p.removalRank(part, replicas[worst])) {
			worst = i
		}
	}
	kind, text := bsonproto.EventReplica, ""
	switch want := q.Storage.Replicas; {
	case 2*healthy <= count(replicas, isVoter) || worst < 0:
	case staying > want:
		replicas[worst].Leaving = true
		text = fmt.Sprintf("removing the replica of Exchange %d on %s: the queue is to have %d", part.ID, p.State.HostName(replicas[worst].Host), want)
	case staying < want || p.removalRank(part, replicas[worst]) >= mustReplace:
		target, err := p.leastLoaded(q.Exchanges, occupied...)
		if err != nil {
			break
		}
		reason := fmt.Sprintf("the queue is to have %d", want)
		if old := &replicas[worst]; p.removalRank(part, *old) >= mustReplace {
			old.Leaving, reason = true, p.whyLeaving(old.Host)
		}
		replicas = append(replicas, cluster.Replica{Host: target})
		text = fmt.Sprintf("adding a replica of Exchange %d on %s: %s", part.ID, p.State.HostName(target), reason)
	}
	if text == "" && p.Silent[part.Host] {
		kind = bsonproto.EventFailover
	}
	p.setReplicas(q, part, replicas, kind, text)
}

// mustReplace is the removalRank from which a replica is replaced, even if the Exchange has no more than it should.
const mustReplace = 4

// removalRank orders the replicas of an Exchange. The one with the highest rank is removed first.
func (v View) removalRank(part cluster.Placement, r cluster.Replica) int {
	switch {
	case r.Fault != "":
		return mustReplace + 1
	case v.Abandoned[r.Host] || v.State.Hosts[r.Host].Draining:
		return mustReplace
	case !v.isConnected(r.Host):
		return 3
	case !r.Voter:
		return 2
	case r.Host != part.Host:
		return 1
	}
	return 0
}

// replicasNeedHealing reports whether healReplicas may have work for a durable Exchange.
func (v View) replicasNeedHealing(q *cluster.Queue, part cluster.Placement) bool {
	return part.Durable() && (len(part.Replicas) != q.Storage.Replicas || slices.ContainsFunc(part.Replicas, func(r cluster.Replica) bool {
		return r.Fault != "" || r.Leaving || !v.State.Hosts[r.Host].TakesWork()
	}))
}

// DefaultReplicas returns how many replicas a new queue gets, and whether it gains more when the cluster grows.
func (v View) DefaultReplicas() (replicas int, grows bool) {
	if len(v.State.Hosts) < bsonproto.FullReplicas {
		return 1, v.State.Level > level.First
	}
	return bsonproto.FullReplicas, false
}

// PlanStorage fills in the storage settings and the replicas' hosts of a new durable queue, whose Host is already set.
func (v View) PlanStorage(create *state.CreateQueue, given bsonproto.Storage) error {
	byDefault, grows := v.DefaultReplicas()
	defaults := bsonproto.Storage{Replicas: byDefault}
	create.DefaultReplicas = grows && given.Replicas == 0
	replicas := cmp.Or(given.Replicas, defaults.Replicas)
	create.Others = v.PlaceReplicas(create.Host, replicas, nil)
	defaults.MaxBytes = v.defaultMaxBytes(append([]string{create.Host}, create.Others...))
	storage, err := state.CompleteStorage(given, defaults)
	create.Storage = &storage
	return cmp.Or(err, v.CheckReplicas(replicas))
}

// defaultMaxBytes leaves half of the smallest disk to other queues, and to segments that await deletion.
func (v View) defaultMaxBytes(hosts []string) int64 {
	const mebibyte = 1 << 20
	most := int64(10 << 30)
	for _, id := range hosts {
		if capacity := v.Connected[id].Register.Capacity; capacity > 0 {
			most = min(most, max(capacity/2/mebibyte, 1)*mebibyte)
		}
	}
	return most
}

// CheckReplicas says why an Exchange cannot have this many replicas now. Hosts for a majority are enough, since
// the other replicas are added when their hosts are back.
func (v View) CheckReplicas(replicas int) error {
	var absent []string
	for id, h := range v.State.Hosts {
		if !v.CanTakeWork(id) {
			absent = append(absent, h.Name)
		}
	}
	known := len(v.State.Hosts)
	switch present := known - len(absent); {
	case replicas > known:
		return bsonproto.Failf(bsonproto.ReasonConflict, "%d replicas need as many hosts, and the cluster has %d", replicas, known)
	case 2*present <= replicas:
		return bsonproto.Failf(bsonproto.ReasonUnavailable,
			"%d replicas need at least %d hosts, and these take no work: %s; start, resume or remove them, or ask for fewer replicas",
			replicas, replicas/2+1, JoinNames(absent))
	}
	return nil
}

// growReplicas gives the default number of replicas to the queues that were created in a smaller cluster.
func (p *plan) growReplicas() {
	if len(p.UsableHosts()) < bsonproto.FullReplicas {
		return
	}
	for _, name := range p.queuesWhere(func(s *cluster.Summary) bool { return s.Growing > 0 }, nil) {
		p.add(state.Change{
			Guard:      guard(p.State.Queues.Get(name)),
			SetStorage: &state.SetStorage{Queue: name, Storage: bsonproto.Storage{Replicas: bsonproto.FullReplicas}},
			Event:      p.Event(bsonproto.EventReplica, name, "the queue is to have %d replicas: the cluster has the hosts for its default", bsonproto.FullReplicas),
		})
	}
}
