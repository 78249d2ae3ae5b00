package jobs

import (
	"cmp"

	"github.com/roq-go/roq/internal/protocol/wire"
)

// This file has the jobs that are in flight without a connection. Whoever names such a job's attempt and its fetcher may
// answer for it. The log has the fetcher before that worker hears that its nack is recorded, so every later leader knows it.

// fetcherOf returns what stands for a worker in the attempts that it detaches, which is never 0.
func fetcherOf(worker int64) int64 { return cmp.Or(worker, 1) }

// isDetached reports whether the attempt's worker has no connection, so that no connection may claim it.
func (a *attempt) isDetached() bool { return a.fetcher != 0 }

// detach lets a job stay in flight when w has left. The job has no worker if w has connected again.
func (s *Scheduler) detach(w *Worker, nack wire.NackFrame, now int64) {
	a := s.attempts[nack.Offset]
	if a == nil || a.worker != nil && a.worker != w || a.staged != 0 || a.report || a.number != nack.Attempt || a.isDetached() {
		return
	}
	a.worker, a.fetcher, a.inherited, a.ahead, a.deadline = nil, fetcherOf(w.ID), false, false, now+s.ackTimeout()
	s.changed[a.Offset] = struct{}{}
}

// recordedFetcher returns the fetcher for the log, whose first format has none.
func (s *Scheduler) recordedFetcher(a *attempt) int64 {
	if !s.config.MayKeep {
		return 0
	}
	return a.fetcher
}

// rememberFetcher notes for [Scheduler.TakeOver] what the log has last said about a job.
func (s *Scheduler) rememberFetcher(offset, fetcher int64) {
	if fetcher == 0 {
		delete(s.replayedFetchers, offset)
	} else {
		s.replayedFetchers[offset] = fetcher
	}
}

// IsFetchedBy reports whether a job's present attempt is one that a worker has detached.
func (s *Scheduler) IsFetchedBy(offset, worker int64) bool {
	a := s.attempts[offset]
	return a != nil && a.fetcher == fetcherOf(worker)
}

// findDetached returns an attempt if it is in flight, and detached.
func (s *Scheduler) findDetached(offset, number int64) *attempt {
	a := s.attempts[offset]
	if a == nil || !a.isDetached() || a.number != number {
		return nil
	}
	return a
}

// ExtendDetached restarts the ack timeout of a detached attempt, and reports whether that is in flight.
func (s *Scheduler) ExtendDetached(offset, number, now int64) bool {
	a := s.findDetached(offset, number)
	if a != nil {
		a.deadline = now + s.ackTimeout()
	}
	return a != nil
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
