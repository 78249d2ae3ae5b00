package jobs

import (
	"cmp"
	"math"
	"math/rand/v2"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/calls"
	"github.com/roq-go/roq/internal/protocol/keyspace"
	"github.com/roq-go/roq/internal/protocol/wire"
)

const (
	// maxInFlight caps the jobs that are with workers.
	maxInFlight = 1 << 16
	// maxListed caps the failed jobs below level 2, where they are part of every checkpoint.
	maxListed = 1 << 17
	// reconnectGrace lets a worker that has lost its connection find the leader, and claim or answer its jobs.
	reconnectGrace = int64(wire.HangUpGrace / time.Microsecond)
	longestDelay   = 365 * 24 * 3600 * 1_000_000
)

// Config is what a [Scheduler] goes by.
type Config struct {
	Group bsonproto.Group
	// MayKeep says that the cluster's level allows updates that keep jobs.
	MayKeep bool
	// MaxKept is the number of kept jobs at which no fresh job is sent.
	MaxKept int64
	// OnOutcome is called when a job that has a caller is done or dead.
	OnOutcome func(calls.Outcome)
	// OnExpired is called with each job that is skipped for its TTL.
	OnExpired func(offset int64)
	// MayRun, if it is set, is asked before a job of an ordered group is sent. A no holds up the job's key alone,
	// until [Scheduler.Recheck].
	MayRun func(key keyspace.Hash, offset int64) bool
}

// Scheduler decides which worker gets which of a group's jobs, and when. A job is first fresh and then in
// flight; from there it is done, waits for a retry, or is dead. The times that it is given must not go back.
type Scheduler struct {
	config  Config
	workers []*Worker

	// Scanned is the offset up to which the log has been read for fresh jobs. The scheduler may move it.
	Scanned int64
	ready
	// attempts holds the jobs that are in flight, by offset.
	attempts map[int64]*attempt
	kept     index
	// No job after the offset furthestSent is in flight, kept or changed.
	furthestSent int64
	// rewound counts the kept jobs that are Rewound.
	rewound int64
	// callIDs holds, by offset, the callers of the jobs that are Waiting.
	callIDs map[int64]string
	// replayedFetchers holds, by offset, the fetchers of the last leader's detached jobs, until the takeover.
	replayedFetchers map[int64]int64
	recorder
	fetchedAhead
	// order is nil unless the group is ordered.
	order *order
}

// attempt is a job in flight.
type attempt struct {
	Stamp
	key    keyspace.Hash
	number int64
	callID string
	// expires is when its caller stops waiting, and ttlEnd when its TTL has passed. Each may be 0.
	expires, ttlEnd int64
	// worker has the job until deadline. If it is nil, the attempt ends then as unclaimed says.
	worker      *Worker
	deadline    int64
	unclaimed   wire.NackKind
	lostBecause string
	// staged is its number among the staged attempts, from 1, until it is sent.
	staged int64
	// kept says that the index has the job. Otherwise, listed says that the State has it.
	kept, listed bool
	// report says that the job is dead, and was sent to be published.
	report bool
	// inherited says that an earlier leader of an ordered group began it, and that no worker has claimed it.
	inherited bool
	// fetcher stands for the worker that has detached it, or is 0.
	fetcher int64
	// mayWithdraw says that it is a call which had not expired when it was staged, and has never run.
	mayWithdraw bool
	// ahead says that it was sent without a slot, and may not have begun. If it has not, skipped says to drop the job.
	ahead, skipped bool
	// rewound says that a rewind has covered it since it began, so the job has all its attempts left.
	rewound bool
}

// NewScheduler returns a scheduler without jobs. [Scheduler.Replay] and [Scheduler.TakeOver] must follow.
func NewScheduler(config Config) *Scheduler {
	s := &Scheduler{
		config: config, attempts: map[int64]*attempt{}, callIDs: map[int64]string{}, replayedFetchers: map[int64]int64{}, ready: ready{nextDue: never},
		recorder:     recorder{updateLimit: updateBytes, changed: map[int64]struct{}{}, unsaved: map[partKey][]byte{}},
		fetchedAhead: fetchedAhead{returned: map[int64]struct{}{}},
	}
	if config.Group.Ordered {
		s.order = &order{keys: newKeys(), roster: roster{departed: map[int64]int64{}}}
	}
	return s
}

