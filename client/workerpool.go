package client

import (
	"iter"
	"sync"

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

// wakeRunner wakes or starts a runner if tasks wait. Each task has a slot, which bounds the runners.
// The caller holds the lock.
func (w *worker) wakeRunner() {
	p := &w.pool
	if len(p.tasks) == 0 || p.waking || p.closed {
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
		w.runTask(t, handlers)
		p.running[runner] = nil
		w.slots.finish(t.counts)
	}
	w.mu.Unlock()
}

// runTask handles a task and queues its answer. The caller holds the lock, which is released meanwhile.
func (w *worker) runTask(t *task, handlers *runnerContext) {
	isLost := w.leases != nil && !w.beginLeased(t, handlers)
	if isLost || w.isStopping() && t.outbox.level > level.First { // An older leader would count the attempt, so its job is run.
		w.readLimiter.Done(len(t.job.Payload))
		w.answer(t, t.answerTo(nil, ErrNotStarted))
		return
	}
	outputs := w.outputs
	outputs.users++
	t.job.AckTimeout = w.ackTimeout
	w.mu.Unlock()
	var a answer
	if t.lastError != nil {
		a = w.reportDead(t, outputs)
	} else {
		a = t.answerTo(w.runHandler(t, outputs))
	}
	w.mu.Lock()
	w.releaseOutputs(outputs)
	if t.heldNack != nil {
		a, t.answered = *t.heldNack, false
	}
	w.answer(t, a)
}
