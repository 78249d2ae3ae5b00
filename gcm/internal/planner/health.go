package planner

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/keyspace"
)

// severity orders the healths from best to worst. A queue has the health of its worst Exchange.
var severity = []bsonproto.Health{
	bsonproto.HealthOK, bsonproto.HealthDegraded, bsonproto.HealthFull, bsonproto.HealthUnknown, bsonproto.HealthUnavailable,
}

// Describe returns q as clients see it, with its health. Nothing else decides a queue's health.
func (v View) Describe(q *cluster.Queue) bsonproto.Queue {
	described := v.DescribeByReports(q)
	if !v.NoMajority {
		return described
	}
	// The hosts still report, but the State that their reports are compared with may be out of date.
	reason := "the GCM that was asked is not in touch with a majority of the GCMs"
	if described.Health != bsonproto.HealthOK {
		reason += fmt.Sprintf("; by what it hears, the queue is %s: %s", described.Health, described.Reason)
	}
	described.Health, described.Reason = bsonproto.HealthUnknown, reason
	for i := range described.Exchanges {
		x := &described.Exchanges[i]
		x.Health, x.Reason = described.Health, described.Reason
		for j := range x.Replicas {
			x.Replicas[j].State = bsonproto.ReplicaUnknown
		}
	}
	return described
}

// DescribeByReports is Describe by the hosts' reports alone, as if this GCM had a majority.
func (v View) DescribeByReports(q *cluster.Queue) bsonproto.Queue {
	described := v.State.Describe(q)
	described.DefaultMax = bsonproto.DefaultMaxExchanges(len(v.State.Hosts))
	described.Health, described.Reason = bsonproto.HealthOK, "it takes messages"
	for i, p := range q.Exchanges {
		x := &described.Exchanges[i]
		for j, r := range p.Replicas {
			x.Replicas[j] = v.describeReplica(p, r, x.Replicas[j])
		}
		x.Health, x.Reason = v.exchangeHealth(q, p, x.Replicas)
		if v.isAddition(q, p) {
			continue
		}
		if slices.Index(severity, x.Health) > slices.Index(severity, described.Health) {
			described.Health, described.Reason = x.Health, fmt.Sprintf("Exchange %d: %s", p.ID, x.Reason)
		}
	}
	if !q.Running {
		described.Health, described.Reason = bsonproto.HealthStopped, "an operator stopped it"
	} else if q.Keyed != nil {
		v.addKeyHealth(q, &described)
	}
	return described
}

// isAddition reports whether p is a new Exchange that is starting normally beside one that runs. Such an Exchange
// does not lower the queue's health.
func (v View) isAddition(q *cluster.Queue, p cluster.Placement) bool {
	return !p.Started && p.ID == q.LastExchange && p.Relocations == 0 && v.isConnected(p.Host) && v.failureOf(q, p) == nil &&
		(q.Keyed == nil || !keyspace.Involves(*q.Keys, p.ID)) &&
		slices.ContainsFunc(q.Exchanges, func(other cluster.Placement) bool { return other.Started })
}

func (v View) exchangeHealth(q *cluster.Queue, p cluster.Placement, replicas []bsonproto.Replica) (bsonproto.Health, string) {
	host := v.State.HostName(p.Host)
	switch failure := v.failureOf(q, p); {
	case !q.Running:
		return bsonproto.HealthStopped, "an operator stopped the queue"
	case p.Durable():
		return v.durableHealth(q, p, replicas)
	case v.isGone(p.Host):
		return bsonproto.HealthUnavailable, fmt.Sprintf("its host %s is down", host)
	case !v.hasReported(p.Host):
		return bsonproto.HealthUnknown, fmt.Sprintf("its host %s has not reported", host)
	case failure != nil:
		return bsonproto.HealthUnavailable, fmt.Sprintf("%s cannot start it: %s", host, failure.Start.Error)
	case !p.Started:
		return bsonproto.HealthUnavailable, "it is starting on " + host
	}
	return bsonproto.HealthOK, "it takes messages"
}

func (v View) durableHealth(q *cluster.Queue, p cluster.Placement, replicas []bsonproto.Replica) (bsonproto.Health, string) {
	var running int
	var hasLeader, unknown, whole bool
	var full string
	var problems []string
	for i, r := range p.Replicas {
		trouble, state := v.Connected[r.Host].TroubleOf[r.Member], replicas[i].State
		down := state == bsonproto.ReplicaLost || state == bsonproto.ReplicaDamaged
		if r.Voter && !down {
			running++
		}
		if state != bsonproto.ReplicaVoting && state != bsonproto.ReplicaLeaving {
			problems = append(problems, describeProblem(replicas[i]))
		}
		unknown = unknown || state == bsonproto.ReplicaUnknown
		hasLeader = hasLeader || !down && state != bsonproto.ReplicaUnknown && r.Created && !trouble.Leaderless
		whole = whole || r.Voter && state != bsonproto.ReplicaDamaged && state != bsonproto.ReplicaRepairing
		full = cmp.Or(full, trouble.Full)
	}
	if staying := count(p.Replicas, isStaying); staying < q.Storage.Replicas {
		problems = append(problems, fmt.Sprintf("it has %d of %d replicas, and no host takes another", staying, q.Storage.Replicas))
	}
	if !whole {
		problems = append(problems, fmt.Sprintf("no replica is whole: see 'roqctl queue verify %s'", q.Name))
	}
	why := strings.Join(problems, "; ")
	switch {
	case 2*running <= count(p.Replicas, isVoter):
		return bsonproto.HealthUnavailable, "it has no majority: " + why
	case !hasLeader && unknown:
		return bsonproto.HealthUnknown, why
	case !hasLeader:
		return bsonproto.HealthUnavailable, "it has no leader: " + cmp.Or(why, "its replicas have not elected one")
	case full != "":
		return bsonproto.HealthFull, full
	case why != "":
		return bsonproto.HealthDegraded, why
	}
	return bsonproto.HealthOK, "it has all its replicas"
}