// Configure replaces the settings that may change.
func (s *Scheduler) Configure(group bsonproto.Group, mayKeep bool, now int64) {
	before := s.config
	s.config.Group, s.config.MayKeep = group, mayKeep
	if group.HoldOnDead != before.Group.HoldOnDead {
		s.rebuildKeys()
	}
	if mayKeep != before.MayKeep || reportsDead(group) != reportsDead(before.Group) {
		s.conform()
	}
	_, longest := group.Backoff()
	if _, was := before.Group.Backoff(); longest < was {
		s.hasten(now + longest.Microseconds())
	}
	if before.Group.Paused && !group.Paused {
		s.reload()
	}
}

// hasten makes every retry due by a time, so that an operator can end the back-off after an outage.
func (s *Scheduler) hasten(latest int64) {
	for e := range s.kept.after(0, func(t *totals) bool { return t.count[Waiting] > 0 }) {
		if e.status == Waiting && e.due > latest {
			waiting := s.kept.find(e.offset)
			s.postpone(waiting, latest)
			s.markLazily(waiting)
		}
	}
}

// conform brings kept jobs from before a change of the settings, or of the leader, in line with the settings.
func (s *Scheduler) conform() {
	for e := range s.kept.after(0, allPages) {
		if e.status == Unreported && !reportsDead(s.config.Group) {
			s.setLazily(e.offset, Dead)
		} else if e.listed && s.config.MayKeep && e.status != Running {
			s.markLazily(s.kept.find(e.offset))
		}
	}
}

func reportsDead(g bsonproto.Group) bool { return g.DeadTo != "" || g.AllResults }

func (s *Scheduler) ackTimeout() int64 { return s.config.Group.AckTimeoutMillis * 1000 }

// AckTimeout returns the one that an extension now gets.
func (s *Scheduler) AckTimeout() time.Duration {
	return time.Duration(s.ackTimeout()) * time.Microsecond
}

// AckAttempt is [Scheduler.Ack] from w, for the attempt of a number, or of any if that is 0. An ordered group ignores
// it while another attempt may be running, beside which the key's next job must not start.
func (s *Scheduler) AckAttempt(w *Worker, offset, number int64, result []byte) {
	if s.order == nil || s.mayEnd(w, offset, number) {
		s.Ack(offset, result)
	}
}

// Ack ends a job, whoever says so: a worker that comes late has done the work all the same.
func (s *Scheduler) Ack(offset int64, result []byte) {
	var callID string
	a := s.attempts[offset]
	if a != nil {
		callID = a.callID
		delete(s.attempts, offset)
	}
	if a != nil && !a.kept {
		if s.order != nil {
			s.order.noteEnd(a.key, offset)
			s.endTurn(a.key, offset)
		}
		if !a.listed { // The log has not heard of this job, and need not.
			delete(s.changed, offset)
		} else {
			s.changed[offset] = struct{}{}
		}
	} else if e := s.kept.find(offset); e != nil && e.status != Gone && e.status != Rewound {
		callID = cmp.Or(callID, s.callIDs[offset])
		if e.status == Rerun {
			s.block(e)
		} else {
			s.set(e, Gone)
		}
	}
	if callID != "" {
		s.config.OnOutcome(calls.Outcome{CallID: callID, Body: result})
	}
}

// Nack takes back a job that w has, or had before it connected again.
func (s *Scheduler) Nack(w *Worker, nack wire.NackFrame, now int64) {
	if nack.Kind == wire.Reported {
		s.finishReport(nack.Offset, string(nack.Reason), now)
		return
	}
	if nack.Kind == wire.Detached {
		s.detach(w, nack, now)
		return
	}
	a := s.attempts[nack.Offset]
	if a == nil || a.worker != w || nack.Attempt != 0 && nack.Attempt != a.number {
		s.nackLate(nack, now)
		return
	}
	s.reject(a, nack, now)
}

// nackLate takes a nack from a worker that does not hold the job. It counts only if it names the job's
// last attempt, and no other worker has that.
func (s *Scheduler) nackLate(nack wire.NackFrame, now int64) {
	if nack.Attempt == 0 {
		return
	}
	a := s.attempts[nack.Offset]
	if e := s.kept.find(nack.Offset); a == nil && e != nil && e.status == Waiting && int64(e.attempts) == nack.Attempt {
		a = s.resume(e)
		a.deadline = e.due
	}
	if a == nil || a.worker != nil || a.isDetached() || a.staged != 0 || a.number != nack.Attempt {
		return
	}
	if nack.Kind == wire.NotStarted { // If this repeats an earlier nack, another worker has the job, and must get to claim it.
		a.unclaimed = wire.NotStarted
		return
	}
	s.reject(a, nack, now)
}

