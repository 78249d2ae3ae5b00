package jobs

import (
	"cmp"

	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/protocol/keyspace"
)

const (
	// freshBytes is about how much of the fresh jobs is read ahead of the workers.
	freshBytes = 512 << 10
	// RetryBytes is about how much of the retries is read at a time, once less than that is left.
	RetryBytes = 256 << 10
)

// Message is a job's message, as it was read from the log.
type Message struct {
	Stamp
	// Bytes are its frames.
	Bytes []byte
	// Key is set in an ordered group.
	Key keyspace.Hash
	// CallID is set if it is a call. Expires is then when the caller stops waiting, or 0 if that is not known.
	CallID  string
	Expires int64
	// TTLEnd is when the message's TTL has passed, or 0 if it has none.
	TTLEnd int64
	// Dead says that the job is dead, of Error.
	Dead  bool
	Error string
}

// ready holds the jobs that can be sent at once.
type ready struct {
	// fresh holds the jobs that have had no attempt, and retries the kept jobs that are due.
	fresh, retries queue
	// unloaded is set by Unload.
	unloaded bool
	// retryIsNext makes the two queues take turns, so that neither can hold up the other.
	retryIsNext bool
	// No kept job is due before nextDue. The search for those that are goes on after the offset lastLoaded.
	nextDue, lastLoaded int64
}

// queue is messages that are ready to be sent. An unloaded one only counts them, and keeps the stamp of the first.
type queue struct {
	// messages is the end of storage, whose start is free.
	messages, storage []Message
	count, bytes      int
	// large is the part of bytes that lies in large messages.
	large int
	// No call and no TTL among the messages expires before this time. It is 0 if none ever does.
	expires int64
}

// push reuses the room of popped messages, since a steady stream would otherwise allocate all the time.
func (q *queue) push(m Message) {
	if n := len(q.messages); n == cap(q.messages) {
		if 2*n >= len(q.storage) {
			q.storage = make([]Message, 2*n+16)
		}
		moved := q.storage[:copy(q.storage, q.messages)]
		clear(q.messages)
		q.messages = moved
	}
	q.messages = append(q.messages, m)
}

func (q *queue) pop() (m Message) {
	m, q.messages[0] = q.messages[0], m
	q.messages = q.messages[1:]
	q.account(&m, -1)
	if q.count == 0 {
		q.expires = 0
	}
	return m
}

func (q *queue) account(m *Message, sign int) {
	q.count += sign
	q.bytes += sign * (len(m.Bytes) + len(m.Error))
	if len(m.Bytes) > memory.Large {
		q.large += sign * len(m.Bytes)
	}
}

// WantsMore reports whether to read on in the log.
func (s *Scheduler) WantsMore() bool { return s.fresh.bytes < freshBytes }

// Add queues the log's next message that is a job for the group, unless it is withdrawn.
func (s *Scheduler) Add(m Message, now int64) {
	if s.withdraw(&m, now) {
		return
	}
	if !s.unloaded {
		s.fresh.push(m)
	} else if s.fresh.count == 0 {
		s.fresh.messages = []Message{{Stamp: m.Stamp}}
	}
	s.fresh.account(&m, +1)
	if end := cmp.Or(m.Expires, m.TTLEnd); end > now {
		s.fresh.expires = min(cmp.Or(s.fresh.expires, never), end)
	}
}

// dropIfPastTTL reports whether a job's TTL has passed, and if so ends the job, unless it is running or dead.
func (s *Scheduler) dropIfPastTTL(m *Message, now int64) bool {
	if m.TTLEnd == 0 || now < m.TTLEnd || m.Dead {
		return false
	}
	if e := s.kept.find(m.Offset); e != nil && (e.status == Waiting || e.status == Rewound) {
		s.set(e, Gone)
	}
	s.config.OnExpired(m.Offset)
	return true
}

