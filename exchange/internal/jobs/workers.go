package jobs

import (
	"cmp"
	"slices"
)

// offerTimeout is how long an offer keeps its jobs from being offered to others too.
const offerTimeout = 100_000

// Worker is one worker's connection. A job goes to it only once it has reserved a slot, so a worker
// that serves several Exchanges never sits on a job that another could run.
type Worker struct {
	// Offer tells the worker about how many jobs are waiting. It asks for them when it has free slots.
	Offer func(jobs int64)
	// Free is how many slots it last said that it has.
	Free int64

	// offered is the number of jobs in its unanswered offer, or 0, and offeredAt the time of its last offer.
	offered, offeredAt int64
}

// Join adds a worker.
func (s *Scheduler) Join(w *Worker) {
	s.workers = append(s.workers, w)
	s.reload()
}

// Leave takes back a worker's jobs.
func (s *Scheduler) Leave(w *Worker, now int64) {
	s.workers = slices.DeleteFunc(s.workers, func(other *Worker) bool { return other == w })
	for _, e := range s.jobs {
		if e.worker == w {
			s.fail(e, "its worker disconnected", backoff(e), now)
		}
	}
}

// sendable returns the number of jobs that could be sent now.
func (s *Scheduler) sendable() int64 {
	retries := s.retries.count
	if s.retryDue {
		retries = 1
	}
	return int64(retries + min(s.fresh.count, max(maxPending-len(s.jobs)+s.copies, 0)))
}

// MakeOffers offers the ready jobs to as many workers as they need, those with the most free slots first.
// If the free slots are too few, the busy workers get an offer too, for when they have room.
func (s *Scheduler) MakeOffers(now int64) {
	uncovered := s.sendable()
	var candidates []*Worker
	for _, w := range s.workers {
		if w.offered == 0 {
			candidates = append(candidates, w)
		} else if now-w.offeredAt < offerTimeout {
			uncovered -= min(w.offered, w.Free)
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
		w.offered, w.offeredAt = uncovered, now
		w.Offer(uncovered)
		uncovered -= w.Free
	}
}

// Assign calls send with up to slots jobs for w, the retries first. An unloaded scheduler
// has none in memory, and offers them again once they are read.
func (s *Scheduler) Assign(w *Worker, slots, now int64, send func(m Message, attempt int64)) {
	w.offered = 0
	s.reload()
	for ; slots > 0 && s.sendable() > 0; slots-- {
		var m Message
		var e *entry
		if s.retries.count > 0 {
			m = s.retries.pop()
			e = s.jobs[m.Offset]
			if e == nil || !e.loaded { // acked or claimed meanwhile
				slots++
				continue
			}
		} else {
			m = s.fresh.pop()
			e = &entry{Job: Job{Offset: m.Offset, Time: m.Time, CallID: m.CallID}}
			s.jobs[m.Offset], s.lastSent = e, m.Offset
		}
		e.Attempts++
		e.NotBefore, e.loaded, e.worker, e.deadline = 0, false, w, now+s.ackTimeout
		s.markDirty(e)
		send(m, e.Attempts)
	}
	w.Free += max(slots, 0)
}
