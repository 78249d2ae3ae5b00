package jobs

import "github.com/roq-go/roq/internal/memory"

// queue is messages that are ready to be sent. An unloaded one only counts them, and keeps the
// offset and time of the first.
type queue struct {
	messages     []Message
	count, bytes int
	// large is the part of bytes that lies in large messages.
	large int
}

func (q *queue) pop() (m Message) {
	m, q.messages[0] = q.messages[0], m
	q.messages = q.messages[1:]
	q.account(m, -1)
	return m
}

func (q *queue) account(m Message, sign int) {
	q.count += sign
	q.bytes += sign * len(m.Bytes)
	if len(m.Bytes) > memory.Large {
		q.large += sign * len(m.Bytes)
	}
}

// Held returns the bytes of the jobs that are ready to be sent, in small messages and in large ones.
func (s *Scheduler) Held() (small, large int) {
	if s.unloaded {
		return 0, 0
	}
	large = s.fresh.large + s.retries.large
	return s.fresh.bytes + s.retries.bytes - large, large
}

// HasWorkers reports whether any worker is connected.
func (s *Scheduler) HasWorkers() bool { return len(s.workers) > 0 }

// Unload frees the bytes of the jobs that are ready, which the log has too. They are still
// counted and offered, and are read again when a worker joins or asks for them.
func (s *Scheduler) Unload() {
	if s.unloaded {
		return
	}
	for _, m := range s.retries.messages {
		if e := s.jobs[m.Offset]; e != nil && e.loaded {
			e.loaded, s.retryDue = false, true
		}
	}
	s.retries, s.unloaded = queue{}, true
	first := s.fresh.messages
	s.fresh.messages = nil
	if s.fresh.count > 0 {
		s.fresh.messages = []Message{{Offset: first[0].Offset, Time: first[0].Time}}
	}
}

func (s *Scheduler) reload() {
	if s.unloaded {
		s.Scanned = s.cursor()
		s.fresh, s.unloaded, s.retryDue = queue{}, false, false
	}
}
