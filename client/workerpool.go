package client

import (
	"errors"
	"sync"

	"github.com/roq-go/roq/internal/protocol/wire"
)

// pool is a worker's runners, and the tasks that wait for one. The worker's lock guards it.
//
// Only one runner at a time is being roused, and it rouses the next if tasks are left. So slow
// handlers soon have a runner each, while a few runners get through quick ones without ever sleeping.
type pool struct {
	tasks   []*task
	runners []*runner
	roused  sync.Cond
	asleep  int
	rousing bool
	closed  bool
}

// runner is a goroutine that handles one task after another.
type runner struct{ task *task }

func (p *pool) close() {
	p.closed = true
	p.roused.Broadcast()
}

// rouse has another runner come for the waiting tasks. Each task has a slot, which bounds the runners.
func (w *worker) rouse() {
	p := &w.pool
	if len(p.tasks) == 0 || p.rousing || p.closed {
		return
	}
	p.rousing = true
	if p.asleep > 0 {
		p.asleep--
		p.roused.Signal()
		return
	}
	r := new(runner)
	p.runners = append(p.runners, r)
	w.running.Go(func() { w.run(r) })
}

func (w *worker) run(r *runner) {
	p := &w.pool
	w.mu.Lock()
	for p.rousing = false; !p.closed; {
		if len(p.tasks) == 0 {
			p.asleep++
			p.roused.Wait()
			p.rousing = false
			continue
		}
		t := p.tasks[0]
		r.task, p.tasks[0], p.tasks = t, nil, p.tasks[1:]
		w.rouse()
		w.mu.Unlock()
		result, err := t.perform(w.alive, w.handle, w.results)
		verdict := t.verdict(result, err)
		w.mu.Lock()
		r.task = nil
		w.owe(t, verdict)
		if err != nil {
			w.awaitOverrun(err)
		}
		w.slots.finish()
		w.unsent.Notify()
	}
	w.mu.Unlock()
}

// awaitOverrun is called with the lock held, and lets go of it while it waits.
func (w *worker) awaitOverrun(err error) {
	if overrun, ok := errors.AsType[*wire.Overrun](err); ok {
		w.mu.Unlock()
		defer w.mu.Lock()
		w.unsent.Notify()
		select {
		case <-overrun.Over:
		case <-w.alive.Done():
		}
	}
}

func (w *worker) owe(t *task, verdict []byte) {
	if s := t.source; verdict == nil {
		s.acks = wire.AppendOffset(s.acks, t.offset)
	} else {
		s.verdicts = append(s.verdicts, verdict...)
	}
}
