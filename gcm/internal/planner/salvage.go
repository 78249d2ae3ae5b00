package planner

import (
	"cmp"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/cluster"
)

// Verification returns what the latest verification of q has found so far, and whether it has finished.
func (v View) Verification(q *cluster.Queue) (_ bsonproto.Verification, done bool) {
	all, done := bsonproto.Verification{Queue: q.Name, Intact: true}, true
	for _, p := range q.Exchanges {
		x := bsonproto.VerifiedExchange{ID: p.ID, Replicas: []bsonproto.VerifiedReplica{}}
		for _, r := range replicasUnderVerification(p) {
			verified := v.verifiedReplica(r)
			x.Replicas = append(x.Replicas, verified)
			all.Intact = all.Intact && (verified.Verdict == bsonproto.VerdictIntact || verified.Verdict == bsonproto.VerdictRepaired)
			if p.Salvaged != nil && r.Verify == p.Salvaged.Revision {
				x.Salvaged = &p.Salvaged.Salvage
			}
		}
		if p.Salvaging || v.awaitsFindings(p) {
			done = false
		} else if from, salvage := v.chooseSource(p); from != 0 && needsSalvage(p) {
			x.Salvage = &salvage
		}
		all.Exchanges = append(all.Exchanges, x)
	}
	return all, done
}

// replicasUnderVerification returns p's replicas, without those that were added after the verification began.
func replicasUnderVerification(p cluster.Placement) []cluster.Replica {
	return slices.DeleteFunc(slices.Clone(p.Replicas), func(r cluster.Replica) bool { return r.Verify == 0 })
}

func (v View) awaitsFindings(p cluster.Placement) bool {
	return slices.ContainsFunc(replicasUnderVerification(p), func(r cluster.Replica) bool { return r.Verified() == nil && !v.Silent[r.Host] })
}

func (v View) verifiedReplica(r cluster.Replica) bsonproto.VerifiedReplica {
	verified, f := bsonproto.VerifiedReplica{Host: v.State.HostName(r.Host), Verdict: bsonproto.VerdictIntact}, r.Verified()
	switch {
	case f == nil && v.Silent[r.Host]:
		verified.Verdict = bsonproto.VerdictUnreachable
	case f == nil:
		verified.Verdict = bsonproto.VerdictPending
	case f.Stalled:
		verified.Verdict = bsonproto.VerdictStopped
	case f.Damage != "":
		verified.Verdict = bsonproto.VerdictDamaged
	case f.Repaired:
		verified.Verdict = bsonproto.VerdictRepaired
	}
	if f != nil {
		verified.Damage = f.Damage
	}
	if f != nil && f.Index > 0 {
		verified.Log = &f.VerifiedLog
	}
	return verified
}

// needsSalvage reports whether the voters that run are no majority, or none of them is whole.
func needsSalvage(p cluster.Placement) bool {
	replicas := replicasUnderVerification(p)
	runs := func(r cluster.Replica) bool { return r.Voter && r.Verified() != nil && !r.Findings.Stalled }
	isWhole := func(r cluster.Replica) bool { return runs(r) && r.Findings.Damage == "" }
	return 2*count(replicas, runs) <= count(replicas, isVoter) || !slices.ContainsFunc(replicas, isWhole)
}

// chooseSource returns the member whose log loses the fewest messages, or 0 if no log can be read.
func (v View) chooseSource(p cluster.Placement) (member int64, salvage bsonproto.Salvage) {
	var read []cluster.Replica
	for _, r := range p.Replicas {
		if f := r.Verified(); f != nil && f.Index > 0 {
			read = append(read, r)
		} else if r.Created || r.Voter {
			salvage.Unread = append(salvage.Unread, v.State.HostName(r.Host))
		}
	}
	if len(read) == 0 {
		return 0, salvage
	}
	// The logs are sorted as in a Raft election, so the first has every confirmed message that any of them has.
	slices.SortStableFunc(read, func(a, b cluster.Replica) int {
		return cmp.Or(cmp.Compare(b.Findings.Term, a.Findings.Term), cmp.Compare(b.Findings.Index, a.Findings.Index))
	})
	later := func(r cluster.Replica) int64 { return max(read[0].Findings.End-r.Findings.End, 0) }
	best := slices.MinFunc(read, func(a, b cluster.Replica) int {
		return cmp.Compare(a.Findings.Unreadable+later(a), b.Findings.Unreadable+later(b))
	})
	salvage.Host, salvage.VerifiedLog = v.State.HostName(best.Host), best.Findings.VerifiedLog
	salvage.Later, salvage.OpenEnded = later(best), best.Findings.OpenEnded
	return best.Member, salvage
}

// recordFindings records what a verification has shown of replica i.
func (p *plan) recordFindings(q *cluster.Queue, part cluster.Placement, i int, f *cluster.Findings) {
	if r := part.Replicas[i]; r.Verified() != nil || r.Verify != f.Revision {
		return
	}
	replicas := slices.Clone(part.Replicas)
	replicas[i].Findings = f
	p.add(state.Change{Guard: guard(q), SetReplicas: &state.SetReplicas{Queue: q.Name, ID: part.ID, Host: part.Host, Replicas: replicas}})
}

// finishSalvages chooses the replica that each salvage starts from, once every reachable replica has been verified.
func (p *plan) finishSalvages() {
	isSalvaging := func(part cluster.Placement) bool { return part.Salvaging }
	for _, name := range p.queuesWhere(isUnsettled, func(q *cluster.Queue) bool { return slices.ContainsFunc(q.Exchanges, isSalvaging) }) {
		for _, part := range p.State.Queues.Get(name).Exchanges {
			if !part.Salvaging || p.awaitsFindings(part) {
				continue
			}
			from, salvage := p.chooseSource(part)
			event := p.Event(bsonproto.EventReplica, name, "salvaged Exchange %d: %s", part.ID, salvage)
			if from == 0 {
				event = p.Event(bsonproto.EventReplica, name, "gave up salvaging Exchange %d: none of its replicas can be read", part.ID)
			}
			p.add(state.Change{Guard: guard(p.State.Queues.Get(name)), Event: event, Refound: &state.Refound{Queue: name, ID: part.ID, From: from, Salvage: salvage}})
		}
	}
}
