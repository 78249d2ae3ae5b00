package client

import (
	"iter"
	"sync"
	"time"

	"github.com/roq-go/roq/internal/protocol/level"
)

// runnerPool holds a worker's runners, which are goroutines that handle one task after another, and the
// tasks that wait for one. The worker's lock guards it.
//
// Only one runner at a time is being woken, and that one wakes the next if tasks are left. So slow
// handlers soon have a runner each, while a few runners get through quick ones without ever sleeping.
type runnerPool struct {
	tasks   []*task
	running []*task // has each runner's present task, or nil
	wake    sync.Cond
	asleep  int
	waking  bool
	closed  bool
}

// all yields the tasks that run or wait.
func (p *runnerPool) all() iter.Seq[*task] {
	return func(yield func(*task) bool) {
		for _, tasks := range [][]*task{p.running, p.tasks} {
			for _, t := range tasks {
				if t != nil && !yield(t) {
					return
				}
			}
		}
	}
}

// wakeRunner wakes or starts a runner if tasks wait. Each task has a slot, so if all runners exist, one is about to look.
// The caller holds the lock.
func (w *worker) wakeRunner() {
	p := &w.pool
	if len(p.tasks) == 0 || p.waking || p.closed || p.asleep == 0 && len(p.running) == w.config.Concurrency {
		return
	}
	p.waking = true
	if p.asleep > 0 {
		p.asleep--
		p.wake.Signal()
		return
	}
	runner := len(p.running)
	p.running = append(p.running, nil)
	w.goroutines.Go(func() { w.runTasks(runner) })
}

func (w *worker) runTasks(runner int) {
	p, handlers := &w.pool, new(runnerContext)
	w.mu.Lock()
	p.waking = false
	for !p.closed {
		if len(p.tasks) == 0 {
			p.asleep++
			p.wake.Wait()
			p.waking = false
			continue
		}
		t := p.tasks[0]
		p.running[runner], p.tasks[0], p.tasks = t, nil, p.tasks[1:]
		w.wakeRunner()
		isPlainAck, now := w.runTask(t, handlers)
		p.running[runner] = nil
		w.slots.finish(t.counts)
		w.sendAnswer(t, isPlainAck, now)
	}
	w.mu.Unlock()
}

// sendAnswer passes a task's slot on, and sees to it that its answer is sent. The caller holds the lock, which may be
// released meanwhile.
func (w *worker) sendAnswer(t *task, isPlainAck bool, now time.Duration) {
	w.startAhead(now)
	next := w.pool.tasks
	switch {
	case w.slots.busy == 0: // The runner has nothing else to do, and waking the sender takes longer.
	case len(next) == 0 || !next[0].ahead:
		w.needSend.Notify()
		return
	case !t.ahead: // If the next job ended the process, this one would be charged for it.
	case len(w.slots.offers) > 0 && w.roomAhead(w.slots.offers[0].epoch, now) > 0:
	case isPlainAck: // It goes with the next write, or at the next check.
		return
	default:
		w.needSend.Notify()
		return
	}
	w.mu.Unlock()
	w.flush()
	w.mu.Lock()
}

// runTask handles a task and queues its answer. It reports whether that is an ack for which no caller waits, and returns
// the time if the worker may fetch ahead. The caller holds the lock, which is released meanwhile.
func (w *worker) runTask(t *task, handlers *runnerContext) (isPlainAck bool, now time.Duration) {
	isLost := w.leases != nil && !w.beginLeased(t, handlers)
	if isLost || w.ctx.Err() != nil || w.isStopping() && t.outbox.level > level.First { // An older leader would count the attempt, so its job is run.
		w.readLimiter.Done(len(t.job.Payload))
		w.returnAhead()
		t.answer(t.answerTo(nil, ErrNotStarted))
		return false, 0
	}
	outputs := w.outputs
	outputs.users++
	t.job.AckTimeout = w.ackTimeout
	w.mu.Unlock()
	var a answer
	var began time.Duration
	if w.ahead.allowed {
		began = w.now()
	}
	if t.lastError != nil {
		a = w.reportDead(t, outputs)
	} else {
		a = t.answerTo(w.runHandler(t, outputs))
	}
	if w.ahead.allowed {
		now = w.now()
	}
	w.mu.Lock()
	if w.ahead.allowed {
		w.ahead.pace.add(began, now)
	}
	w.releaseOutputs(outputs)
	if t.heldNack != nil {
		a, t.answered = *t.heldNack, false
	}
	t.answer(a)
	return a.frame == nil && t.maxResult == 0, now
}
