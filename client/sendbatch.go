package client

import (
	"sync"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/wire"
)

const (
	// pressureBufferSize is what a publisher's buffers may hold while roqd is short of memory.
	pressureBufferSize = 128 << 10
	// delayedBatchSize is below a queue's usual size of a batch, since the Exchange reads a whole batch again when one of its messages is due.
	delayedBatchSize = 16 << 10
	// maxReusedSize bounds the memory of a batch that goes back to batchPool.
	maxReusedSize = wire.MaxBatch + wire.MaxBatch/2
)

// newMessage is a message on its way into the buffer.
type newMessage struct {
	// block holds its attributes.
	block, key, id, payload []byte
	batchKind
	// awaited says that its goroutine waits for the confirm.
	awaited bool
	// point is that of its key, and hasID says that its attributes have an ID. Both are only for a keyed queue.
	point int64
	hasID bool
}

// batchKind is what all messages of a batch have in common.
type batchKind struct{ withReceipt, delayed bool }

// batch is messages that are written, confirmed and given up together. While an Exchange may have it, it
// never changes, so that the Exchange can recognise a resend by its first number alone.
type batch struct {
	messages message.Batch
	batchKind
	// first is the number of the first message in its lane, which the Exchange sees, and number the one that
	// it has among all the publisher's messages. They differ only on a keyed queue.
	first, number int64
	// oldest is the lowest number in this batch and those behind it.
	oldest  int64
	created time.Time
	// writtenTo is the epoch of the Exchange that the batch was last written to, or 0.
	writtenTo int64
	writtenAt time.Time
	// inDoubt is set once the batch is written to a second Exchange, although the first may have taken it.
	inDoubt bool
	// frozen is set once the batch takes no more messages, and shared if a write may still be reading them.
	frozen, shared bool
	lease          memory.Lease

	// The messages' receipts refer to outcome. Without receipts that is nil, and goroutines lists those
	// whose Flush must report a failure.
	outcome    *batchOutcome
	goroutines []goroutineRun
	// awaited counts the messages whose goroutines wait for the confirm.
	awaited int64

	// The other fields are for a keyed queue. numbers has each message's number, and keys covers their points.
	numbers []int64
	keys    bsonproto.KeyRange
	hasIDs  bool
	// duplicates lists the messages that the Exchange has not stored.
	duplicates []wire.Duplicate
	// lastProgress is the latest of the lanes that the batch has been in before.
	lastProgress time.Time
}

// goroutineRun says which goroutine has published a batch's messages from an index on.
type goroutineRun struct{ id, from int64 }

var batchPool = sync.Pool{New: func() any { return new(batch) }}

// recycle ends the use of a batch that is in no buffer.
func (b *batch) recycle() {
	b.lease.Release()
	if !b.shared && cap(b.messages.Bytes) <= maxReusedSize {
		batchPool.Put(b)
	}
}

func (b *batch) size() int { return len(b.messages.Bytes) }

func (b *batch) isWritten() bool { return b.writtenTo != 0 }

// addGoroutine records who has published the last message.
func (b *batch) addGoroutine(id int64) {
	if n := len(b.goroutines); n == 0 || b.goroutines[n-1].id != id {
		b.goroutines = append(b.goroutines, goroutineRun{id, b.messages.Count - 1})
	}
}

// addKey records what is needed to route the last message again.
func (b *batch) addKey(number, point int64, hasID bool) {
	if len(b.numbers) == 0 {
		b.keys.From = point
	}
	b.keys = bsonproto.KeyRange{From: min(b.keys.From, point), To: max(b.keys.To, point+1)}
	b.numbers, b.hasIDs = append(b.numbers, number), b.hasIDs || hasID
}

// placeBy returns the place of the batch's first message that is no duplicate. A confirm has the offset of only the
// last batch that it covers.
func (b *batch) placeBy(exchange int, confirm wire.ConfirmFrame) Place {
	if b.delayed || confirm.StoredMicros == 0 || b.first+b.messages.Count != confirm.Next {
		return Place{Exchange: exchange}
	}
	stored := b.messages.Count - int64(len(b.duplicates))
	return Place{Exchange: exchange, Offset: confirm.Offset - stored + 1, Time: time.UnixMicro(confirm.StoredMicros)}
}

// split replaces a batch that is in no buffer by a new one in each buffer that its keys are routed to. The messages
// keep their numbers, their age and their receipts.
func (b *batch) split(route func(key []byte) (_ *sendBuffer, point int64)) {
	parts := map[*sendBuffer]*batch{}
	var receipts []Receipt
	var r message.Reader
	r.Reset(b.messages)
	for i, runs := int64(0), b.goroutines; r.Next(); i++ {
		buffer, point := route(r.Key())
		part := parts[buffer]
		if part == nil {
			part = buffer.startBatch(b.batchKind, b.numbers[i], b.created)
			part.frozen, part.lastProgress = true, b.lastProgress
			parts[buffer] = part
		}
		part.messages = message.Batch{Bytes: append(part.messages.Bytes, r.Encoded()...), Count: part.messages.Count + 1}
		part.addKey(b.numbers[i], point, b.hasIDs)
		if len(runs) > 1 && runs[1].from == i {
			runs = runs[1:]
		}
		if b.withReceipt {
			receipts = append(receipts, Receipt{part.outcome, part.messages.Count - 1})
		} else {
			part.addGoroutine(runs[0].id)
		}
	}
	for buffer, part := range parts {
		part.lease.Set(cap(part.messages.Bytes))
		buffer.count(part.messages.Count, part.size())
	}
	if b.withReceipt {
		b.outcome.forward(receipts)
	}
	b.recycle()
}