// withdraw reports whether a fresh job must be skipped: for its TTL, or as a call that has expired. A call that had
// failed before a rewind runs all the same.
func (s *Scheduler) withdraw(m *Message, now int64) bool {
	if s.dropIfPastTTL(m, now) {
		return true
	}
	if !m.hasExpired(now) {
		return false
	}
	e := s.kept.find(m.Offset)
	return e == nil || e.status != Rewound
}

func (m *Message) hasExpired(now int64) bool { return m.Expires != 0 && m.Expires <= now }

// cursor returns the offset up to which every message has been sent, or is no job for the group.
func (s *Scheduler) cursor() int64 {
	if s.fresh.count > 0 {
		return s.fresh.messages[0].Offset - 1
	}
	return s.Scanned
}

// rescan drops the fresh jobs, and has the log read from an offset on.
func (s *Scheduler) rescan(offset int64) { s.Scanned, s.fresh = offset, queue{} }

// WantsRetries reports whether [Scheduler.Due] is worth a call.
func (s *Scheduler) WantsRetries(now int64) bool {
	return s.nextDue <= now && !s.unloaded && s.retries.bytes < RetryBytes
}

// Due returns up to limit kept jobs whose messages must be read and given to Load. Each call goes on where the last
// has ended, so that the jobs are read in the log's order, and none is starved.
func (s *Scheduler) Due(now int64, limit int) (due []Kept) {
	s.nextDue = s.kept.totals().due
	for _, from := range []int64{s.lastLoaded, 0} {
		for e := range s.kept.after(from, func(t *totals) bool { return t.due <= now }) {
			if len(due) == limit {
				break
			}
			if e.awaitsDue() && e.due <= now {
				due = append(due, s.describe(&e, now))
			}
		}
		if len(due) > 0 {
			break
		}
	}
	return due
}

// Load queues the messages of jobs that Due has returned, up to the offset last, and keeps their Bytes.
func (s *Scheduler) Load(messages []Message, last, now int64) {
	if s.unloaded {
		return
	}
	s.lastLoaded = last
	for _, m := range messages {
		if e := s.kept.find(m.Offset); e != nil && e.awaitsDue() && e.due <= now && m.Dead == e.status.IsDead() {
			e.loaded = true
			s.retries.push(m)
			s.retries.account(&m, +1)
		}
	}
}

// dropRetries empties the queue of retries. Those of its jobs that still wait are due again.
func (s *Scheduler) dropRetries() {
	for _, m := range s.retries.messages {
		if e := s.kept.find(m.Offset); e != nil && e.loaded && s.attempts[m.Offset] == nil {
			s.postpone(e, e.due)
		}
	}
	s.retries = queue{}
}

// Held returns the bytes of the jobs that are ready to be sent, in small messages and in large ones.
func (s *Scheduler) Held() (small, large int) {
	if s.unloaded {
		return 0, 0
	}
	large = s.fresh.large + s.retries.large
	bytes := s.fresh.bytes + s.retries.bytes
	if o := s.order; o != nil {
		bytes, large = bytes+o.staged.bytes+o.cachedBytes, large+o.staged.large
	}
	return bytes - large, large
}

// Active reports whether the group has workers, and is not paused.
func (s *Scheduler) Active() bool { return len(s.workers) > 0 && !s.config.Group.Paused }

// Unload frees the bytes of the jobs that are ready, which the log has too. They are still
// counted and offered, and are read again when a worker joins or asks for them.
func (s *Scheduler) Unload() {
	if s.unloaded {
		return
	}
	s.dropRetries()
	if s.order != nil {
		s.unstage()
		s.dropCaches()
	}
	s.unloaded = true
	first := s.fresh.messages
	s.fresh.messages, s.fresh.storage = nil, nil
	if s.fresh.count > 0 {
		s.fresh.messages = []Message{{Stamp: first[0].Stamp}}
	}
}

func (s *Scheduler) reload() {
	if s.unloaded {
		s.rescan(s.cursor())
		s.unloaded = false
	}
}