// Extend restarts the ack timeout of a job that w has. A job that no worker has goes to w, which has
// connected again and is still working on it. It reports whether w has the job now.
func (s *Scheduler) Extend(w *Worker, offset, now int64) bool {
	a := s.attempts[offset]
	if a != nil && a.staged != 0 {
		if a.number == 1 || a.report { // What w runs is from before a rewind, or the job's death.
			return false
		}
		s.giveBack(a)
		a = nil
	}
	if a == nil {
		if e := s.kept.find(offset); e != nil && e.status == Waiting {
			if s.order == nil { // It may have gone ahead, and have been taken for unstarted.
				e.attempts = max(e.attempts, 1)
			}
			a = s.resume(e)
		}
	}
	if a == nil || a.isDetached() || a.worker != nil && a.worker != w {
		return false
	}
	a.worker, a.deadline, a.inherited = w, now+s.ackTimeout(), false
	if a.ahead {
		a.ahead, s.changed[offset] = false, struct{}{}
	}
	return true
}

// InFlight returns the number of jobs that a worker has, may have, or is about to get.
func (s *Scheduler) InFlight() int { return len(s.attempts) }

// resume puts a kept job in flight, in the attempt that it has had last, and without a worker.
func (s *Scheduler) resume(e *entry) *attempt {
	a := &attempt{Stamp: Stamp{e.offset, e.time}, key: e.key, number: int64(e.attempts), callID: s.callIDs[e.offset], kept: true}
	s.set(e, Running)
	s.attempts[e.offset] = a
	return a
}

// Expire takes back the jobs whose time is up, and drops the fresh ones whose caller or TTL is gone.
func (s *Scheduler) Expire(now int64) {
	for _, a := range s.attempts {
		switch {
		case a.deadline > now:
		case a.ahead:
			s.reject(a, wire.NackFrame{Kind: wire.NotStarted}, now)
		case a.worker == nil && !a.isDetached(): // It has waited long enough.
			s.reject(a, wire.NackFrame{Kind: a.unclaimed, Reason: []byte(a.lostBecause), DelayMicros: 1}, now)
		default:
			s.reject(a, wire.NackFrame{Reason: []byte("it was not acked in time")}, now)
		}
	}
	if s.fresh.expires != 0 && s.fresh.expires <= now {
		s.rescan(s.cursor())
	}
}

// orphan keeps a job in flight without its worker, which has a short while to come back for it.
func (s *Scheduler) orphan(a *attempt, why string, now int64) {
	a.worker, a.unclaimed, a.lostBecause, a.deadline = nil, wire.Failed, why, now+min(reconnectGrace, s.ackTimeout())
}

func (s *Scheduler) isLast(a *attempt, now int64) bool {
	limit := s.config.Group.MaxAttempts
	if a.callID != "" && (a.expires == 0 || now < a.expires) {
		limit = cmp.Or(s.config.Group.CallAttempts, limit)
	}
	return a.number >= int64(limit)
}

// reject ends an attempt that has not succeeded. The job then waits for the next, or is dead.
func (s *Scheduler) reject(a *attempt, nack wire.NackFrame, now int64) {
	e, delay := s.keep(a), min(max(nack.DelayMicros, 0), longestDelay)
	switch {
	case a.report:
		s.postpone(e, now+s.backoff(a))
	case e.status == Rerun:
		s.block(e)
	case s.config.MayKeep && a.Offset > s.cursor(): // After a rewind the group comes here anyway, so a retry would run it twice.
		s.set(e, Rewound)
	case nack.Kind == wire.NotStarted && a.skipped:
		s.set(e, Gone)
	case a.rewound && s.order == nil: // The group has passed it again while it ran.
		e.attempts = 0
		s.wait(e, "", now)
	case nack.Kind == wire.NotStarted:
		e.attempts = max(e.attempts, 1) - 1
		s.wait(e, a.callID, a.dueAfter(delay, now))
	case nack.Kind != wire.Fatal && !s.isLast(a, now):
		s.wait(e, a.callID, a.dueAfter(cmp.Or(delay, s.backoff(a)), now))
	default:
		s.kill(e, a.callID, nack.Reason, now)
	}
}

// dueAfter ends a job's wait no later than just after its TTL, so that an expired job does not hold up its key.
func (a *attempt) dueAfter(delay, now int64) int64 {
	const margin = 10_000 // The TTL's end is worked out anew when the job is read again, and the job must not run early.
	if a.ttlEnd == 0 {
		return now + delay
	}
	return min(now+delay, max(a.ttlEnd+margin, now))
}

