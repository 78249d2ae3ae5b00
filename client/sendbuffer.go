package client

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/notify"
	"github.com/roq-go/roq/internal/protocol/keyspace"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// bufferMemory counts what all of a publisher's buffers hold.
type bufferMemory struct {
	bytes int
	// pool counts the batches' memory in roqd's own clients. In other clients it is nil.
	pool *memory.Pool
}

// isFull reports whether the buffers hold limit bytes, or far fewer while roqd is short of memory.
func (m *bufferMemory) isFull(limit int) bool {
	return m.bytes >= limit || m.bytes >= pressureBufferSize && m.pool.BudgetUnderPressure()
}

// sendBuffer numbers a lane's messages, and holds them in batches until they are confirmed. It does no I/O, and
// the publisher's lock guards it.
type sendBuffer struct {
	batches []*batch // the oldest first
	// written is how many of the batches were written to the present connection.
	written int
	// inFlight is the size of those batches.
	inFlight int
	// next is the number that the next message gets.
	next int64
	// writing is the batch that is being written outside the lock, whose memory must not be reused.
	writing *batch
	// sendable is notified when there may be another batch to write.
	sendable notify.Signal
	memory   *bufferMemory
	// woken counts the messages whose goroutines a confirm has woken, less the messages that have come since.
	woken int64
	// draining says that the writer waits for the last confirm.
	draining bool
	// batchSize is that of the [queueKind].
	batchSize int
	// keyed says that messages may have to be routed again.
	keyed bool
}

// add appends the publisher's message of this number to the newest batch, or to a new one, and returns that batch.
func (s *sendBuffer) add(m *newMessage, number int64) *batch {
	var b *batch
	if n := len(s.batches); n > 0 {
		b = s.batches[n-1]
	}
	limit := s.batchSize
	if m.delayed {
		limit = delayedBatchSize
	}
	if b == nil || b.frozen || b.size()+len(m.block)+len(m.key)+len(m.id)+len(m.payload) > limit || b.batchKind != m.batchKind {
		b = s.startBatch(m.batchKind, number, time.Now())
	}
	size, capacity := b.size(), cap(b.messages.Bytes)
	b.messages.AppendWith(m.block, m.key, m.id, m.payload)
	if size == 0 || cap(b.messages.Bytes) != capacity {
		b.lease.Set(cap(b.messages.Bytes))
	}
	if s.keyed {
		b.addKey(number, m.point, m.hasID)
	}
	s.count(1, b.size()-size)
	if m.awaited {
		b.awaited, s.woken = b.awaited+1, max(s.woken-1, 0)
	}
	return b
}

// count records that the newest batch has grown.
func (s *sendBuffer) count(messages int64, bytes int) {
	s.next += messages
	s.memory.bytes += bytes
}

func (s *sendBuffer) startBatch(kind batchKind, number int64, created time.Time) *batch {
	b := batchPool.Get().(*batch)
	*b = batch{
		messages: message.Batch{Bytes: b.messages.Bytes[:0]}, goroutines: b.goroutines[:0], numbers: b.numbers[:0],
		batchKind: kind, number: number, oldest: number, created: created, lease: s.memory.pool.Lease(),
	}
	if kind.withReceipt {
		b.outcome = &batchOutcome{done: make(chan struct{}), mayMove: s.keyed}
	}
	s.push(b)
	return b
}

// push appends a batch, and numbers its messages.
func (s *sendBuffer) push(b *batch) {
	b.first = s.next
	s.batches = append(s.batches, b)
	s.count(b.messages.Count, b.size())
	s.sendable.Notify()
}

// takeUnwritten removes the batches that follow the written ones, and returns them frozen. Their numbers are used again.
func (s *sendBuffer) takeUnwritten() []*batch {
	from := len(s.batches)
	for from > 0 && !s.batches[from-1].isWritten() {
		from--
	}
	taken := slices.Clone(s.batches[from:])
	s.batches = slices.Delete(s.batches, from, len(s.batches))
	for _, b := range taken {
		b.frozen = true
		s.count(-b.messages.Count, -b.size())
	}
	return taken
}

// writtenKeys returns a range that covers the keys of the written batches.
func (s *sendBuffer) writtenKeys() (keys bsonproto.KeyRange) {
	for _, b := range s.batches {
		if !b.isWritten() {
			break
		}
		keys = keyspace.Span(keys, b.keys)
	}
	return keys
}

// findOldest must follow the arrival of batches from other lanes, which may be older than those before them.
func (s *sendBuffer) findOldest() {
	oldest := int64(math.MaxInt64)
	for _, b := range slices.Backward(s.batches) {
		oldest = min(oldest, b.number)
		b.oldest = oldest
	}
}

// oldestNumber returns the publisher's number of the oldest message, or the highest integer if there is none.
func (s *sendBuffer) oldestNumber() int64 {
	if len(s.batches) == 0 {
		return math.MaxInt64
	}
	return s.batches[0].oldest
}

// firstUnconfirmed returns the lane's number of its first message, or next if the buffer is empty.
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

// recall makes all batches count as never written, since the Exchange has said that it stores none of them.
func (s *sendBuffer) recall() {
	if s.writing != nil {
		s.writing.shared = true
	}
	s.markUnwritten(everyBatch)
	s.rewind()
}

// noteDuplicates keeps the list for the confirm of its batch.
func (s *sendBuffer) noteDuplicates(d wire.DuplicatesFrame) {
	i, found := slices.BinarySearchFunc(s.batches, d.First, func(b *batch, first int64) int { return cmp.Compare(b.first, first) })
	if found { // Otherwise the frame is repeated, or the batch was given up.
		s.batches[i].duplicates = d.Messages
	}
}

// confirm removes the batches that the Exchange of this ID has confirmed, resolves their receipts, and counts them.
func (s *sendBuffer) confirm(exchange int, confirm wire.ConfirmFrame, now time.Time) (confirmed batchCounts) {
	for s.oldestWrittenTo() != 0 && s.batches[0].first < confirm.Next {
		b := s.removeOldest()
		confirmed.add(batchCounts{
			confirms: 1, confirmWait: now.Sub(b.writtenAt), messages: b.messages.Count, bytes: int64(b.size()), duplicates: int64(len(b.duplicates)),
		})
		if o := b.outcome; o != nil {
			o.epoch, o.first, o.duplicates = b.writtenTo, b.placeBy(exchange, confirm), b.duplicates
			o.finish()
			s.woken += b.awaited
		}
		b.shared = b.shared || b == s.writing
		b.recycle()
	}
	if s.written < len(s.batches) || s.draining {
		s.sendable.Notify()
	}
	return confirmed
}

func (s *sendBuffer) removeOldest() *batch {
	b := s.batches[0]
	s.batches[0], s.batches = nil, s.batches[1:]
	s.memory.bytes -= b.size()
	if s.written > 0 {
		s.written--
		s.inFlight -= b.size()
	}
	return b
}
