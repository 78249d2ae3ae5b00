package jobs

import (
	"iter"
	"time"

	"github.com/roq-go/roq/internal/protocol/wire"
)

// This file sends jobs ahead, to a worker that has no slot for them yet. Such a job is not known to have begun until the
// worker extends it, and so it keeps its attempt if the worker is lost. It is then sent only for a slot. So a job that
// kills its workers has one run for free at most.

const (
	// A job goes ahead only if it has at most maxAheadSize bytes, and one take gets about maxAheadBytes of them.
	maxAheadSize, maxAheadBytes = 64 << 10, 256 << 10
	aheadLimit                  = int64(wire.AheadLimit / time.Microsecond)
	// aheadGrace lets a worker that has only lost its connection answer for the jobs that it has run.
	aheadGrace = 250_000
	// returnedWait is how long fresh jobs wait for the returned ones to be read again.
	returnedWait = 100_000
)

// fetchedAhead is what a scheduler knows of the jobs that go ahead, beside their attempts.
type fetchedAhead struct {
	// returned has the Waiting jobs that a worker has given back unstarted, which may go ahead again.
	returned map[int64]struct{}
	// Fresh jobs wait for those until returnedUntil. No job goes ahead before noneAheadUntil.
	returnedUntil, noneAheadUntil int64
}

// nextIsReturned reports whether the first of the retries is a job that was given back.
func (s *Scheduler) nextIsReturned() bool {
	if len(s.returned) == 0 || s.retries.count == 0 {
		return false
	}
	_, is := s.returned[s.retries.messages[0].Offset]
	return is
}

// returnedComeFirst keeps the jobs in the order in which they would have run if none had gone ahead.
func (s *Scheduler) returnedComeFirst(now int64) bool {
	return s.nextIsReturned() || len(s.returned) > 0 && s.retries.count == 0 && now < s.returnedUntil
}

// nextAhead returns the queue whose first job may go ahead, or nil. A retry needs a slot, and no job passes it.
func (s *Scheduler) nextAhead(now int64) *queue {
	if s.order != nil || !s.config.MayKeep || s.unloaded || now < s.noneAheadUntil || len(s.attempts) >= maxInFlight/2 {
		return nil
	}
	q := &s.fresh
	switch fresh, retries := s.sendable(now); {
	case retries > 0 && s.nextIsReturned():
		q = &s.retries
	case retries > 0 || fresh == 0:
		return nil
	}
	m := &q.messages[0]
	endsSoon := m.Expires != 0 && m.Expires <= now+aheadLimit || m.TTLEnd != 0 && m.TTLEnd <= now+aheadLimit
	// A job that has only one attempt must not run twice, so the leader has to know whether it has begun.
	if endsSoon || len(m.Bytes) > maxAheadSize || s.isLast(&attempt{number: 1, callID: m.CallID, expires: m.Expires}, now) {
		return nil
	}
	return q
}

// AssignAhead calls send with up to count jobs that w may keep until it has a slot, and returns their number. It leaves
// the other workers as many jobs as they have free slots.
func (s *Scheduler) AssignAhead(w *Worker, count, now int64, send func(Message)) (sent int64) {
	fresh, retries := s.sendable(now)
	spare := int64(fresh + retries)
	for _, other := range s.workers {
		if other != w {
			spare -= other.expectedToTake(now)
		}
	}
	count = min(count, max(spare, w.Free))
	for bytes := 0; sent < count && bytes < maxAheadBytes; {
		q := s.nextAhead(now)
		if q == nil {
			break
		}
		m := q.pop()
		var a *attempt
		if q == &s.fresh {
			a = s.beginFirst(&m, now)
		} else {
			a = s.beginRetry(&m, now)
		}
		if a != nil {
			a.worker, a.deadline, a.ahead = w, now+s.ackTimeout(), true
			send(m)
			sent, bytes = sent+1, bytes+len(m.Bytes)
		}
	}
	w.Free = max(w.Free-sent, 0)
	return sent
}

// Return takes back the jobs that went ahead to w, and that it will not start.
func (s *Scheduler) Return(w *Worker, offsets iter.Seq[int64], now int64) {
	s.dropRetries()
	for offset := range offsets {
		a := s.attempts[offset]
		if a == nil || a.worker != w || !a.ahead {
			continue
		}
		s.reject(a, wire.NackFrame{Kind: wire.NotStarted}, now)
		if s.kept.find(offset).status == Waiting {
			s.returned[offset] = struct{}{}
			s.lastLoaded, s.returnedUntil = min(s.lastLoaded, offset-1), now+returnedWait
		}
	}
}

// StopAhead keeps jobs from going ahead for a while, and reports whether some worker still has one that may not have begun.
func (s *Scheduler) StopAhead(now int64) (someLeft bool) {
	s.noneAheadUntil = now + offerTimeout
	for _, a := range s.attempts {
		if a.ahead && a.worker != nil {
			return true
		}
	}
	return false
}

// skipAhead drops the jobs up to an offset that went ahead and have not begun, now or as soon as that is known.
func (s *Scheduler) skipAhead(upTo int64) {
	for _, a := range s.attempts {
		a.skipped = a.skipped || a.ahead && a.Offset <= upTo
	}
	for offset := range s.returned {
		if offset <= upTo {
			s.setLazily(offset, Gone)
		}
	}
}

// recordedNumber is the number of an attempt for the log, where 0 says that it went ahead.
func (a *attempt) recordedNumber() int64 {
	if a.ahead {
		return 0
	}
	return a.number
}
