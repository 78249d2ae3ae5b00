package jobs

import (
	"iter"
)

// This file has what an operator can do to a group's jobs.

// DeadAfter returns up to limit of the dead jobs after an offset, oldest first.
func (s *Scheduler) DeadAfter(offset int64, limit int) (dead []Kept) {
	for e := range s.kept.after(offset, hasDead) {
		if len(dead) == limit {
			break
		}
		if e.status.IsDead() {
			dead = append(dead, s.describe(&e, 0))
		}
	}
	return dead
}

// AllDead yields the offsets of the dead jobs, for RetryDead or PurgeDead.
func (s *Scheduler) AllDead() iter.Seq[int64] {
	return func(yield func(int64) bool) {
		for e := range s.kept.after(0, hasDead) {
			if e.status.IsDead() && !yield(e.offset) {
				return
			}
		}
	}
}

// RetryDead gives those of some jobs that are dead their attempts anew, and returns their number. In an ordered
// group, each is then its key's next job.
func (s *Scheduler) RetryDead(offsets iter.Seq[int64], now int64) (n int64) {
	for offset := range offsets {
		if e := s.kept.find(offset); e != nil && e.status.IsDead() {
			e.attempts = 0
			if s.order != nil {
				s.setLazily(offset, Blocked)
			} else {
				s.postpone(s.setLazily(offset, Waiting), now)
			}
			n++
		}
	}
	return n
}

// PurgeDead drops those of some jobs that are dead, and returns their number.
func (s *Scheduler) PurgeDead(offsets iter.Seq[int64]) (n int64) {
	for offset := range offsets {
		if e := s.kept.find(offset); e != nil && e.status.IsDead() {
			s.setLazily(offset, Gone)
			n++
		}
	}
	return n
}

// PurgeWaiting drops the jobs that are neither in flight nor dead, given the offset of the log's end. It
// counts them as [Scheduler.Stats] does.
func (s *Scheduler) PurgeWaiting(end int64) int64 {
	fresh := max(end-s.Scanned, 0) + int64(s.fresh.count)
	return fresh + s.PurgeUpTo(max(end, s.Scanned))
}

// PurgeUpTo drops the jobs up to an offset that are neither in flight nor dead. It counts those that were kept.
// There must be no [Scheduler.RunsAcross] the offset.
func (s *Scheduler) PurgeUpTo(offset int64) (kept int64) {
	s.forgetKeys()
	for e := range s.kept.after(0, func(t *totals) bool { return t.count[Waiting]+t.count[Blocked]+t.count[Parked]+t.count[Rerun] > 0 }) {
		if e.offset > offset {
			break
		}
		switch e.status {
		case Waiting, Blocked:
			s.setLazily(e.offset, Gone)
			kept++
		case Parked:
			s.setLazily(e.offset, Gone)
			kept += e.runLength()
		case Rerun:
			s.setRunning(s.attempts[e.offset], Running)
		}
	}
	s.skipAhead(offset)
	s.skipTo(max(offset, s.cursor()))
	s.rebuildKeys()
	return kept
}

// Rewind makes every message after an offset a fresh job, whatever has become of it, and skips the fresh
// jobs up to there. Jobs in flight go on. The log must have those messages, and there must be no
// [Scheduler.RunsAcross] the offset.
func (s *Scheduler) Rewind(offset int64) {
	s.forgetKeys()
	status := Gone
	if s.config.MayKeep { // The entry is what lets a failed call run again after its caller has left.
		status = Rewound
	}
	for e := range s.kept.after(offset, allPages) {
		switch e.status {
		case Running, Gone:
		case Rerun:
			s.setRunning(s.attempts[e.offset], Running)
		case Parked:
			if e.first() > offset { // Only a salvage leaves a run across the offset.
				s.setLazily(e.offset, Gone)
			}
		default:
			s.setLazily(e.offset, status)
		}
	}
	for _, a := range s.attempts {
		if a.Offset > offset { // This also undoes an earlier purge of the jobs that went ahead, as it does for the others.
			a.rewound, a.skipped = true, false
		}
	}
	if offset >= s.cursor() {
		s.skipAhead(offset)
	}
	s.skipTo(offset)
	s.rebuildKeys()
	s.lastSent = min(s.lastSent, offset)
}

// skipTo moves the cursor, and drops the rewound jobs that it will no longer reach.
func (s *Scheduler) skipTo(offset int64) {
	for e := range s.kept.after(0, func(t *totals) bool { return t.count[Rewound] > 0 }) {
		if e.status == Rewound && e.offset <= offset {
			s.setLazily(e.offset, Gone)
		}
	}
	s.dropRetries()
	s.rescan(offset)
}

// DropLost drops a kept job whose message the log has lost for good.
func (s *Scheduler) DropLost(offset int64) {
	switch e := s.kept.find(offset); {
	case e == nil:
	case e.status == Parked:
		s.ReplaceRun(Run{Kept: s.describe(e, 0)}, never, false)
	default:
		s.set(e, Gone)
	}
}
