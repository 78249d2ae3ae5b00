package client

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/protocol/wire"
)

const (
	// extensionsPerTimeout lets one extension be late without the job timing out.
	extensionsPerTimeout = 3
	// offsetSize is the size of an encoded offset, and maxOffsetBytes bounds the body of one Ack or Extend.
	offsetSize     = 8
	maxOffsetBytes = offsetSize * wire.MaxTake
)

// outbox is what a worker has yet to deliver to one Exchange. The worker's lock guards it.
type outbox struct {
	conn *connection // nil between connections
	// level is that of the leader which the worker is connected to, or was last.
	level int
	// answers outlast a connection.
	answers answerLog
	// extensions and returned hold encoded offsets, and requests whole Take frames. All are for the present connection.
	extensions, returned, requests []byte
	// sendsAhead is as the last offer has said. aheadLeft is how many jobs may still come ahead, for the take at the time
	// fetchedAt. waits says that this take had no offer, and is neither served nor ended.
	sendsAhead, waits bool
	aheadLeft         int
	fetchedAt         time.Duration
	// askedAt is when the last Take was made, for an ordered group's leases.
	askedAt time.Duration
	// heldOffer is the number of jobs in an offer that [worker.admitOffer] has not passed on yet, or 0.
	heldOffer int64
	// announced is the number of free slots that the Exchange was last told.
	announced int
	// closed is set once the connection has been given its last frame.
	closed bool
}

// isFull reports whether the worker must wait for a Recorded frame before it takes more of this Exchange's
// jobs. A leader of level 1 sends none, and its answers are dropped as they are written.
func (o *outbox) isFull() bool { return o.level > level.First && o.answers.isFull() }

// drain appends all the frames that are due to dst. Requests come last, so that a new leader knows what
// has become of the worker's jobs before it sends any. Now is the time of an ordered group's leases, or else 0.
func (o *outbox) drain(dst []byte, freeSlots int, now time.Duration) []byte {
	dst = o.answers.appendUnsent(dst)
	for offsets := range slices.Chunk(o.returned, maxOffsetBytes) {
		dst = wire.Frame{Kind: wire.Return, Body: offsets}.Append(dst)
	}
	for offsets := range slices.Chunk(o.extensions, maxOffsetBytes) {
		dst = wire.ExtendFrame{Token: int64(now), Offsets: offsets}.Frame().Append(dst)
	}
	if len(o.requests) > 0 {
		o.askedAt = now
	}
	dst = append(dst, o.requests...)
	if o.isFull() {
		freeSlots = 0
	}
	if o.announced != freeSlots {
		dst = wire.CapacityFrame{Free: int64(freeSlots)}.Frame().Append(dst)
	}
	o.extensions, o.returned, o.requests, o.announced = o.extensions[:0], o.returned[:0], o.requests[:0], freeSlots
	return dst
}

// answer queues a task's answer, unless it has one. The caller holds the lock.
func (t *task) answer(a answer) {
	if t.answered {
		return
	}
	t.answered, t.counts = true, a.counts
	if a.frame == nil {
		t.outbox.answers.addAck(t.offset)
	} else {
		t.outbox.answers.add(a.frame)
	}
}

// pendingWrite is frames that are to be written to one Exchange, outside the worker's lock.
type pendingWrite struct {
	outbox *outbox
	conn   *connection
	frames []byte
	last   bool
}

// workerWriter is held by whoever writes the outboxes, so that frames keep their order. It is locked before the worker.
type workerWriter struct {
	mu     sync.Mutex
	writes []pendingWrite
	buffer []byte
}

// send writes the outboxes to the Exchanges. What is queued during one write goes out together in the next.
func (w *worker) send() {
	extend := time.NewTimer(0)
	defer extend.Stop()
	defer w.ahead.check.Stop()
	for {
		select {
		case <-w.needSend:
		case <-w.needKeepAlive:
			extend.Reset(0)
		case <-extend.C:
			extend.Reset(w.keepAlive())
		case <-w.ahead.check.C:
			w.checkAhead()
		case <-w.ctx.Done():
			return
		}
		w.flush()
	}
}

