package jobs

import (
	"cmp"
	"maps"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/calls"
	"github.com/roq-go/roq/internal/protocol/wire"
)

const (
	// maxPending caps the jobs that were sent, and are neither done nor copied.
	maxPending = 1 << 16
	// maxCopies caps the dead jobs whose messages are copied. Further ones keep their messages in the log.
	maxCopies = 1 << 16
	// readyBytes is about how much is read ahead of the workers.
	readyBytes = 512 << 10

	firstBackoff, longestBackoff = 250_000, 60_000_000
	// reconnectGrace lets a worker that has lost its leader find the next, and claim or ack its jobs.
	reconnectGrace = 2_000_000
)

// Message is a job's message, as it was read from the log.
type Message struct {
	Offset, Time int64
	// Bytes are its frames.
	Bytes  []byte
	CallID string
}

// Scheduler decides which worker gets which of a group's jobs, and when. A job is first waiting and
// then in flight; from there it is done, waits for a retry, or is dead.
type Scheduler struct {
	maxAttempts, ackTimeout int64
	onOutcome               func(calls.Outcome)
	workers                 []*Worker

	// jobs holds, by offset, the jobs that were sent and are not done.
	jobs map[int64]*entry
	// copies counts the jobs that have a Copy, and CopiedBytes is the size of those copies.
	copies      int
	CopiedBytes int64
	// lastSent is the offset of the newest job that was sent.
	lastSent int64

	// Scanned is the offset up to which the log has been read. Assign and Join may lower it, so that
	// unloaded jobs are read again.
	Scanned int64
	// fresh holds the jobs that are ready for their first attempt, and retries those ready for another.
	fresh, retries queue
	// unloaded is set by Unload. Meanwhile, retryDue says that retries would not be empty otherwise.
	unloaded, retryDue bool

	// dirty holds the offsets of the jobs that have changed since the last Delta, and recordedCursor is
	// that Delta's cursor.
	dirty          map[int64]struct{}
	recordedCursor int64
}

// entry is a Job with what only the leader knows about it.
type entry struct {
	Job
	// worker has the job until deadline. It is nil unless the job is in flight.
	worker   *Worker
	deadline int64
	// loaded says that the job is in the queue of retries, and recorded that a Delta has included it.
	loaded, recorded bool
}

// NewScheduler takes over from the last leader, whose jobs in flight are tried again. It calls
// onOutcome when a job that has a caller is done or dead.
func NewScheduler(group bsonproto.Group, state *State, now int64, onOutcome func(calls.Outcome)) *Scheduler {
	s := &Scheduler{
		maxAttempts: int64(group.MaxAttempts), ackTimeout: group.AckTimeoutMillis * 1000, onOutcome: onOutcome,
		jobs: map[int64]*entry{}, dirty: map[int64]struct{}{},
		lastSent: state.Cursor, Scanned: state.Cursor, recordedCursor: state.Cursor,
	}
	for offset, j := range state.Jobs {
		e := &entry{Job: j, recorded: true}
		s.jobs[offset] = e
		s.countCopy(e, +1)
		if !j.Dead && j.NotBefore == 0 {
			s.fail(e, "its Exchange changed leader", max(backoff(e), reconnectGrace), now)
		}
	}
	return s
}

func (s *Scheduler) markDirty(e *entry) { s.dirty[e.Offset] = struct{}{} }

func (s *Scheduler) countCopy(e *entry, sign int) {
	if e.Copy != nil {
		s.copies += sign
		s.CopiedBytes += int64(sign * len(e.Copy))
	}
}

// WantsMore reports whether to read on in the log.
func (s *Scheduler) WantsMore() bool { return s.fresh.bytes < readyBytes }

// Add queues the log's next message that matches the group.
func (s *Scheduler) Add(m Message) {
	if !s.unloaded {
		s.fresh.messages = append(s.fresh.messages, m)
	} else if s.fresh.count == 0 {
		s.fresh.messages = []Message{{Offset: m.Offset, Time: m.Time}}
	}
	s.fresh.account(m, +1)
}

// Due returns, oldest first, up to limit jobs whose message must be read and given to Load: to be tried
// again, or, if they are dead and mayCopy is set, to be copied.
func (s *Scheduler) Due(now int64, limit int, mayCopy bool) []Job {
	var due []Job
	for _, e := range s.jobs {
		retry := !e.Dead && e.worker == nil && !e.loaded && e.NotBefore <= now &&
			(s.retries.bytes < readyBytes || e.Attempts >= s.maxAttempts)
		if retry && s.unloaded && e.Attempts < s.maxAttempts {
			retry, s.retryDue = false, true
		}
		if retry || e.Dead && e.Copy == nil && mayCopy && s.copies < maxCopies {
			due = append(due, e.Job)
		}
	}
	slices.SortFunc(due, func(a, b Job) int { return cmp.Compare(a.Offset, b.Offset) })
	return due[:min(len(due), limit)]
}

// Load queues a job that is due for a retry or, after its last attempt, makes it dead. It keeps
// m.Bytes. It reports false if there is no use in loading more for now.
func (s *Scheduler) Load(m Message, mayCopy bool) bool {
	e := s.jobs[m.Offset]
	switch {
	case e == nil || e.worker != nil || e.loaded:
	case e.Attempts < s.maxAttempts:
		if s.retries.bytes >= readyBytes || s.unloaded {
			return false
		}
		e.loaded, m.Time = true, e.Time
		s.retries.messages = append(s.retries.messages, m)
		s.retries.account(m, +1)
	default:
		if !e.Dead && m.CallID != "" {
			s.onOutcome(calls.Outcome{CallID: m.CallID, Dead: true, Body: []byte(e.Error)})
		}
		if e.Copy == nil && mayCopy && s.copies < maxCopies {
			e.Copy = m.Bytes
			s.countCopy(e, +1)
		}
		e.Dead = true
		s.markDirty(e)
	}
	return true
}

