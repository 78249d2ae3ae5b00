package jobs

import (
	"cmp"
	"iter"
	"slices"

	"github.com/roq-go/roq/internal/protocol/keyspace"
)

// order is what a scheduler has in addition for an ordered group.
type order struct {
	keys
	staging
	roster
	// steered is set while an operator's change to many jobs is not all in a round. No job starts meanwhile, since
	// after a crash a purged job could come back behind its successor.
	steered bool
	// ended has the jobs whose end is not replicated. The first endsRecording of them are in the open round.
	ended         []keyedOffset
	endsRecording int
	// replicatedCursor is the cursor as of the last round that has ended.
	replicatedCursor int64
	// partial has the updates of a round that is being replayed.
	partial []replayed
}

type keyedOffset struct {
	key    keyspace.Hash
	offset int64
}

// keys says whose turn it is, and who waits. It follows from the index and the attempts, and has only the keys
// that have an unfinished job up to the cursor.
type keys struct {
	// turns has the offset of each key's job that is in flight, or waits for a retry.
	turns    map[keyspace.Hash]int64
	backlogs map[keyspace.Hash]*backlog
	// queued has the backlogs that may start a job, and toLoad those that must first be read. Both are oldest first.
	queued, toLoad []*backlog
	// refused has the backlogs that MayRun holds up.
	refused []*backlog
	// held counts the backlogs that are behind a dead job, and loading those in toLoad or being read.
	held, loading int64
	// cachedBytes is the size of the backlogs' caches.
	cachedBytes int
}

func newKeys() keys {
	return keys{turns: map[keyspace.Hash]int64{}, backlogs: map[keyspace.Hash]*backlog{}}
}

// hasTurn reports whether a job with this status is the one that its key is at.
func (s Status) hasTurn() bool { return s == Waiting || s == Running || s == Rerun }

// isInBacklog reports whether a job with this status comes before its key's later jobs.
func (s *Scheduler) isInBacklog(status Status) bool {
	return status == Parked || status == Blocked || status == Rerun || status.IsDead() && s.config.Group.HoldOnDead
}

// follow keeps the keys in line with an entry that had another status before, and then began at the offset first.
func (s *Scheduler) follow(e *entry, before Status, first int64) {
	o := s.order
	was, is := s.isInBacklog(before), s.isInBacklog(e.status)
	if (was || before.hasTurn()) && !is && !e.status.hasTurn() {
		o.noteEnd(e.key, first)
	}
	switch {
	case is && !was:
		o.enter(e)
	case was && !is:
		o.remove(e)
	}
	if !e.status.hasTurn() && o.turns[e.key] == e.offset {
		delete(o.turns, e.key)
	}
	if b := o.backlogs[e.key]; b != nil {
		if e.status == Waiting || e.status.IsDead() { // The wait may be long.
			o.dropCache(b)
		}
		s.wake(b)
	}
}

func (o *order) noteEnd(key keyspace.Hash, offset int64) {
	o.ended = append(o.ended, keyedOffset{key, offset})
}

// endTurn lets a key go on after a job that the index does not have.
func (s *Scheduler) endTurn(key keyspace.Hash, offset int64) {
	o := s.order
	if o.turns[key] != offset {
		return
	}
	delete(o.turns, key)
	if b := o.backlogs[key]; b != nil {
		s.wake(b)
	}
}

// wake queues a backlog if nothing holds up its first job, and forgets it if it is empty.
func (s *Scheduler) wake(b *backlog) {
	o := s.order
	if len(b.offsets) == 0 {
		o.dropCache(b)
		o.setState(b, idle)
		delete(o.backlogs, b.key)
		return
	}
	if _, busy := o.turns[b.key]; busy || b.state == queued || b.state == loading {
		return
	}
	switch first := s.kept.peek(b.offsets[0]); {
	case first.status.IsDead():
		o.setState(b, behindDead)
	case b.state != refused || first.first() != b.refusedAt:
		o.setState(b, queued)
		o.queued = append(o.queued, b)
	}
}

