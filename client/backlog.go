package client

import (
	"slices"
	"sync"
	"time"

	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const (
	// batchSize is where a batch is closed. An idle publisher sends at once, so batches grow only
	// while the connection is busy.
	batchSize = 128 << 10
	// window bounds the unconfirmed bytes on a connection, and with them the pause of a move.
	window = 1 << 20
	// durableWindow is wider, so that one fsync covers much while the next fills up.
	durableWindow = 4 << 20
)

// batch is messages in their form on the wire. Once written it never changes, so that a resend can
// be recognised by its first number alone.
type batch struct {
	first, count int64
	bytes        []byte
	born         time.Time
	// epoch is the Exchange that it was last written to, or 0.
	epoch int64
	wrote time.Time
	// sealed is set once it takes no more messages.
	sealed bool
	lease  memory.Lease
	// goroutines are those that must hear of it, if it is given up.
	goroutines []int64
}

var batches = sync.Pool{New: func() any { return new(batch) }}

// backlog is a publisher's unconfirmed messages. It does no I/O, and its publisher's lock guards it.
type backlog struct {
	batches []*batch
	// written counts the batches that the present connection has had.
	written         int
	bytes, inFlight int
	window          int   // bounds inFlight
	next            int64 // the number of the next message
	// inUse is being read outside the lock, so its memory must not be reused.
	inUse *batch
	// pool counts the batches, and is nil except in the gateway.
	pool *memory.Pool
}

// add reports whether the message began a new batch.
func (l *backlog) add(key, id, payload []byte) (began bool) {
	var b *batch
	if n := len(l.batches); n > 0 {
		b = l.batches[n-1]
	}
	if began = b == nil || b.sealed || len(b.bytes)+len(key)+len(payload) > batchSize; began {
		b = batches.Get().(*batch)
		*b = batch{first: l.next, bytes: b.bytes[:0], goroutines: b.goroutines[:0], born: time.Now(), lease: l.pool.Lease()}
		l.batches = append(l.batches, b)
	}
	before, room := len(b.bytes), cap(b.bytes)
	b.bytes = zmtp.AppendFrame(zmtp.AppendFrame(zmtp.AppendFrame(b.bytes, key, true), id, true), payload, false)
	if began || cap(b.bytes) != room {
		b.lease.Set(cap(b.bytes))
	}
	b.count++
	l.next++
	l.bytes += len(b.bytes) - before
	return began
}

// involve notes that a goroutine has published the last message.
func (l *backlog) involve(goroutine int64) {
	if len(l.batches) == 0 {
		return
	}
	b := l.batches[len(l.batches)-1]
	if n := len(b.goroutines); n == 0 || b.goroutines[n-1] != goroutine {
		b.goroutines = append(b.goroutines, goroutine)
	}
}

// isFull reports whether the backlog holds limit bytes, or a whole batch while memory is short.
func (l *backlog) isFull(limit int) bool {
	return l.bytes >= limit || l.bytes >= batchSize && l.pool.Tight()
}

// oldest returns the number of the first unconfirmed message, or of the next if there is none.
func (l *backlog) oldest() int64 {
	if len(l.batches) == 0 {
		return l.next
	}
	return l.batches[0].first
}

// unwritten returns the number of the first message that the present connection has not had.
func (l *backlog) unwritten() int64 {
	if l.written == len(l.batches) {
		return l.next
	}
	return l.batches[l.written].first
}

// doubted returns the Exchange that the oldest batch was written to, or 0.
func (l *backlog) doubted() int64 {
	if len(l.batches) == 0 {
		return 0
	}
	return l.batches[0].epoch
}

// owesResend reports whether the next batch to write was written on an earlier connection.
func (l *backlog) owesResend() bool {
	return l.written < len(l.batches) && l.batches[l.written].epoch != 0
}

// clearDoubt notes that no Exchange has stored any of the batches.
func (l *backlog) clearDoubt() {
	for _, b := range l.batches {
		b.epoch = 0
	}
}

// seal closes the open batch if it was begun before t.
func (l *backlog) seal(t time.Time) {
	if n := len(l.batches); n > 0 && l.batches[n-1].born.Before(t) {
		l.batches[n-1].sealed = true
	}
}

// take returns the next batch to write to an Exchange, or nil if there is none or the window is full.
func (l *backlog) take(epoch int64, now time.Time) *batch {
	if l.inUse = nil; l.written == len(l.batches) || l.inFlight >= l.window {
		return nil
	}
	l.inUse = l.batches[l.written]
	l.inUse.epoch, l.inUse.wrote, l.inUse.sealed = epoch, now, true
	l.written++
	l.inFlight += len(l.inUse.bytes)
	return l.inUse
}

// rewind makes everything due for writing again, on a new connection.
func (l *backlog) rewind() { l.written, l.inFlight, l.inUse = 0, 0, nil }

// confirm drops the batches before message next, and returns their tally.
func (l *backlog) confirm(next int64, now time.Time) (done tally) {
	for len(l.batches) > 0 && l.batches[0].epoch != 0 && l.batches[0].first < next {
		b := l.pop()
		done.add(tally{confirms: 1, confirmWait: now.Sub(b.wrote), messages: b.count, bytes: int64(len(b.bytes))})
		if b != l.inUse && cap(b.bytes) <= 2*batchSize {
			batches.Put(b)
		}
	}
	return done
}

// abandon moves the leading batches that are chosen into failure, which it makes if that is nil.
func (l *backlog) abandon(chosen func(*batch) bool, failure *DeliveryError, cause error, owed *losses) *DeliveryError {
	var layout zmtp.Layout
	for len(l.batches) > 0 && chosen(l.batches[0]) {
		b := l.pop()
		if failure == nil {
			failure = &DeliveryError{First: b.first, Cause: cause}
		}
		for _, goroutine := range b.goroutines {
			owed.owe(goroutine, failure)
		}
		list := &failure.InDoubt
		if b.epoch == 0 {
			list = &failure.Unsent
		}
		for rest := b.bytes; len(rest) > 0; {
			var m Message
			rest, _ = m.cut(&layout, rest, b.born) // add wrote these
			*list = append(*list, m)
		}
	}
	return failure
}

func (l *backlog) pop() *batch {
	b := l.batches[0]
	l.batches[0], l.batches = nil, l.batches[1:]
	b.lease.Release()
	l.bytes -= len(b.bytes)
	if l.written > 0 {
		l.written--
		l.inFlight -= len(b.bytes)
	}
	return b
}

// trail is where a publisher's last confirmed message lies on each Exchange that it has used,
// the latest last. Subscribers must pass these before they take what it sends elsewhere.
type trail []wire.Position

func (t *trail) note(p wire.Position) {
	if n := len(*t); n > 0 && (*t)[n-1].Epoch == p.Epoch {
		(*t)[n-1].Offset = max((*t)[n-1].Offset, p.Offset)
		return
	}
	// An older position than these is implied by the fences in the streams between.
	others := t.fences(p.Epoch)
	*t = append(others[max(0, len(others)-wire.MaxFences+1):], p)
}

func (t *trail) fences(except int64) []wire.Position {
	return slices.DeleteFunc(slices.Clone(*t), func(p wire.Position) bool { return p.Epoch == except })
}
