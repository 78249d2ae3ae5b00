package jobs

import (
	"cmp"
	"maps"
	"slices"
)

// Replay takes an update of an earlier leader, from the log's entry of this index. It must be given all
// from the Summary's ScanFrom on, in order. Now must be the Unix time. If the earlier leader's clock was ahead
// of it, a job waits at most as long as it had left then.
func (s *Scheduler) Replay(u Update, index, now int64) {
	for _, k := range u.Kept {
		delete(s.callIDs, k.Offset)
		e := s.kept.insert(k.Offset)
		if k.Status == Gone {
			s.kept.remove(k.Offset)
			continue
		}
		*e = entry{offset: k.Offset, time: k.Time, attempts: uint32(k.Attempts), status: k.Status, due: min(u.Micros, now) + k.Wait}
		s.rememberCaller(k.Offset, k.CallID)
		for i, p := range k.Parts {
			if p.Size > 0 {
				e.sizes[i], e.entries[i] = uint32(p.Size), cmp.Or(p.Entry, index)
			}
		}
	}
}

// TakeOver begins with the State that the last leader left, after Replay. Its workers get a while to
// come back for the jobs that were in flight. LostSome says that a salvage may have lost updates.
func (s *Scheduler) TakeOver(state *State, lostSome bool, now int64) {
	s.Scanned, s.lastSent, s.recordedCursor, s.recordedSummary = state.Cursor, state.Cursor, state.Cursor, state.Kept
	s.recordedSummary.ScanFrom = 0
	for _, offset := range slices.Sorted(maps.Keys(state.Jobs)) {
		s.keepListed(state.Jobs[offset])
	}
	s.unrecordedBytes = 0
	if lostSome && s.kept.len < state.Kept.Jobs { // Nobody knows which jobs are missing, and to run some twice is safe.
		s.Scanned = min(s.Scanned, state.Kept.FirstUncopied-1)
	}
	for e := range s.kept.after(0, allPages) {
		s.furthestSent = e.offset
		switch e.status {
		case Rewound:
			s.rewound++
		case Running:
			a := &attempt{Stamp: Stamp{e.offset, e.time}, number: int64(e.attempts), callID: s.callIDs[e.offset], kept: true}
			s.attempts[e.offset] = a
			s.orphan(a, "its Exchange changed leader", now)
		case Unreported: // A worker may be publishing it.
			s.postpone(s.kept.find(e.offset), now+reconnectGrace)
		case Waiting:
			s.nextDue = min(s.nextDue, e.due)
		}
	}
	s.skipTo(s.Scanned)
	s.conform()
}

// keepListed puts a job of the State into the index.
func (s *Scheduler) keepListed(j Job) {
	e := s.kept.insert(j.Offset)
	e.time, e.attempts, e.due, e.listed = j.Time, uint32(j.Attempts), j.NotBefore, true
	switch {
	case j.Dead:
		e.status = Dead
		s.setPart(e, ErrorPart, []byte(j.Error))
	case j.NotBefore == 0:
		e.status = Running
	case j.Attempts >= int64(s.config.Group.MaxAttempts): // Format 1 has such a job for a moment before it dies.
		e.status = Dead
		s.setPart(e, ErrorPart, []byte(j.Error))
	default:
		e.status = Waiting
	}
	if e.status != Dead {
		s.rememberCaller(j.Offset, j.CallID)
	}
	if j.Copy != nil {
		s.setPart(e, CopyPart, j.Copy)
	}
}
