package jobs

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/roq-go/roq/internal/protocol/wire"
)

// offerTimeout is how long an offer keeps its jobs from being offered to others too.
const offerTimeout = 100_000

// Worker is one worker's connection. A job goes to it only once it has reserved a slot, or has promised to start or
// return the job at once (ahead.go). So a worker that serves several Exchanges never sits on a job that another could run.
type Worker struct {
	// ID is the same on all connections of one worker, or 0 if it has none.
	ID int64
	// Offer tells the worker about how many jobs are waiting. It asks for them when it has free slots.
	Offer func(wire.OfferFrame)
	// Free is how many slots it last said that it has.
	Free int64
	// Answers counts its frames of acks and nacks. Recorded is called with the number of those whose effect is replicated.
	Answers  int64
	Recorded func(answers int64)
	// HungUp may be set before it leaves, if it has closed the connection itself. It then knows of that, or has died.
	HungUp bool

	// recording is what Answers was when the last round began, and recorded what Recorded was last given.
	recording, recorded int64
	// offered is the number of jobs in its unanswered offer, or 0, and offeredAt the time of its last offer.
	offered, offeredAt int64
	// listedBy is the round that adds it to an ordered group's roster.
	listedBy int64
	// serve is set while a take waits, since waitsFrom.
	serve     func(withJobs bool, now int64) (sent int64)
	waitsFrom int64
}

// Wait keeps a take that has come without an offer. Serve is called once, to answer it.
func (w *Worker) Wait(now int64, serve func(withJobs bool, now int64) (sent int64)) {
	w.OfferAnswered()
	w.serve, w.waitsFrom = serve, now
}

// EndWait answers a take that waits, if there is one, without jobs.
func (w *Worker) EndWait() { w.answerWait(false, 0) }

func (w *Worker) answerWait(withJobs bool, now int64) (sent int64) {
	serve := w.serve
	if serve == nil {
		return 0
	}
	w.serve = nil
	return serve(withJobs, now)
}

// expectedToTake returns for how many jobs the worker has slots, unless it has let an offer lapse.
func (w *Worker) expectedToTake(now int64) int64 {
	switch {
	case w.offered == 0:
		return w.Free
	case now-w.offeredAt < offerTimeout:
		return min(w.offered, w.Free)
	}
	return 0
}

// Join adds a worker.
func (s *Scheduler) Join(w *Worker) {
	s.workers = append(s.workers, w)
	if s.order != nil {
		s.order.enlist(w)
	}
	s.reload()
}

// Leave takes back a worker's jobs. One in its last attempt does not die at once, since the worker may
// only have lost its connection. For the same reason, no job of an ordered group goes on at once.
func (s *Scheduler) Leave(w *Worker, now int64) {
	const why = "its worker disconnected"
	s.workers = slices.DeleteFunc(s.workers, func(other *Worker) bool { return other == w })
	var awaitedUntil int64
	for _, a := range s.attempts {
		switch {
		case a.fetcher == fetcherOf(w.ID) && w.recorded != w.Answers: // The log may lack that it is detached.
			awaitedUntil = max(awaitedUntil, a.deadline)
		case a.worker != w:
		case a.ahead:
			a.worker, a.deadline = nil, min(a.deadline, now+aheadGrace)
		case s.order != nil && !a.report && !w.HungUp: // The worker may go on until the deadline.
			a.worker, a.unclaimed, a.lostBecause = nil, wire.Failed, why
			awaitedUntil = max(awaitedUntil, a.deadline)
		case (s.order != nil || s.isLast(a, now)) && !a.report:
			s.orphan(a, why, now)
			awaitedUntil = max(awaitedUntil, a.deadline)
		default:
			s.reject(a, wire.NackFrame{Reason: []byte(why)}, now)
		}
	}
	if s.order != nil {
		s.order.delist(w, awaitedUntil)
	}
}

// sendable returns the numbers of fresh jobs and of retries that could be sent now.
func (s *Scheduler) sendable(now int64) (fresh, retries int) {
	room := maxInFlight - len(s.attempts)
	if s.config.Group.Paused || room <= 0 || s.unrecordedBytes+s.recordingBytes >= maxUnrecordedBytes {
		return 0, 0
	}
	if s.kept.len-s.rewound < s.config.MaxKept && (s.config.MayKeep || s.kept.len < maxListed) && !s.returnedComeFirst(now) {
		fresh = min(s.fresh.count, room)
	}
	if s.unloaded && s.nextDue <= now {
		return fresh, 1
	}
	return fresh, s.retries.count
}

// MakeOffers offers the ready jobs to the workers.
func (s *Scheduler) MakeOffers(now int64) {
	if s.order != nil {
		s.stage(now)
		MakeOffers(s.listedWorkers(), wire.OfferFrame{Jobs: s.offerable(now)}, now)
		return
	}
	fresh, retries := s.sendable(now)
	MakeOffers(s.workers, wire.OfferFrame{Jobs: int64(fresh + retries), Ahead: s.nextAhead(now) != nil}, now)
}