func describeProblem(r bsonproto.Replica) string {
	text := fmt.Sprintf("the replica on %s is %s", r.Host, r.State)
	if r.State == bsonproto.ReplicaUnknown {
		text = fmt.Sprintf("the replica on %s has not reported", r.Host)
	}
	if r.Fault != "" {
		text += " (" + r.Fault + ")"
	}
	return text
}

// describeReplica corrects what the State says of a replica by what the hosts report.
func (v View) describeReplica(p cluster.Placement, r cluster.Replica, stated bsonproto.Replica) bsonproto.Replica {
	isBehind := func(other cluster.Replica) bool {
		return slices.Contains(v.Connected[other.Host].TroubleOf[other.Member].Behind, uint64(r.Member))
	}
	switch trouble := v.Connected[r.Host].TroubleOf[r.Member]; {
	case r.Fault != "":
	case v.isGone(r.Host):
		stated.State = bsonproto.ReplicaLost
	case !v.hasReported(r.Host):
		stated.State = bsonproto.ReplicaUnknown
	case trouble.Fault != "":
		stated.State, stated.Fault = bsonproto.ReplicaDamaged, trouble.Fault
	case trouble.Damage != "":
		stated.State, stated.Fault = bsonproto.ReplicaRepairing, trouble.Damage
	case stated.State == bsonproto.ReplicaVoting && slices.ContainsFunc(p.Replicas, isBehind):
		stated.State = bsonproto.ReplicaBehind
	}
	return stated
}

// isGone reports whether a host is known to run nothing: it has stopped, or has been silent too long.
func (v View) isGone(id string) bool {
	h := v.State.Hosts[id]
	return v.Silent[id] || !v.isConnected(id) && (h.Lost || h.Leaving)
}

func (v View) hasReported(id string) bool { return v.Connected[id].Applied > 0 }

// queuesOn names the queues that have a part or a replica on a host.
func (v View) queuesOn(id string) []string {
	return v.queuesWhere(cluster.PlacedOn(id), nil)
}

// describeAffected returns the end of the text of an event about a host, which lists that host's queues.
func describeAffected(queues []string) string {
	const named = 10
	switch n := len(queues); {
	case n == 0:
		return ""
	case n > named:
		return fmt.Sprintf("; it affects the queues %s and %d more", strings.Join(queues[:named], ", "), n-named)
	}
	return "; it affects the queues " + strings.Join(queues, ", ")
}

// Healths returns the health of all queues, by name.
func (v View) Healths() []bsonproto.QueueHealth {
	var all []bsonproto.QueueHealth
	for _, q := range v.State.Queues.Sorted() {
		described := v.Describe(q)
		all = append(all, bsonproto.QueueHealth{Name: q.Name, Health: described.Health, Reason: described.Reason})
	}
	return all
}

// mayBeUnhealthy names all queues that are neither healthy nor stopped, and as a rule few others.
func (v View) mayBeUnhealthy() []string {
	ailing, troubled := map[string]bool{}, map[string]bool{}
	for id := range v.State.Hosts {
		report := v.Connected[id]
		ailing[id] = v.isGone(id) || !v.hasReported(id) || slices.ContainsFunc(report.Starts, func(s cluster.Start) bool { return s.Error != "" })
		troubled[id] = len(report.TroubleOf) > 0 || len(report.Homes) > 0
	}
	return v.queuesWhere(func(s *cluster.Summary) bool {
		return isUnsettled(s) || slices.ContainsFunc(s.Hosts, func(h cluster.HostParts) bool { return ailing[h.ID] || troubled[h.ID] && h.Replicas > 0 })
	}, nil)
}

// HealthHistory turns changes of health into events. The zero value assumes that all was healthy.
type HealthHistory struct {
	majority debouncer
	queues   map[string]debouncer
}

// debouncer tells a lasting change of health from a passing one, such as an election. "" stands for healthy.
type debouncer struct{ previous, reported bsonproto.Health }

func (d *debouncer) observe(now bsonproto.Health) (changed bool) {
	if now == bsonproto.HealthOK || now == bsonproto.HealthStopped {
		now = ""
	}
	changed = now == d.previous && now != d.reported
	d.previous = now
	if changed {
		d.reported = now
	}
	return changed
}

// Observe returns an event for each change of health that the previous call saw too.
func (h *HealthHistory) Observe(v View) (events []bsonproto.Event) {
	if v.NoMajority { // Every queue is then unknown, and one event says so for all.
		if h.majority.observe(bsonproto.HealthUnknown) {
			events = append(events, *v.Event(bsonproto.EventHealth, "", "this GCM has lost touch with a majority: nothing can change or fail over"))
		}
		return events
	}
	if h.majority.observe(bsonproto.HealthOK) {
		events = append(events, *v.Event(bsonproto.EventHealth, "", "this GCM is in touch with a majority again"))
	}
	before := h.queues
	h.queues = map[string]debouncer{}
	names := slices.AppendSeq(v.mayBeUnhealthy(), maps.Keys(before))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if v.State.Queues.Get(name) == nil {
			continue
		}
		q := v.Describe(v.State.Queues.Get(name))
		d := before[q.Name]
		if d.observe(q.Health) {
			events = append(events, *v.Event(bsonproto.EventHealth, q.Name, "%s: %s", q.Health, q.Reason))
		}
		if d != (debouncer{}) {
			h.queues[q.Name] = d
		}
	}
	return events
}
