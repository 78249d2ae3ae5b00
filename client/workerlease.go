package client

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/roq-go/roq/internal/notify"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// This file keeps a worker of an ordered group from running a job once its Exchange may have handed the key on. An
// Exchange waits for an ack timeout from when it sends or extends a job. The worker's lease on the job counts from before
// it asked for that, and is shorter.

// ErrJobLost is the cause with which a handler's context ends in an ordered group, if the worker could not get the job
// extended in time. The handler must stop at once, since another worker is about to get the key.
var ErrJobLost = errors.New("the job could not be extended in time, so another worker gets its key")

// claimInterval is how often a worker asks to extend a job whose lease is running out. A claim fails for as long as the
// Exchange has not seen the end of the worker's last connection.
const claimInterval = 250 * time.Millisecond

// leaseOf leaves a handler the last sixth of the ack timeout to stop in.
func leaseOf(ackTimeout time.Duration) time.Duration { return ackTimeout - ackTimeout/6 }

// leases is what a worker of an ordered group adds. Its times are those of [worker.now].
type leases struct {
	// nextCheck is when watchLeases next wakes by itself. The worker's lock guards it.
	nextCheck time.Duration
	shortened notify.Signal
}

// setLease makes a task's lease end at a time. The caller holds the lock.
func (w *worker) setLease(t *task, end time.Duration) {
	t.leaseEnd = end
	if end < w.leases.nextCheck {
		w.leases.nextCheck = end
		w.leases.shortened.Notify()
	}
}

// renew takes an Exchange's word that it has extended some jobs. The caller holds the lock.
func (w *worker) renew(o *outbox, f wire.ExtendedFrame) {
	if w.leases == nil { // It has asked for none.
		return
	}
	extended := map[int64]bool{}
	for offset := range wire.Offsets(f.Offsets) {
		extended[offset] = true
	}
	for t := range w.pool.all() {
		if t.outbox == o && extended[t.offset] {
			w.setLease(t, time.Duration(f.Token)+leaseOf(f.AckTimeout))
		}
	}
}

// hasLeaseWithin reports whether some lease will end within so long. The caller holds the lock.
func (w *worker) hasLeaseWithin(d time.Duration) bool {
	now := w.now()
	for t := range w.pool.all() {
		if !t.answered && now < t.leaseEnd && t.leaseEnd < now+d {
			return true
		}
	}
	return false
}

// shortenLeases follows a new ack timeout, since an extension whose confirm is lost may apply it. The caller holds the lock.
func (w *worker) shortenLeases() {
	latest := w.now() + leaseOf(w.ackTimeout)
	for t := range w.pool.all() {
		w.setLease(t, min(t.leaseEnd, latest))
	}
}

// loseConnection shortens the leases on an Exchange's jobs, since that may take the end of the connection for the end of the
// worker. It may have seen that end before the worker did. The caller holds the lock.
func (w *worker) loseConnection(o *outbox, cause error) {
	latest := w.now() + leaseOf(wire.HangUpGrace)
	if errors.Is(cause, errLeaderSilent) {
		latest -= leaderTimeout
	}
	for t := range w.pool.all() {
		if t.outbox == o {
			w.setLease(t, min(t.leaseEnd, latest))
		}
	}
}

// watchLeases cancels the handlers whose leases have ended, until the worker ends.
func (w *worker) watchLeases() {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-timer.C:
		case <-w.leases.shortened:
		case <-w.ctx.Done():
			return
		}
		lost, wait := w.checkLeases()
		timer.Reset(wait)
		if lost > 0 {
			w.client.log.Warn("jobs of an ordered group could not be extended in time, so their handlers are cancelled",
				"queue", w.config.Queue, "group", w.config.Name, "jobs", lost)
		}
	}
}

// checkLeases returns how many handlers it has cancelled, and how long the other leases last at least.
func (w *worker) checkLeases() (lost int, wait time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	now, next := w.now(), time.Duration(math.MaxInt64)
	for t := range w.pool.all() {
		switch {
		case t.leaseEnd > now:
			next = min(next, t.leaseEnd)
		case t.runner != nil && t.runner.ctx.Err() == nil && !t.answered:
			t.runner.cancel(ErrJobLost)
			lost++
		}
	}
	w.leases.nextCheck = next
	return lost, next - now
}

// runnerContext is the context of one runner's handlers. It is replaced once it is cancelled, so that a job costs no allocation.
type runnerContext struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
}

// beginLeased gives a task its runner's context, and reports false if its lease has ended. It reads the clock, since a
// process that was frozen must know before any of its timers has fired. The caller holds the lock.
func (w *worker) beginLeased(t *task, r *runnerContext) bool {
	if t.leaseEnd <= w.now() {
		return false
	}
	if r.ctx == nil || r.ctx.Err() != nil {
		r.ctx, r.cancel = context.WithCancelCause(w.ctx)
	}
	t.runner = r
	return true
}

// context returns that of a task's handler.
func (t *task) context() context.Context {
	if t.runner == nil {
		return t.worker.ctx
	}
	return t.runner.ctx
}
