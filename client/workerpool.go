package client

import "sync"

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
		p.running[runner], p.tasks[0], p.tasks = t, nil, p.tasks[1:]
		w.wakeRunner()
		w.mu.Unlock()
		frame := t.answerFrame(w.runHandler(t))
		w.mu.Lock()
		p.running[runner] = nil
		w.slots.finish()
		w.answer(t, frame)
	}
	w.mu.Unlock()
}
