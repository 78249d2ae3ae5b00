package client

import (
	"sync"
	"time"

	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/notify"
	"github.com/roq-go/roq/internal/protocol/wire"
)

const (
	// batchSize is the size at which a batch is full. An idle publisher sends at once, so batches grow only
	// while the connection is busy.
	batchSize = 128 << 10
	// delayedBatchSize is smaller, since the Exchange reads a whole batch again when one of its messages is due.
	delayedBatchSize = 16 << 10
	// maxReusedSize bounds the memory of a batch that goes back to batchPool.
	maxReusedSize = 2 * batchSize
)

// newMessage is a message on its way into the buffer.
type newMessage struct {
	// block holds its attributes.
	block, key, id, payload []byte
	batchKind
}

// batchKind is what all messages of a batch have in common.
type batchKind struct{ withReceipt, delayed bool }

// batch is consecutive messages that are written, confirmed and given up together. Once written it
// never changes, so that an Exchange can recognise a resend by its first number alone.
type batch struct {
	messages message.Batch
	batchKind
	// first is the number of the first message.
	first   int64
	created time.Time
	// writtenTo is the epoch of the Exchange that the batch was last written to, or 0.
	writtenTo int64
	writtenAt time.Time
	// inDoubt is set once the batch is written to a second Exchange, although the first may have taken it.
	inDoubt bool
	// frozen is set once the batch takes no more messages.
	frozen bool
	lease  memory.Lease

	// The messages' receipts refer to outcome. Without receipts that is nil, and goroutines lists those
	// whose Flush must report a failure.
	outcome    *batchOutcome
	goroutines []int64
}

var batchPool = sync.Pool{New: func() any { return new(batch) }}

func (b *batch) size() int { return len(b.messages.Bytes) }

// placeBy returns the place of the batch's first message. A confirm has the offset of only the last batch that it covers.
func (b *batch) placeBy(exchange int, confirm wire.ConfirmFrame) Place {
	if b.delayed || confirm.StoredMicros == 0 || b.first+b.messages.Count != confirm.Next {
		return Place{Exchange: exchange}
	}
	return Place{Exchange: exchange, Offset: confirm.Offset - b.messages.Count + 1, Time: time.UnixMicro(confirm.StoredMicros)}
}

func (b *batch) addGoroutine(id int64) {
	if n := len(b.goroutines); n == 0 || b.goroutines[n-1] != id {
		b.goroutines = append(b.goroutines, id)
	}
}

// sendBuffer numbers messages, and holds them in batches until they are confirmed. It does no I/O, and
// the publisher's lock guards it.
type sendBuffer struct {
	batches []*batch // the oldest first
	// written is how many of the batches were written to the present connection.
	written int
	// bytes is the size of all batches, and inFlight that of the written ones.
	bytes, inFlight int
	// next is the number that the next message gets.
	next int64
	// writing is the batch that is being written outside the lock, whose memory must not be reused.
	writing *batch
	// sendable is notified when there may be another batch to write.
	sendable notify.Signal
	// pool counts the batches' memory in roqd's own clients. In other clients it is nil.
	pool *memory.Pool
}

// add appends a message to the newest batch, or to a new one, and returns that batch.
func (s *sendBuffer) add(m *newMessage) *batch {
	var b *batch
	if n := len(s.batches); n > 0 {
		b = s.batches[n-1]
	}
	limit := batchSize
	if m.delayed {
		limit = delayedBatchSize
	}
	if b == nil || b.frozen || b.size()+len(m.block)+len(m.key)+len(m.payload) > limit || b.batchKind != m.batchKind {
		b = s.startBatch(m.batchKind)
	}
	size, capacity := b.size(), cap(b.messages.Bytes)
	b.messages.AppendWith(m.block, m.key, m.id, m.payload)
	if size == 0 || cap(b.messages.Bytes) != capacity {
		b.lease.Set(cap(b.messages.Bytes))
	}
	s.next++
	s.bytes += b.size() - size
	return b
}

