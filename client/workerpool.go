package client

import "sync"

// runnerPool holds a worker's runners, and the tasks that wait for one. The worker's lock guards it.
//
// Only one runner at a time is being woken, and that one wakes the next if tasks are left. So slow
// handlers soon have a runner each, while a few runners get through quick ones without ever sleeping.
type runnerPool struct {
	tasks   []*task
	runners []*runner
	wake    sync.Cond
	asleep  int
	waking  bool
	closed  bool
}

// runner is a goroutine that handles one task after another.
type runner struct{ task *task }

func (p *runnerPool) close() {
	p.closed = true
	p.wake.Broadcast()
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
	r := new(runner)
	p.runners = append(p.runners, r)
	w.goroutines.Go(func() { w.runTasks(r) })
}

func (w *worker) runTasks(r *runner) {
	p := &w.pool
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
		r.task, p.tasks[0], p.tasks = t, nil, p.tasks[1:]
		w.wakeRunner()
		w.mu.Unlock()
		frame := t.answerFrame(w.runHandler(t))
		w.mu.Lock()
		r.task = nil
		w.slots.finish()
		w.answer(t, frame)
	}
	w.mu.Unlock()
}
