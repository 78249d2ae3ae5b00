package client

import (
	"bytes"
	"cmp"
	"errors"
	"maps"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// A jobReceiver allocates memory for many jobs at once: so many tasks, and so many bytes of messages.
const (
	tasksPerSlab = 32
	bytesPerSlab = 16 << 10
)

// receive reads one connection to an Exchange until that fails, or the worker has closed it in good order.
func (w *worker) receive(x Exchange, frames *leaderFrames) error {
	r := jobReceiver{
		worker: w, exchange: x, outbox: w.attach(x.Epoch, frames.conn), maxResult: cmp.Or(frames.conn.welcome.MaxPayload, wire.MaxBatch),
	}
	frames.beforeWait = r.beforeWait
	for {
		frame, err := frames.next()
		if err == nil {
			err = r.handleFrame(frame)
		}
		if err != nil {
			_ = r.dispatch() // The jobs that have arrived still run. The connection has ended, whatever this returns.
			return w.detach(x.Epoch, r.outbox, err)
		}
	}
}

// attach returns the outbox for a new connection to the Exchange of this epoch.
func (w *worker) attach(epoch int64, c *connection) *outbox {
	w.mu.Lock()
	defer w.mu.Unlock()
	o := cmp.Or(w.outboxes[epoch], new(outbox))
	w.outboxes[epoch] = o
	o.conn, o.level, o.announced = c, level.Of(c.welcome.Level), -1
	w.extendAll() // An extension claims a job of an earlier connection.
	if w.leases != nil {
		w.needKeepAlive.Notify() // The claim may have to be repeated soon.
	}
	w.changed.Broadcast()
	w.needSend.Notify()
	return o
}

// detach records that a connection has ended with err. It returns err, or nil if the worker had closed it.
func (w *worker) detach(epoch int64, o *outbox, err error) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if o.closed {
		err = nil
	}
	o.conn, o.closed, o.extensions, o.requests, o.heldOffer = nil, false, nil, nil, 0
	o.returned, o.sendsAhead, o.waits, o.aheadLeft = nil, false, false, 0
	o.answers.disconnect()
	if w.leases != nil {
		w.loseConnection(o, err)
	}
	if w.transient {
		delete(w.outboxes, epoch)
	}
	w.slots.disconnect(epoch)
	w.startAhead(w.now())
	w.wakeRunner()
	w.changed.Broadcast()
	w.needSend.Notify()
	return err
}

// jobReceiver collects the jobs that arrive together, so that the worker is locked once for all of them.
type jobReceiver struct {
	worker    *worker
	exchange  Exchange
	outbox    *outbox
	maxResult int

	// received has the jobs that have a slot, and ahead the others.
	received, ahead []*task
	// gotJobs says that the take which is being served has brought some, and mustFlush that frames may be due.
	gotJobs, mustFlush bool
	reader             message.Reader
	// taskSlab and byteSlab are the unused parts of the latest slabs.
	taskSlab []task
	byteSlab []byte
}

func (r *jobReceiver) handleFrame(frame wire.Frame) error {
	if frame.Kind == wire.Job {
		return errors.Join(r.add(frame), r.awaitReadLimiter())
	}
	if err := r.dispatch(); err != nil {
		return err
	}
	w := r.worker
	if frame.Kind == wire.Recorded {
		return w.record(r.exchange.Epoch, r.outbox, frame.Recorded().Answers)
	}
	if frame.Kind == wire.Values {
		defer w.needSend.Notify()
		return w.values.update(frame.Body)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	switch frame.Kind {
	case wire.Offer:
		r.outbox.heldOffer, r.outbox.sendsAhead, r.mustFlush = max(frame.Offer().Jobs, 1), frame.Offer().Ahead, true
		w.admitOffer(r.exchange.Epoch, r.outbox)
	case wire.Extended:
		w.renew(r.outbox, frame.Extended())
	case wire.Served:
		r.endTake()
	default:
		return frame.Kind.Unexpected()
	}
	return nil
}

// endTake frees what the oldest take has left. The caller holds the lock.
func (r *jobReceiver) endTake() {
	w, o, now := r.worker, r.outbox, r.worker.now()
	w.slots.release(r.exchange.Epoch)
	w.startAhead(now)
	w.wakeRunner()
	o.aheadLeft = 0
	w.admitOffer(r.exchange.Epoch, o)
	// The worker's news can go with the answer of a quick job, or at the next check.
	canWait := o.waits && r.gotJobs && w.slots.busy > 0 && len(w.slots.offers) == 0
	o.waits, r.gotJobs, r.mustFlush = false, false, r.mustFlush || !canWait
}

// beforeWait acts on the frames that have arrived together.
func (r *jobReceiver) beforeWait() error {
	err := r.dispatch()
	if r.mustFlush {
		r.mustFlush = false
		r.worker.flush()
	}
	return err
}

// record drops the answers that a leader has recorded. It wakes the sender only if that waits for room.
func (w *worker) record(epoch int64, o *outbox, answers int64) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	wasFull := o.answers.isFull()
	if !o.answers.record(answers) {
		return errors.New("an Exchange recorded more answers than it was sent")
	}
	if wasFull {
		w.admitOffer(epoch, o)
		w.needSend.Notify()
	}
	return nil
}

