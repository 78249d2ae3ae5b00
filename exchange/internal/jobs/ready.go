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

func (q *queue) push(m Message) {
	q.messages = append(q.messages, m)
	q.tally(m, +1)
}

// note is push for an unloaded queue.
func (q *queue) note(m Message) {
	if q.count == 0 {
		q.messages = []Message{{Offset: m.Offset, Time: m.Time}}
	}
	q.tally(m, +1)
}

func (q *queue) pop() (m Message) {
	m, q.messages[0] = q.messages[0], m
	q.messages = q.messages[1:]
	q.tally(m, -1)
	return m
}

func (q *queue) tally(m Message, sign int) {
	q.count += sign
	q.bytes += sign * len(m.Bytes)
	if len(m.Bytes) > memory.Large {
		q.large += sign * len(m.Bytes)
	}
}

// Held returns the bytes of the jobs that are ready to be sent, in small messages and in large ones.
func (b *Board) Held() (small, large int) {
	if b.unloaded {
		return 0, 0
	}
	large = b.fresh.large + b.again.large
	return b.fresh.bytes + b.again.bytes - large, large
}

// Unattended reports whether the board has no worker.
func (b *Board) Unattended() bool { return len(b.workers) == 0 }

// Unload lets go of the bytes of the jobs that are ready, which the log has too. They are still
// counted and offered, and are read again when a worker joins or asks for them.
func (b *Board) Unload() {
	if b.unloaded {
		return
	}
	for _, m := range b.again.messages {
		if e := b.jobs[m.Offset]; e != nil && e.loaded {
			e.loaded, b.retryDue = false, true
		}
	}
	b.again, b.unloaded = queue{}, true
	first := b.fresh.messages
	b.fresh.messages = nil
	if b.fresh.count > 0 {
		b.fresh.messages = []Message{{Offset: first[0].Offset, Time: first[0].Time}}
	}
}

func (b *Board) reload() {
	if b.unloaded {
		b.Scanned = b.passed()
		b.fresh, b.unloaded, b.retryDue = queue{}, false, false
	}
}