// Ack ends a job, whoever says so: a worker that comes late has done the work all the same.
func (s *Scheduler) Ack(offset int64, result []byte) {
	if e := s.jobs[offset]; e != nil {
		s.remove(e)
		if e.CallID != "" {
			s.onOutcome(calls.Outcome{CallID: e.CallID, Body: result})
		}
	}
}

func (s *Scheduler) remove(e *entry) {
	delete(s.jobs, e.Offset)
	s.countCopy(e, -1)
	if e.recorded {
		s.markDirty(e)
	} else {
		delete(s.dirty, e.Offset)
	}
}

// Nack takes back a job that w has. A delay of 0 means the usual back-off.
func (s *Scheduler) Nack(w *Worker, offset int64, why string, delay, now int64) {
	if e := s.jobs[offset]; e != nil && e.worker == w {
		s.reject(e, why, delay, now)
	}
}

// Extend restarts the ack timeout of a job that w has. A job that no worker has goes to w, which has
// reconnected and is still working on it.
func (s *Scheduler) Extend(w *Worker, offset, now int64) {
	e := s.jobs[offset]
	if e == nil || e.Dead || e.worker != nil && e.worker != w {
		return
	}
	if e.worker == nil {
		e.worker, e.NotBefore, e.loaded = w, 0, false
		s.markDirty(e)
	}
	e.deadline = now + s.ackTimeout
}

// Expire takes back the jobs whose time is up.
func (s *Scheduler) Expire(now int64) {
	for _, e := range s.jobs {
		if e.worker != nil && e.deadline <= now {
			s.reject(e, "it was not acked in time", 0, now)
		}
	}
}

func backoff(e *entry) int64 {
	return min(int64(firstBackoff)<<min(max(e.Attempts-1, 0), 16), longestBackoff)
}

// reject fails an attempt that is known to be over. After the last attempt, the job is due to die at once.
func (s *Scheduler) reject(e *entry, why string, delay, now int64) {
	if e.Attempts >= s.maxAttempts {
		delay = 0
	} else if delay <= 0 {
		delay = backoff(e)
	}
	s.fail(e, why, delay, now)
}

// fail takes a job from its worker, and makes it due after delay.
func (s *Scheduler) fail(e *entry, why string, delay, now int64) {
	const longestDelay = 365 * 24 * 3600 * 1_000_000
	e.worker, e.NotBefore, e.Error = nil, now+min(delay, longestDelay), why[:min(len(why), wire.MaxError)]
	s.markDirty(e)
}

// Dead returns the dead jobs, oldest first.
func (s *Scheduler) Dead() []Job {
	var dead []Job
	for _, offset := range slices.Sorted(maps.Keys(s.jobs)) {
		if e := s.jobs[offset]; e.Dead {
			dead = append(dead, e.Job)
		}
	}
	return dead
}

// RetryDead gives each dead job its attempts anew, and returns their number.
func (s *Scheduler) RetryDead(now int64) (n int64) {
	for _, e := range s.jobs {
		if e.Dead {
			e.Dead, e.Attempts, e.NotBefore = false, 0, now
			s.markDirty(e)
			n++
		}
	}
	return n
}

// PurgeDead drops the dead jobs, and returns their number.
func (s *Scheduler) PurgeDead() (n int64) {
	for _, e := range s.jobs {
		if e.Dead {
			s.remove(e)
			n++
		}
	}
	return n
}

// Delta returns what has changed since the last call, and false if nothing has. If lazy is set, a
// cursor that has only passed messages which do not match is no change.
func (s *Scheduler) Delta(lazy bool) (Delta, bool) {
	d := Delta{Cursor: s.cursor()}
	if len(s.dirty) == 0 && (d.Cursor == s.recordedCursor || lazy && s.lastSent <= s.recordedCursor) {
		return d, false
	}
	for offset := range s.dirty {
		if e := s.jobs[offset]; e != nil {
			e.recorded = true
			d.Put = append(d.Put, e.Job)
		} else {
			d.Done = append(d.Done, offset)
		}
	}
	clear(s.dirty)
	s.recordedCursor = d.Cursor
	return d, true
}

// cursor returns the offset up to which every message has been sent, or does not match the group.
func (s *Scheduler) cursor() int64 {
	if s.fresh.count > 0 {
		return s.fresh.messages[0].Offset - 1
	}
	return s.Scanned
}

// Idle reports whether the passing of time alone can change nothing, so that no tick is needed.
func (s *Scheduler) Idle() bool {
	if s.recordedCursor != s.cursor() || len(s.workers) > 0 && s.fresh.count > 0 || len(s.jobs) > s.copies {
		return false
	}
	for _, e := range s.jobs {
		if !e.Dead {
			return false
		}
	}
	return true
}

// Stats returns the figures, given the offset of the log's end.
func (s *Scheduler) Stats(end, now int64) bsonproto.GroupStats {
	stats := bsonproto.GroupStats{Waiting: max(end-s.Scanned, 0) + int64(s.fresh.count), Workers: len(s.workers)}
	oldest := now
	if s.fresh.count > 0 {
		oldest = min(oldest, s.fresh.messages[0].Time)
	}
	for _, e := range s.jobs {
		switch {
		case e.Dead:
			stats.Dead++
			continue
		case e.worker != nil:
			stats.InFlight++
		default:
			stats.Waiting++
		}
		oldest = min(oldest, e.Time)
	}
	stats.OldestMillis = (now - oldest) / 1000
	return stats
}