// flush writes all that is due, and does not block. A worker that has failed writes nothing, since it must ask for no job.
func (w *worker) flush() {
	if w.ctx.Err() != nil {
		return
	}
	out := &w.writer
	out.mu.Lock()
	defer out.mu.Unlock()
	out.writes, out.buffer = w.drainOutboxes(out.writes[:0], out.buffer[:0])
	for _, write := range out.writes {
		w.write(write)
	}
}

// keepAlive queues what keeps the worker's jobs from timing out, and returns when that is due again.
func (w *worker) keepAlive() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.extendAll()
	if w.transient { // Such an Exchange disconnects a silent worker, even one that has no job.
		for _, o := range w.outboxes {
			o.announced = -1
		}
	}
	interval := max(w.ackTimeout/extensionsPerTimeout, time.Millisecond)
	if w.leases != nil && w.hasLeaseWithin(interval+interval/4) {
		return min(interval, claimInterval)
	}
	return interval
}

// extendAll queues an extension of the deadline of each job that the worker has. The caller holds the lock.
func (w *worker) extendAll() {
	for t := range w.pool.all() {
		t.extend()
	}
}

// drainOutboxes requests jobs for the free slots, and appends a write for each outbox that has frames.
func (w *worker) drainOutboxes(writes []pendingWrite, buffer []byte) ([]pendingWrite, []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.slots.isDone() {
		w.stopTaking()
	}
	freeSlots, stopping := 0, w.isStopping()
	if stopping {
		w.returnAhead()
		w.endWaits(w.now())
		w.changed.Broadcast()
	} else if !w.values.inCallback.Load() { // New jobs would wait for OnValues, with their deadlines running.
		w.requestJobs()
		freeSlots = w.slots.available()
	}
	var now time.Duration
	if w.leases != nil {
		now = w.now()
	}
	last := stopping && w.slots.idle()
	for _, o := range w.outboxes {
		if o.conn == nil || o.closed {
			continue
		}
		start := len(buffer)
		buffer, o.closed = o.drain(buffer, freeSlots, now), last
		if len(buffer) > start || last {
			writes = append(writes, pendingWrite{o, o.conn, buffer[start:], last})
		}
	}
	return writes, buffer
}

// requestJobs answers the Exchanges' offers in turn, for as long as there is room. An offer that needs a slot holds up
// the others, so that one comes free. The caller holds the lock.
func (w *worker) requestJobs() {
	now := w.now()
	for len(w.slots.offers) > 0 {
		epoch := w.slots.offers[0].epoch
		ahead := w.roomAhead(epoch, now)
		share, ok := w.slots.reserve()
		if !ok && ahead == 0 {
			return
		}
		if !ok {
			w.slots.request(epoch, 0)
		}
		if o := w.outboxes[epoch]; o != nil { // Otherwise the connection is about to end, which frees the slots.
			w.request(o, wire.TakeFrame{Reserved: int64(share.count), Ahead: int64(ahead)}, now)
		}
	}
	w.requestEarly(now)
}

// request queues a take, for which the slots have a request. The caller holds the lock.
func (w *worker) request(o *outbox, take wire.TakeFrame, now time.Duration) {
	if take.Ahead > 0 || take.Waits {
		o.aheadLeft, o.fetchedAt = int(take.Ahead), now
	}
	o.announced, o.waits = w.slots.available(), take.Waits
	take.Free = int64(o.announced)
	o.requests = take.Frame().Append(o.requests)
}

// write writes the frames. After the last ones it closes only the sending half of the connection, and the
// Exchange closes the other once it has recorded everything. After a failure the connection stays open, because
// jobs may be unread. Its reader finds the end.
func (w *worker) write(p pendingWrite) {
	if p.conn.Write(p.frames) != nil {
		return
	}
	if level.Of(p.conn.welcome.Level) == level.First {
		w.countAsDelivered(p)
	}
	if p.last {
		w.goroutines.Go(func() {
			ctx, cancel := context.WithTimeout(w.ctx, lastAcksTimeout)
			defer cancel()
			_ = p.conn.EndWrites(ctx) // The reader finds a failure.
		})
	}
}

// countAsDelivered drops the answers that were written to a leader which sends no Recorded frames.
func (w *worker) countAsDelivered(p pendingWrite) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if o := p.outbox; o.conn == p.conn {
		o.answers.record(o.answers.sent())
	}
}