// OfferAnswered notes that the worker has asked for jobs, so that it can be offered more.
func (w *Worker) OfferAnswered() { w.offered = 0 }

// MakeOffers offers so many jobs to as many workers as they need, those with the most free slots first.
// If the free slots are too few, the busy workers get an offer too, for when they have room. A take that waits is served first.
func MakeOffers(workers []*Worker, all wire.OfferFrame, now int64) {
	uncovered := all.Jobs
	if uncovered == 0 {
		return
	}
	var candidates []*Worker
	for _, w := range workers {
		if w.offered == 0 {
			candidates = append(candidates, w)
		} else {
			uncovered -= w.expectedToTake(now)
		}
	}
	if uncovered <= 0 {
		return
	}
	// Among equals, the one whose last offer is oldest, so that they take turns.
	slices.SortFunc(candidates, func(a, b *Worker) int {
		return cmp.Or(cmp.Compare(b.Free, a.Free), cmp.Compare(a.offeredAt, b.offeredAt))
	})
	for _, w := range candidates {
		if uncovered <= 0 {
			return
		}
		w.offeredAt = now
		uncovered -= w.answerWait(now-w.waitsFrom < int64(wire.MaxTakeWait/time.Microsecond), now)
		if uncovered > 0 {
			w.offered = uncovered
			w.Offer(wire.OfferFrame{Jobs: uncovered, Ahead: all.Ahead})
			uncovered -= w.Free
		}
	}
}

// Assign calls send with up to slots jobs for w. An unloaded scheduler has none in memory, and offers
// them again once they are read.
func (s *Scheduler) Assign(w *Worker, slots, now int64, send func(m Message, attempt int64)) {
	w.OfferAnswered()
	s.reload()
	if s.order != nil {
		s.assignStaged(w, slots, now, send)
		return
	}
	for slots > 0 {
		fresh, retries := s.sendable(now)
		if fresh+retries == 0 {
			break
		}
		var m Message
		var a *attempt
		s.retryIsNext = !s.retryIsNext
		if retries > 0 && (fresh == 0 || s.retryIsNext) {
			m = s.retries.pop()
			a = s.beginRetry(&m, now)
		} else {
			m = s.fresh.pop()
			a = s.beginFirst(&m, now)
		}
		if a != nil {
			a.worker, a.deadline = w, now+s.ackTimeout()
			send(m, a.number)
			slots--
		}
	}
	w.Free += max(slots, 0)
}

// beginFirst puts a fresh job in flight. It returns nil if that is withdrawn, or still runs from before a rewind.
func (s *Scheduler) beginFirst(m *Message, now int64) *attempt {
	s.lastSent = m.Offset
	if s.withdraw(m, now) {
		return nil
	}
	a := &attempt{Stamp: m.Stamp, key: m.Key, number: 1, callID: m.CallID, expires: m.Expires, ttlEnd: m.TTLEnd}
	if m.Offset <= s.furthestSent { // The group has been here before a rewind or a crash.
		if earlier := s.attempts[m.Offset]; earlier != nil && !earlier.report {
			return nil
		}
		_, a.listed = s.changed[m.Offset] // The end of the job's last run may not be recorded yet.
		if e := s.kept.find(m.Offset); e != nil {
			e.time, e.attempts, a.kept = m.Time, 1, true
			s.set(e, Running)
		}
	}
	s.furthestSent = max(s.furthestSent, m.Offset)
	s.attempts[m.Offset], s.changed[m.Offset] = a, struct{}{}
	return a
}

// beginRetry puts a kept job in flight. It returns nil if the job has been acked or claimed since it was loaded,
// is past its TTL, or is a call that was given back unstarted, and has expired.
func (s *Scheduler) beginRetry(m *Message, now int64) *attempt {
	e := s.kept.find(m.Offset)
	if e == nil || !e.loaded || m.Dead != e.status.IsDead() || s.attempts[m.Offset] != nil {
		return nil
	}
	if s.dropIfPastTTL(m, now) {
		return nil
	}
	if e.attempts == 0 && s.callIDs[m.Offset] != "" && m.hasExpired(now) { // A dead job that is retried has no caller here.
		s.set(e, Gone)
		return nil
	}
	if m.Dead {
		s.attempts[m.Offset] = &attempt{Stamp: m.Stamp, number: int64(e.attempts), kept: true, report: true}
		return s.attempts[m.Offset]
	}
	if _, is := s.returned[m.Offset]; is {
		s.returnedUntil = now + returnedWait
	}
	e.attempts = min(e.attempts, math.MaxUint32-1) + 1
	a := s.resume(e)
	a.callID, a.expires, a.ttlEnd = m.CallID, m.Expires, m.TTLEnd
	return a
}
