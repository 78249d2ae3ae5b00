package client

import (
	"context"
	"slices"
	"time"

	"github.com/roq-go/roq/internal/protocol/wire"
)

const (
	// extensionsPerTimeout lets one extension be late without the job timing out.
	extensionsPerTimeout = 3
	// maxOffsetBytes bounds the body of one Ack or Extend.
	maxOffsetBytes = 8 * wire.MaxTake
)

// outbox is what a worker has yet to send to one Exchange. The worker's slots bound it, and the worker's
// lock guards it.
type outbox struct {
	conn *connection // nil between connections
	// acks holds encoded offsets, and answers whole Nack and Result frames. Both outlast a connection.
	acks, answers []byte
	// extensions holds encoded offsets, and requests whole Take frames. Both are for the present connection.
	extensions, requests []byte
	// announced is the number of free slots that the Exchange was last told.
	announced int
	// closed is set once the connection has been given its last frame.
	closed bool
}

func (o *outbox) hasAnswers() bool { return len(o.acks)+len(o.answers) > 0 }

// drain appends all the frames that are due to dst, and empties the outbox.
func (o *outbox) drain(dst []byte, freeSlots int) []byte {
	dst = appendOffsets(dst, wire.Ack, o.acks)
	dst = appendOffsets(dst, wire.Extend, o.extensions)
	dst = append(append(dst, o.answers...), o.requests...)
	if o.announced != freeSlots {
		dst = wire.CapacityFrame{Free: int64(freeSlots)}.Frame().Append(dst)
	}
	o.acks, o.extensions, o.answers, o.requests, o.announced = o.acks[:0], o.extensions[:0], nil, o.requests[:0], freeSlots
	return dst
}

func appendOffsets(dst []byte, kind wire.Kind, offsets []byte) []byte {
	for body := range slices.Chunk(offsets, maxOffsetBytes) {
		dst = wire.Frame{Kind: kind, Body: body}.Append(dst)
	}
	return dst
}

// answer queues a task's answer, unless it has one. A nil frame stands for a plain ack. The caller holds the lock.
func (w *worker) answer(t *task, frame []byte) {
	switch o := t.outbox; {
	case t.answered:
	case frame == nil:
		o.acks = wire.AppendOffset(o.acks, t.offset)
	default:
		o.answers = append(o.answers, frame...)
	}
	t.answered = true
	w.needSend.Notify()
}

// pendingWrite is frames that are to be written to one Exchange, outside the worker's lock.
type pendingWrite struct {
	conn   *connection
	frames []byte
	last   bool
}

// send writes the outboxes to the Exchanges. What is queued during one write goes out together in the next.
func (w *worker) send() {
	extend := time.NewTicker(max(ackTimeoutOf(w.group)/extensionsPerTimeout, time.Millisecond))
	defer extend.Stop()
	var writes []pendingWrite
	var buffer []byte
	for {
		select {
		case <-w.needSend:
		case <-extend.C:
			w.mu.Lock()
			w.extendRunning()
			w.mu.Unlock()
		case <-w.ctx.Done():
			return
		}
		writes, buffer = w.drainOutboxes(writes[:0], buffer[:0])
		for _, write := range writes {
			if err := write.do(w.ctx); err != nil {
				write.conn.Close() // Its reader reconnects, and the jobs whose acks were lost run again.
			}
		}
	}
}

// extendRunning queues an extension of the deadline of each running job. The caller holds the lock.
func (w *worker) extendRunning() {
	for _, t := range w.pool.running {
		if t != nil && !t.answered && t.outbox.conn != nil {
			t.outbox.extensions = wire.AppendOffset(t.outbox.extensions, t.offset)
		}
	}
}

// drainOutboxes requests jobs for the free slots, and appends a write for each outbox that has frames.
func (w *worker) drainOutboxes(writes []pendingWrite, buffer []byte) ([]pendingWrite, []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	freeSlots := 0
	if w.stopping {
		w.changed.Broadcast()
	} else if !w.values.inCallback.Load() { // New jobs would wait for OnValues, with their deadlines running.
		w.requestJobs()
		freeSlots = w.slots.free
	}
	last := w.stopping && w.slots.idle()
	for _, o := range w.outboxes {
		if o.conn == nil || o.closed {
			continue
		}
		start := len(buffer)
		buffer, o.closed = o.drain(buffer, freeSlots), last
		if len(buffer) > start || last {
			writes = append(writes, pendingWrite{o.conn, buffer[start:], last})
		}
	}
	return writes, buffer
}

// requestJobs answers the Exchanges' offers for as long as slots are free. The caller holds the lock.
func (w *worker) requestJobs() {
	for share, ok := w.slots.reserve(); ok; share, ok = w.slots.reserve() {
		if o := w.outboxes[share.epoch]; o != nil { // Otherwise the connection is about to end, which frees the slots.
			o.announced = w.slots.free
			o.requests = wire.TakeFrame{Reserved: int64(share.count), Free: int64(o.announced)}.Frame().Append(o.requests)
		}
	}
}

// do writes the frames. After the last ones it closes only the sending half of the connection, and the
// Exchange closes the other once it has read everything.
func (p pendingWrite) do(ctx context.Context) error {
	if err := p.conn.Write(p.frames); err != nil || !p.last {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, lastAcksTimeout)
	defer cancel()
	return p.conn.EndWrites(ctx)
}
