package jobs

import "github.com/roq-go/roq/internal/protocol/wire"

// This file has the jobs that are in flight without a connection. Whoever names such a job's attempt and its fetcher may
// answer for it.

// detachments tells the next leader that some jobs have workers which will not reconnect to claim them. It does so by
// an anonymous entry in the roster.
type detachments struct {
	// detachedUntil is the last deadline of such a job. detachedListed says whether the roster of a group that is not
	// ordered has the entry.
	detachedUntil  int64
	detachedListed bool
}

// detach lets a job stay in flight when w has left. The job has no worker if w has connected again.
func (s *Scheduler) detach(w *Worker, nack wire.NackFrame, now int64) {
	if a := s.attempts[nack.Offset]; a != nil && a.worker == w && a.number == nack.Attempt {
		a.worker = nil
	}
	if a := s.findDetached(nack.Offset, nack.Attempt); a != nil && (!a.detached || a.anyFetcher) {
		a.fetcher, a.anyFetcher = w.ID, false
	}
	s.ExtendDetached(nack.Offset, nack.Attempt, now)
}

// IsFetchedBy reports whether a job's present attempt may be the one that a worker has detached.
func (s *Scheduler) IsFetchedBy(offset, worker int64) bool {
	a := s.attempts[offset]
	return a != nil && (a.anyFetcher || a.detached && a.fetcher == worker)
}

// findDetached returns an attempt if it is in flight, and no connection has it.
func (s *Scheduler) findDetached(offset, number int64) *attempt {
	a := s.attempts[offset]
	if a == nil || a.worker != nil || a.staged != 0 || a.report || a.number != number {
		return nil
	}
	return a
}

// ExtendDetached restarts the ack timeout of a detached attempt, and reports whether that is in flight.
func (s *Scheduler) ExtendDetached(offset, number, now int64) bool {
	a := s.findDetached(offset, number)
	if a == nil {
		return false
	}
	a.detached, a.inherited, a.deadline = true, false, now+s.ackTimeout()
	s.detachedUntil = max(s.detachedUntil, a.deadline)
	if o := s.order; o != nil {
		o.rosterChanged = o.rosterChanged || o.departed[anonymous] == 0
		o.departed[anonymous] = max(o.departed[anonymous], a.deadline)
	}
	return true
}

// DescribeDetached returns where the message of a detached attempt is, if that is in flight.
func (s *Scheduler) DescribeDetached(offset, number int64) (Kept, bool) {
	a := s.findDetached(offset, number)
	if a == nil {
		return Kept{}, false
	}
	if a.kept {
		return s.describe(s.kept.find(offset), 0), true
	}
	return Kept{Offset: offset, Time: a.Time, Status: Running, Key: a.key}, true
}

// AckDetached ends a job, and reports whether that attempt was in flight.
func (s *Scheduler) AckDetached(offset, number int64, result []byte) bool {
	a := s.findDetached(offset, number)
	if a != nil {
		s.Ack(offset, result)
	}
	return a != nil
}

// NackDetached takes back a job, and reports whether that attempt was in flight.
func (s *Scheduler) NackDetached(nack wire.NackFrame, now int64) bool {
	a := s.findDetached(nack.Offset, nack.Attempt)
	if a != nil {
		s.reject(a, nack, now)
	}
	return a != nil
}

// takeDetachedRoster is [Scheduler.takeRoster] for a group that is not ordered, which lists no other workers.
func (s *Scheduler) takeDetachedRoster(now int64) []Update {
	listed := now < s.detachedUntil && s.config.MayKeep
	if listed == s.detachedListed {
		return nil
	}
	s.detachedListed = listed
	if listed {
		return []Update{{IsRoster: true, Roster: []int64{anonymous}}}
	}
	return []Update{{IsRoster: true}}
}

// awaitDetached gives the inherited attempts of a group that is not ordered a whole ack timeout, since any may be detached.
func (s *Scheduler) awaitDetached(now int64) {
	s.detachedUntil, s.detachedListed = now+s.ackTimeout(), true
	for _, a := range s.attempts {
		a.deadline = s.detachedUntil
	}
}
