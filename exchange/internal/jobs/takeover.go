package jobs

import (
	"cmp"
	"maps"
	"slices"

	"github.com/roq-go/roq/internal/protocol/wire"
)

// Replay takes an update of an earlier leader, from the log's entry of this index. It must be given all
// from the Summary's ScanFrom on, in order. Now must be the Unix time. If the earlier leader's clock was ahead
// of it, a job waits at most as long as it had left then.
func (s *Scheduler) Replay(u Update, index, now int64) {
	if u.Ordered && s.order != nil {
		s.replayWhole(u, index, now)
	} else {
		s.replay(u, index, now)
	}
}

// replayed is an update, and the index of its entry.
type replayed struct {
	Update
	index int64
}

// replayWhole replays a round once its last update has come. A part of one could start a job, and lack the end of the one before.
func (s *Scheduler) replayWhole(u Update, index, now int64) {
	o := s.order
	if u.Before == 0 {
		o.partial = nil
	}
	o.partial = append(o.partial, replayed{u, index})
	if u.More {
		return
	}
	for _, r := range o.partial {
		s.replay(r.Update, r.index, now)
	}
	o.partial = nil
}

func (s *Scheduler) replay(u Update, index, now int64) {
	for _, k := range u.Kept {
		delete(s.callIDs, k.Offset)
		s.rememberFetcher(k.Offset, k.Fetcher)
		e := s.kept.insert(k.Offset)
		if k.Status == Gone {
			s.kept.remove(k.Offset)
			continue
		}
		*e = entry{offset: k.Offset, time: k.Time, key: k.Key, attempts: uint32(k.Attempts), status: k.Status, due: min(u.Micros, now) + k.Wait}
		if k.Status == Parked {
			e.setRun(Stamp{k.First, k.Time}, k.Count)
		}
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
		case Running, Rerun:
			a := &attempt{Stamp: Stamp{e.offset, e.time}, key: e.key, number: int64(e.attempts), callID: s.callIDs[e.offset], kept: true}
			if a.number == 0 && s.order == nil {
				a.number, a.ahead, s.kept.find(e.offset).attempts = 1, true, 1
			}
			s.attempts[e.offset] = a
			s.inherit(a, now)
		case Unreported: // A worker may be publishing it.
			s.postpone(s.kept.find(e.offset), now+reconnectGrace)
		case Waiting:
			s.nextDue = min(s.nextDue, e.due)
		}
	}
	s.replayedFetchers = map[int64]int64{}
	if s.order != nil {
		s.order.partial, s.order.replicatedCursor = nil, s.Scanned
		s.Rewind(s.Scanned) // The last leader may have recorded only the start of a rewind.
	}
	s.skipTo(s.Scanned)
	s.conform()
	if s.order != nil && len(s.attempts) > 0 {
		s.order.awaited, s.order.awaitedUntil = slices.Clone(state.Roster), now+s.ackTimeout()+reconnectGrace
		s.releaseUnsent()
	}
}

// inherit decides how long an attempt of the last leader waits for its worker.
func (s *Scheduler) inherit(a *attempt, now int64) {
	if a.fetcher = s.replayedFetchers[a.Offset]; a.isDetached() { // It may just have been extended.
		a.deadline = now + s.ackTimeout() + reconnectGrace
		return
	}
	s.orphan(a, "its Exchange changed leader", now)
	if s.order != nil {
		s.awaitClaim(a, now)
	}
}

// awaitClaim holds up a key for as long as a worker of the last leader may be running its job. That leader may
// have gone on a little after its time, or may never have sent the job, which therefore does not die of this.
func (s *Scheduler) awaitClaim(a *attempt, now int64) {
	a.deadline, a.inherited = now+s.ackTimeout()+reconnectGrace, true
	if s.isLast(a, now) {
		a.unclaimed = wire.NotStarted
	}
}

// keepListed puts a job of the State into the index.
func (s *Scheduler) keepListed(j Job) {
	e := s.kept.insert(j.Offset)
	e.time, e.key, e.attempts, e.due, e.listed = j.Time, j.Key, uint32(j.Attempts), j.NotBefore, true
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
	s.rememberFetcher(j.Offset, j.Fetcher)
	if j.Copy != nil {
		s.setPart(e, CopyPart, j.Copy)
	}
}
