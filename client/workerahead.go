package client

import (
	"slices"
	"time"

	"github.com/roq-go/roq/internal/protocol/wire"
)

// This file saves a worker whose handler is quick the round trips of each job. It fetches jobs ahead of its slots, and it
// asks for jobs before they are offered. All its times are those of [worker.now].

const (
	// aheadWork is how much work is fetched ahead, in at most maxAhead jobs. At maxAheadBytes no more are asked for.
	aheadWork     = 3 * time.Millisecond
	maxAhead      = 2048
	maxAheadBytes = 1 << 20
	// holdTime is how long a job may wait for a slot. It then goes back, whether or not another worker is idle yet.
	holdTime = 10 * time.Millisecond
	// aheadCheckInterval is how often the worker looks for such jobs, and tells the Exchanges which others have begun.
	aheadCheckInterval = 5 * time.Millisecond
	// A pace needs paceJobs jobs to go by, and remembers about paceMemory of work.
	paceJobs   = 32
	paceMemory = 100 * time.Millisecond
)

// pace measures how long the latest jobs have taken.
type pace struct {
	jobs           int
	spent, lastEnd time.Duration
}

func (p *pace) add(began, ended time.Duration) {
	p.jobs, p.spent, p.lastEnd = p.jobs+1, p.spent+ended-began, ended
	for p.spent > paceMemory || p.jobs > 2*maxAhead {
		p.jobs, p.spent = p.jobs/2, p.spent/2
	}
}

// limit returns how many jobs may be fetched ahead. That is never more than have been measured.
func (p *pace) limit(now time.Duration) int {
	if p.jobs < paceJobs || now-p.lastEnd >= holdTime {
		return 0
	}
	return int(min(aheadWork*time.Duration(p.jobs)/max(p.spent, 1), time.Duration(min(p.jobs, maxAhead))))
}

// fetchedAhead holds the jobs that wait for a slot. The worker's lock guards it.
type fetchedAhead struct {
	// allowed is false for a worker that must take each job for a slot, and only when it is offered.
	allowed bool
	pace    pace
	tasks   []*task
	bytes   int
	// check fires for [worker.checkAhead], if armed is set.
	check *time.Timer
	armed bool
}

func (a *fetchedAhead) arm() {
	if !a.armed {
		a.armed = true
		a.check.Reset(aheadCheckInterval)
	}
}

// roomAhead returns how many jobs to ask of an Exchange now, beyond the slots. The caller holds the lock.
func (w *worker) roomAhead(epoch int64, now time.Duration) int {
	a, limit := &w.ahead, w.ahead.pace.limit(now)
	if limit == 0 || len(a.tasks) > limit/2 || a.bytes >= maxAheadBytes || w.slots.hasRequest(epoch) {
		return 0
	}
	if o := w.outboxes[epoch]; o == nil || !o.sendsAhead || o.isFull() {
		return 0
	}
	return (limit - len(a.tasks) + len(w.outboxes) - 1) / len(w.outboxes)
}

// requestEarly sends a take that waits for jobs to each Exchange that has offered none. A transient Exchange cannot send
// a job again, and so gets slots, but only if no other could want them. The caller holds the lock.
func (w *worker) requestEarly(now time.Duration) {
	if w.ahead.pace.limit(now) == 0 || len(w.slots.offers) > 0 {
		return
	}
	for epoch, o := range w.outboxes {
		slots, ahead := 0, w.roomAhead(epoch, now)
		if w.transient && len(w.outboxes) == 1 && !w.slots.hasRequest(epoch) && !o.isFull() {
			slots = min(w.slots.available(), wire.MaxTake)
		}
		if o.conn != nil && slots+ahead > 0 {
			w.slots.request(epoch, slots)
			w.request(o, wire.TakeFrame{Reserved: int64(slots), Ahead: int64(ahead), Waits: true}, now)
			w.ahead.arm()
		}
	}
}

// endWaits ends the takes that have waited since a time, each by a take of nothing. The caller holds the lock.
func (w *worker) endWaits(since time.Duration) {
	for epoch, o := range w.outboxes {
		if o.waits && o.fetchedAt <= since {
			w.slots.request(epoch, 0)
			w.request(o, wire.TakeFrame{}, since)
		}
	}
}

// hold keeps jobs that have come ahead from one Exchange. The caller holds the lock.
func (w *worker) hold(o *outbox, tasks []*task) {
	a, now := &w.ahead, w.now()
	for _, t := range tasks {
		t.conn, t.startBy = o.conn, min(now+holdTime, o.fetchedAt+wire.AheadLimit)
		a.bytes += t.size
	}
	a.tasks = append(a.tasks, tasks...)
	o.announced = -1 // The Exchange has guessed how many slots are left.
	a.arm()
	if a.pace.jobs < paceJobs { // The handler has slowed down since they were asked for.
		w.returnAhead()
	}
	w.startAhead(now)
}

// startAhead gives the free slots to jobs that were fetched ahead. It goes by the clock, since a process that was
// frozen must know before its timers have fired. The caller holds the lock, and wakes a runner.
func (w *worker) startAhead(now time.Duration) {
	a := &w.ahead
	for len(a.tasks) > 0 {
		t := a.tasks[0]
		if t.startBy <= now {
			w.returnAhead()
			return
		}
		if !w.slots.occupy() {
			return
		}
		a.tasks[0], a.tasks, a.bytes = nil, a.tasks[1:], a.bytes-t.size
		w.pool.tasks = append(w.pool.tasks, t)
	}
}

// returnAhead gives back the jobs that have no slot, and measures the pace anew. An Exchange takes back those of
// a connection that has ended by itself. The caller holds the lock.
func (w *worker) returnAhead() {
	a := &w.ahead
	if len(a.tasks) == 0 {
		return
	}
	for _, t := range a.tasks {
		if o := t.outbox; o.conn == t.conn {
			o.returned = wire.AppendOffset(o.returned, t.offset)
		}
	}
	a.tasks, a.bytes, a.pace = nil, 0, pace{}
	w.needSend.Notify()
}

// checkAhead gives back the jobs that have waited too long, and extends those that have begun, so that they are
// charged their attempt if the worker is lost.
func (w *worker) checkAhead() {
	w.mu.Lock()
	defer w.mu.Unlock()
	a, now := &w.ahead, w.now()
	if slices.ContainsFunc(a.tasks, func(t *task) bool { return t.startBy <= now }) {
		w.returnAhead()
	}
	for _, t := range w.pool.running {
		if t != nil && t.ahead {
			t.extend()
		}
	}
	w.endWaits(now - wire.MaxTakeWait)
	a.armed = false
	waits := len(a.tasks)+len(w.pool.tasks) > 0
	for _, o := range w.outboxes {
		waits = waits || o.waits
	}
	if waits {
		a.arm()
	}
}