func (s *sendBuffer) startBatch(kind batchKind) *batch {
	b := batchPool.Get().(*batch)
	*b = batch{
		messages: message.Batch{Bytes: b.messages.Bytes[:0]}, goroutines: b.goroutines[:0],
		batchKind: kind, first: s.next, created: time.Now(), lease: s.pool.Lease(),
	}
	if kind.withReceipt {
		b.outcome = &batchOutcome{done: make(chan struct{})}
	}
	s.batches = append(s.batches, b)
	s.sendable.Notify()
	return b
}

// isFull reports whether the buffer holds limit bytes, or a whole batch while roqd is short of memory.
func (s *sendBuffer) isFull(limit int) bool {
	return s.bytes >= limit || s.bytes >= batchSize && s.pool.BudgetUnderPressure()
}

// firstUnconfirmed returns the number of the oldest message, or next if the buffer is empty.
func (s *sendBuffer) firstUnconfirmed() int64 { return s.firstOf(0) }

// firstOf returns the number of the first message of batch i, or next if there is no such batch.
func (s *sendBuffer) firstOf(i int) int64 {
	if i == len(s.batches) {
		return s.next
	}
	return s.batches[i].first
}

// oldestWrittenTo returns the epoch of the Exchange that the oldest batch was written to, or 0.
func (s *sendBuffer) oldestWrittenTo() int64 {
	if len(s.batches) == 0 {
		return 0
	}
	return s.batches[0].writtenTo
}

// nextIsResend reports whether the next batch to write was written to an earlier connection.
func (s *sendBuffer) nextIsResend() bool {
	return s.written < len(s.batches) && s.batches[s.written].writtenTo != 0
}

// markUnwritten makes the chosen batches count as if no Exchange had received them.
func (s *sendBuffer) markUnwritten(chosen func(*batch) bool) {
	for _, b := range s.batches {
		if chosen(b) {
			b.writtenTo = 0
		}
	}
}

func (s *sendBuffer) freezeIfOlder(t time.Time) {
	if n := len(s.batches); n > 0 && s.batches[n-1].created.Before(t) {
		s.batches[n-1].frozen = true
	}
}

// nextToWrite marks the next batch as written to the Exchange of this epoch, and returns it. It returns
// nil if there is none, or if window bytes are in flight.
func (s *sendBuffer) nextToWrite(epoch int64, window int, now time.Time) *batch {
	s.writing = nil
	if s.written == len(s.batches) || s.inFlight >= window {
		return nil
	}
	b := s.batches[s.written]
	b.inDoubt = b.inDoubt || b.writtenTo != 0 && b.writtenTo != epoch
	b.writtenTo, b.writtenAt, b.frozen = epoch, now, true
	s.writing = b
	s.written++
	s.inFlight += b.size()
	return b
}

// rewind has the next connection start with the oldest batch.
func (s *sendBuffer) rewind() { s.written, s.inFlight, s.writing = 0, 0, nil }

// confirm removes the batches that the Exchange of this ID has confirmed, resolves their receipts, and counts them.
func (s *sendBuffer) confirm(exchange int, confirm wire.ConfirmFrame, now time.Time) (confirmed batchCounts) {
	for s.oldestWrittenTo() != 0 && s.batches[0].first < confirm.Next {
		b := s.removeOldest()
		confirmed.add(batchCounts{confirms: 1, confirmWait: now.Sub(b.writtenAt), messages: b.messages.Count, bytes: int64(b.size())})
		if b.outcome != nil {
			b.outcome.epoch, b.outcome.first = b.writtenTo, b.placeBy(exchange, confirm)
			close(b.outcome.done)
		}
		if b != s.writing && cap(b.messages.Bytes) <= maxReusedSize {
			batchPool.Put(b)
		}
	}
	s.sendable.Notify()
	return confirmed
}

func (s *sendBuffer) removeOldest() *batch {
	b := s.batches[0]
	s.batches[0], s.batches = nil, s.batches[1:]
	b.lease.Release()
	s.bytes -= b.size()
	if s.written > 0 {
		s.written--
		s.inFlight -= b.size()
	}
	return b
}