// admitOffer passes an Exchange's offer to the slots, unless too many answers wait for that Exchange, or jobs may still
// come ahead from it, which a job for a slot would pass. The caller holds the lock.
func (w *worker) admitOffer(epoch int64, o *outbox) {
	if o.heldOffer > 0 && !o.isFull() && o.aheadLeft == 0 {
		w.slots.offer(epoch, o.heldOffer)
		o.heldOffer = 0
	}
}

func (r *jobReceiver) add(frame wire.Frame) error {
	frame.Body = r.copyOf(frame.Body)
	if len(r.taskSlab) == 0 {
		r.taskSlab = make([]task, tasksPerSlab)
	}
	t := &r.taskSlab[0]
	r.taskSlab = r.taskSlab[1:]
	m := &t.job.Message // It is filled in place, since a copy costs about as much as decoding it.
	job, err := m.setJob(&r.reader, frame, r.exchange.ID)
	if err != nil {
		return err
	}
	if r.worker.transient {
		m.Offset, m.Time = 0, time.Time{}
	}
	r.worker.readLimiter.Add(len(m.Payload))
	t.job.Attempt, t.job.Exchange, t.job.Offset, t.job.MaxResult, t.job.task = int(job.Attempt), r.exchange.ID, job.Offset, r.maxResult, t
	t.worker, t.outbox, t.offset, t.attempt = r.worker, r.outbox, job.Offset, job.Attempt
	if job.Dead {
		t.lastError = new(job.Error)
	}
	if bytes.HasPrefix(m.Publisher, []byte(wire.CallPrefix)) {
		t.maxResult = r.maxResult
	}
	t.ahead, t.size, r.gotJobs = job.Ahead, len(frame.Body), true
	if job.Ahead {
		r.ahead = append(r.ahead, t)
	} else {
		r.received = append(r.received, t)
	}
	return nil
}

// copyOf returns body in memory that the connection will not use again.
func (r *jobReceiver) copyOf(body []byte) []byte {
	if len(body) > bytesPerSlab {
		return zmtp.Retain(body)
	}
	if len(r.byteSlab) < len(body) {
		r.byteSlab = make([]byte, bytesPerSlab)
	}
	n := copy(r.byteSlab, body)
	copied := r.byteSlab[:n:n]
	r.byteSlab = r.byteSlab[n:]
	return copied
}

// awaitReadLimiter stops reading the connection while the worker's read limiter is full.
func (r *jobReceiver) awaitReadLimiter() error {
	w := r.worker
	if w.readLimiter.HasRoom() {
		return nil
	}
	if err := r.beforeWait(); err != nil {
		return err
	}
	return w.readLimiter.Wait(w.ctx)
}

// dispatch passes the received jobs to the runners.
func (r *jobReceiver) dispatch() error {
	if len(r.received)+len(r.ahead) == 0 {
		return nil
	}
	w := r.worker
	values := w.values.current()
	for _, tasks := range [][]*task{r.received, r.ahead} {
		for _, t := range tasks {
			t.job.Values = values
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	r.outbox.aheadLeft -= len(r.ahead)
	if r.outbox.aheadLeft < 0 || !w.slots.fill(r.exchange.Epoch, len(r.received)) {
		for _, t := range r.received {
			w.readLimiter.Done(len(t.job.Payload))
		}
		r.received, r.ahead = nil, nil
		return errors.New("an Exchange sent more jobs than it was asked for")
	}
	if w.leases != nil {
		for _, t := range r.received {
			w.setLease(t, r.outbox.askedAt+leaseOf(w.ackTimeout))
		}
	}
	w.pool.tasks = append(w.pool.tasks, r.received...)
	if len(r.ahead) > 0 {
		w.hold(r.outbox, r.ahead)
	}
	clear(r.received)
	clear(r.ahead)
	r.received, r.ahead = r.received[:0], r.ahead[:0]
	w.wakeRunner()
	return nil
}

// workerValues keeps the newest of the shared values that the Exchanges send to a worker.
type workerValues struct {
	callback   func(map[string][]byte)
	inCallback atomic.Bool

	// lock guards the other fields, and is held while callback runs, so that no job overtakes that. It is a
	// channel, because a wait for a mutex would stop simulated time while the callback blocks.
	lock     chan struct{}
	revision int64
	byName   map[string][]byte // nil until the first values have come
}

func (v *workerValues) update(body []byte) error {
	var sent wire.SharedValues
	if err := bsonproto.Unmarshal(bytes.Clone(body), &sent); err != nil {
		return err
	}
	v.lock <- struct{}{}
	defer func() { <-v.lock }()
	before := v.byName
	if before != nil && sent.Revision <= v.revision {
		return nil
	}
	v.revision, v.byName = sent.Revision, valuesByName(sent.Values)
	if v.callback != nil && (before == nil || !maps.EqualFunc(before, v.byName, bytes.Equal)) {
		v.inCallback.Store(true)
		defer v.inCallback.Store(false)
		v.callback(v.byName)
	}
	return nil
}

func (v *workerValues) current() map[string][]byte {
	v.lock <- struct{}{}
	defer func() { <-v.lock }()
	return v.byName
}