func (o *order) setState(b *backlog, state backlogState) {
	count := func(sign int64) {
		switch b.state {
		case behindDead:
			o.held += sign
		case loading:
			o.loading += sign
		}
	}
	count(-1)
	b.state = state
	count(+1)
}

func (s *Scheduler) mayRun(key keyspace.Hash, offset int64) bool {
	return s.config.MayRun == nil || s.config.MayRun(key, offset)
}

// Recheck asks MayRun again about the keys that it holds up.
func (s *Scheduler) Recheck(now int64) {
	o := s.order
	if o == nil {
		return
	}
	o.refused = slices.DeleteFunc(o.refused, func(b *backlog) bool {
		if b.state == refused && s.mayRun(b.key, b.refusedAt) {
			o.setState(b, idle)
			s.wake(b)
		}
		if b.state != refused {
			b.refusedAt = 0
		}
		return b.refusedAt == 0
	})
	s.stage(now)
}

// mayEnd reports whether an ack is for a job that has had an attempt, and of which no other attempt may be running.
func (s *Scheduler) mayEnd(w *Worker, offset, number int64) bool {
	a := s.attempts[offset]
	switch {
	case a == nil:
		e := s.kept.find(offset)
		return e != nil && e.status != Parked && e.attempts > 0
	case a.report:
		return true
	case a.staged != 0:
		return a.number > 1
	}
	return (a.worker == w || a.worker == nil && !a.isDetached()) && (number == 0 || number >= a.number)
}

// block has a job wait for its key's turn, with all its attempts.
func (s *Scheduler) block(e *entry) {
	e.attempts = 0
	s.set(e, Blocked)
}

// setRunning gives a job in flight the status Running or Rerun.
func (s *Scheduler) setRunning(a *attempt, status Status) {
	s.set(s.keep(a), status)
	s.attempts[a.Offset], a.kept = a, true
}

// forgetKeys precedes a change to many jobs, which is then quick, and rebuildKeys follows it.
func (s *Scheduler) forgetKeys() {
	if s.order != nil {
		s.unstage()
		s.order.keys = newKeys()
	}
}

func (s *Scheduler) rebuildKeys() {
	o := s.order
	if o == nil {
		return
	}
	o.keys = newKeys()
	for _, a := range s.attempts {
		if !a.report {
			o.turns[a.key] = a.Offset
		}
	}
	var all []*backlog
	for e := range s.kept.after(0, allPages) {
		if e.status == Waiting {
			o.turns[e.key] = e.offset
		}
		if !s.isInBacklog(e.status) {
			continue
		}
		if b := o.enter(&e); len(b.offsets) == 1 {
			b.isCached, all = false, append(all, b)
		}
	}
	for _, b := range all {
		s.wake(b)
	}
}

// Unfinished tells an ordered group's progress, as far as that is replicated: each unfinished job at an offset up to both
// scanned and upTo belongs to a key that heads yields, and lies at or after the offset that comes with it. A key may
// come twice, and then its lower offset counts. A dead job is unfinished only if it holds up its key.
func (s *Scheduler) Unfinished(upTo int64) (scanned int64, heads iter.Seq2[keyspace.Hash, int64]) {
	o := s.order
	if o == nil {
		return 0, func(func(keyspace.Hash, int64) bool) {}
	}
	return min(o.replicatedCursor, s.recordedCursor, s.cursor()), func(yield func(keyspace.Hash, int64) bool) {
		for _, job := range o.ended {
			if job.offset <= upTo && !yield(job.key, job.offset) {
				return
			}
		}
		for key, offset := range o.turns {
			if offset <= upTo && !yield(key, offset) {
				return
			}
		}
		for key, b := range o.backlogs {
			first := s.kept.peek(b.offsets[0]).first()
			if first <= upTo && first < cmp.Or(o.turns[key], never) && !yield(key, first) {
				return
			}
		}
	}
}
