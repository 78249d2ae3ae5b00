package jobs

import (
	"slices"

	"github.com/roq-go/roq/internal/protocol/wire"
)

const (
	// The number of staged attempts follows the workers' demand, within these bounds. After a crash, each holds up
	// its key until the workers are back.
	minStaged, maxStaged = 8, 1 << 14
	// stagedBytes is about the most that their messages take.
	stagedBytes = 4 << 20
	// maxChanged jobs that wait for a round stop the staging of more.
	maxChanged = 1 << 15
	// To park a job costs several times as much as to stage it. So while the workers have enough for now, only one job whose
	// turn is near is parked for so many that are staged, of which at most maxCredit count.
	stagedPerParked, maxCredit = 4, 256
)

// staging has an ordered group's attempts from their start until they are sent, which is only once they are replicated. So
// a next leader knows of every job that may be running, and of the end of the one before it.
type staging struct {
	staged queue
	// Attempts are numbered as they are staged. Those up to popped have left the queue, those up to replicated
	// may be sent, and those up to recording are in a round.
	popped, replicated, recording int64
	// round counts the rounds that have begun, and endedRound those that have ended.
	round, endedRound int64
	// sent counts the jobs since the last of them began, and demand is about the most that were sent between two lately.
	sent, demand int64
	// source makes the retries, the backlogs and the fresh jobs take turns, so that none can hold up the others.
	source int
	// credit counts the fresh jobs that were staged lately, less stagedPerParked for each that was parked although its turn was near.
	credit int
	// isSparse says that a fresh job was parked since the last was staged.
	isSparse bool
}

func (s *Scheduler) mayStage() bool {
	o := s.order
	return s.Active() && !s.unloaded && !o.steered && s.config.MayKeep && o.staged.bytes < stagedBytes &&
		len(s.attempts) < maxInFlight && len(s.changed) < maxChanged && s.unrecordedBytes+s.recordingBytes < maxUnrecordedBytes
}

// stage begins as many attempts as the workers may want until the round after the next has ended. It parks the
// fresh jobs that it passes on the way.
func (s *Scheduler) stage(now int64) {
	o := s.order
	if o == nil {
		return
	}
	var free int64
	for _, w := range s.workers {
		free += w.Free
	}
	window := min(max(free+3*max(o.demand, o.sent), minStaged), maxStaged)
	const sources = 3
	for empty := 0; empty < sources && int64(o.staged.count) < window && s.mayStage(); {
		o.source = (o.source + 1) % sources
		progress := true
		switch {
		case o.source == 0 && s.retries.count > 0:
			s.stageRetry(s.retries.pop(), now)
		case o.source == 1 && len(o.queued) > 0 && o.loading < window:
			s.stageQueued(now)
		case o.source == 2 && s.fresh.count > 0 && s.kept.len-s.rewound < s.config.MaxKept:
			progress = s.stageFresh(free, now)
		default:
			progress = false
		}
		empty++
		if progress {
			empty = 0
		}
	}
}

func (s *Scheduler) stageQueued(now int64) {
	if b := popBacklog(&s.order.queued); b.state == queued {
		s.order.setState(b, idle)
		s.giveTurn(b, now)
	}
}

func (s *Scheduler) push(m *Message, a *attempt, now int64) {
	o := s.order
	a.mayWithdraw = a.number == 1 && !m.hasExpired(now)
	o.staged.push(*m)
	o.staged.account(m, +1)
	a.staged, a.deadline = o.popped+int64(o.staged.count), never
}

func (s *Scheduler) stageRetry(m Message, now int64) {
	if e := s.kept.find(m.Offset); e != nil && e.status == Waiting && e.loaded && !s.mayRun(m.Key, m.Offset) {
		s.set(e, Blocked)
	} else if a := s.beginRetry(&m, now); a != nil {
		s.push(&m, a, now)
	}
}

// stageFresh stages or parks the next fresh job. It reports false if that had better wait, which it never does while the
// workers' free slots lack jobs.
func (s *Scheduler) stageFresh(free, now int64) bool {
	o, next := s.order, &s.fresh.messages[0]
	turn, busy := o.turns[next.Key]
	b := o.backlogs[next.Key]
	isNear := busy && s.attempts[turn] != nil || b != nil && b.state == queued
	if isNear {
		if o.credit < stagedPerParked && int64(o.staged.count) >= max(free, minStaged) {
			return false
		}
		o.credit = max(o.credit-stagedPerParked, 0)
	}
	m := s.fresh.pop()
	s.lastSent = m.Offset
	if busy || b != nil || !s.mayRun(m.Key, m.Offset) {
		if !s.withdraw(&m, now) {
			s.park(&m, isNear)
		}
		o.isSparse = true
		return true
	}
	a := s.beginFirst(&m, now)
	if a == nil {
		return true
	}
	if o.isSparse { // Otherwise each staged job might keep a whole batch in memory.
		m.Bytes, o.isSparse = slices.Clone(m.Bytes), false
	}
	o.turns[m.Key], o.credit = m.Offset, min(o.credit+1, maxCredit)
	s.push(&m, a, now)
	return true
}