// keep ends an attempt, and returns the job's entry in the index.
func (s *Scheduler) keep(a *attempt) *entry {
	delete(s.attempts, a.Offset)
	e := s.kept.insert(a.Offset)
	if !a.kept {
		e.time, e.key, e.attempts, e.status, e.listed = a.Time, a.key, uint32(a.number), Running, a.listed
	}
	return e
}

func (s *Scheduler) wait(e *entry, callID string, due int64) {
	s.set(e, Waiting)
	s.postpone(e, due)
	s.rememberCaller(e.offset, callID)
}

// rememberCaller lets the result of an ack that comes late reach its caller. The next attempt does not
// depend on it, since that reads the caller from the message.
func (s *Scheduler) rememberCaller(offset int64, callID string) {
	if callID != "" && len(s.callIDs) < maxInFlight {
		s.callIDs[offset] = callID
	}
}

func (s *Scheduler) postpone(e *entry, due int64) {
	e.due, e.loaded = due, false
	s.nextDue = min(s.nextDue, due)
}

func (s *Scheduler) kill(e *entry, callID string, why []byte, now int64) {
	s.set(e, Dead)
	s.setPart(e, ErrorPart, why)
	if reportsDead(s.config.Group) {
		e.status = Unreported
		s.postpone(e, now)
	}
	if callID != "" {
		s.config.OnOutcome(calls.Outcome{CallID: callID, Dead: true, Body: why})
	}
}

// finishReport takes a worker's word that it has published a dead job, and has moved it to the queue deadTo, if any.
func (s *Scheduler) finishReport(offset int64, deadTo string, now int64) {
	e := s.kept.find(offset)
	switch {
	case e == nil || e.status != Unreported:
	case deadTo != s.config.Group.DeadTo: // The worker had not heard of a change.
		if a := s.attempts[offset]; a != nil {
			s.reject(a, wire.NackFrame{}, now)
		}
	case deadTo != "" && !s.config.Group.HoldOnDead:
		s.set(e, Gone)
	default:
		s.set(e, Dead)
	}
}

// backoff returns the delay after a failed attempt. It doubles with each, and is spread by a quarter
// either way, so that jobs which have failed together do not return together.
func (s *Scheduler) backoff(a *attempt) int64 {
	first, longest := s.config.Group.Backoff()
	least, most := float64(first.Microseconds()), float64(longest.Microseconds())
	usual := min(math.Ldexp(least, int(min(max(a.number-1, 0), 63))), most)
	least, most = max(least, usual*0.75), min(most, usual*1.25)
	return int64(least + (most-least)*rand.New(rand.NewPCG(uint64(a.Offset), uint64(a.number))).Float64())
}

// NextCheck returns the time from which on [Scheduler.Expire] or a retry may be due, if there is one.
func (s *Scheduler) NextCheck(now int64) (at int64, ok bool) {
	if len(s.attempts) > 0 || s.recordedCursor != s.cursor() || s.Active() && s.fresh.count+s.retries.count > 0 {
		return now, true
	}
	at = cmp.Or(s.fresh.expires, never)
	if s.Active() {
		at = min(at, s.nextDue)
	}
	return at, at != never
}

// Stats returns the figures but for OldestMillis, given the offset of the log's end. It also returns
// the oldest job that is neither done nor dead, among those that it has read. That is zero if there is none.
func (s *Scheduler) Stats(end int64) (bsonproto.GroupStats, Stamp) {
	kept := s.kept.totals()
	stats := bsonproto.GroupStats{
		Name: s.config.Group.Name, Workers: len(s.workers), Dead: kept.count[Dead] + kept.count[Unreported],
		Waiting: max(end-s.Scanned, 0) + int64(s.fresh.count) + kept.count[Waiting] + kept.count[Blocked] + kept.parked,
	}
	if s.order != nil {
		stats.HeldKeys = kept.retrying + s.order.held
	}
	oldest := kept.oldest
	if s.fresh.count > 0 {
		oldest = oldest.orOlder(s.fresh.messages[0].Stamp)
	}
	for _, a := range s.attempts {
		switch {
		case a.report:
			continue
		case a.worker != nil || a.isDetached():
			stats.InFlight++
		default:
			stats.Waiting++
		}
		oldest = oldest.orOlder(a.Stamp)
	}
	if oldest.Offset == never {
		oldest = Stamp{}
	}
	return stats, oldest
}