// giveTurn starts an idle backlog's first job, or finds out what that has to wait for.
func (s *Scheduler) giveTurn(b *backlog, now int64) {
	o := s.order
	if _, busy := o.turns[b.key]; busy {
		return
	}
	switch e := s.kept.find(b.offsets[0]); {
	case e.status.IsDead():
		o.setState(b, behindDead)
	case !s.mayRun(b.key, e.first()):
		o.dropCache(b)
		o.setState(b, refused)
		if b.refusedAt == 0 {
			o.refused = append(o.refused, b)
		}
		b.refusedAt = e.first()
	case e.status == Blocked:
		o.turns[b.key] = e.offset
		s.set(e, Waiting)
		s.postpone(e, now)
	case len(b.cache) == 0:
		o.setState(b, loading)
		o.toLoad = append(o.toLoad, b)
	default:
		s.stageParked(b, e, now)
	}
}

// stageParked stages the first job of a run. It is kept from the start, since a listed job would hold old segments.
func (s *Scheduler) stageParked(b *backlog, run *entry, now int64) {
	m, copied := s.takeFromRun(b, run)
	if m.Bytes == nil || s.withdraw(&m, now) {
		s.wake(b)
		return
	}
	s.order.turns[m.Key] = m.Offset
	e := s.entryFor(m.Key, m.Offset)
	e.time, e.attempts = m.Time, 1
	if copied {
		s.setPart(e, CopyPart, m.Bytes)
	}
	a := s.resume(e)
	a.callID, a.expires = m.CallID, m.Expires
	s.push(&m, a, now)
}

// popStaged returns the oldest staged job. Its attempt is nil if that has ended meanwhile.
func (s *Scheduler) popStaged() (Message, *attempt) {
	o := s.order
	m := o.staged.pop()
	o.popped++
	a := s.attempts[m.Offset]
	if a == nil || a.staged != o.popped {
		return m, nil
	}
	a.staged = 0
	return m, a
}

// giveBack ends an attempt that was not sent. The job is due at once.
func (s *Scheduler) giveBack(a *attempt) { s.reject(a, wire.NackFrame{Kind: wire.NotStarted}, 0) }

func (s *Scheduler) unstage() {
	for s.order.staged.count > 0 {
		if _, a := s.popStaged(); a != nil {
			s.giveBack(a)
		}
	}
}

// offerable returns the number of jobs to offer. An unloaded scheduler offers one, to hear when a worker has room.
func (s *Scheduler) offerable(now int64) int64 {
	o := s.order
	switch {
	case s.config.Group.Paused:
		return 0
	case s.unloaded && (s.fresh.count+len(o.queued)+len(o.toLoad) > 0 || s.nextDue <= now):
		return 1
	}
	return max(o.replicated-o.popped, 0)
}

func (s *Scheduler) assignStaged(w *Worker, slots, now int64, send func(m Message, attempt int64)) {
	o := s.order
	for slots > 0 && o.popped < o.replicated && o.isListed(w) && !s.config.Group.Paused {
		switch m, a := s.popStaged(); {
		case a == nil:
		case !a.report && (m.isOverdue(a, now) || !s.mayRun(m.Key, m.Offset)): // As a retry, it is then dropped or blocked.
			s.giveBack(a)
		default:
			a.worker, a.deadline = w, now+s.ackTimeout()
			send(m, a.number)
			slots, o.sent = slots-1, o.sent+1
		}
	}
	w.Free += max(slots, 0)
}

// isOverdue reports whether a job's TTL has passed, or the caller of a new one has left, since its attempt was staged.
func (m *Message) isOverdue(a *attempt, now int64) bool {
	return m.TTLEnd != 0 && m.TTLEnd <= now || a.mayWithdraw && m.hasExpired(now)
}

// beginOrderedRound makes a round count only if it is whole, by moving all changes to the State into its last update.
func (s *Scheduler) beginOrderedRound(r *round) {
	o := s.order
	o.round, o.recording = o.round+1, o.popped+int64(o.staged.count)
	o.demand, o.sent = max(o.sent, o.demand*7/8), 0
	o.steered = o.steered && s.hasLazy
	if !o.steered {
		o.endsRecording = len(o.ended)
	}
	if len(r.updates) < 2 {
		return
	}
	var puts [][]Job
	var done []int64
	for i := range r.updates {
		u := &r.updates[i]
		puts, done = append(puts, u.Put), append(done, u.Done...)
		u.Delta = Delta{}
	}
	r.updates = slices.DeleteFunc(r.updates, func(u Update) bool { return len(u.Kept) == 0 })
	r.updates = append(r.updates, Update{Delta: Delta{Put: slices.Concat(puts...), Done: done}, Micros: r.wall})
	r.lastBytes = 0
}

func (s *Scheduler) endOrderedRound() {
	o := s.order
	o.endedRound, o.replicated, o.replicatedCursor = o.round, o.recording, s.recordedCursor
	o.ended, o.endsRecording = slices.Delete(o.ended, 0, o.endsRecording), 0
	if len(o.ended) == 0 && cap(o.ended) > maxInFlight {
		o.ended = nil
	}
}
