package memory

import (
	"container/list"
	"context"
	"time"
)

// Lease is the right to hold one buffer. It can be resized and used again, and any goroutine may
// release it. It must not be copied while it waits. The zero value has no bounds.
type Lease struct {
	pool *Pool

	// The budget's lock guards the rest.
	size   int64
	class  *class // the pool's small, large or optional class, in which size is counted
	closed bool
	// While the lease waits, it is queued among its class's waiters, and woken is closed when it leaves them.
	wanted int64
	queued *list.Element
	woken  chan struct{}
}

// Try makes the lease hold at least size bytes, unless it would have to wait.
func (l *Lease) Try(size int) bool {
	if l.pool == nil {
		return true
	}
	l.pool.budget.mu.Lock()
	defer l.pool.budget.mu.Unlock()
	return l.try(int64(size))
}

// TryOptional is Try for a buffer that only adds speed. It succeeds only within the reserve for such buffers,
// or while the pool is under half full and the budget is not under pressure. A later Try or Wait for more
// makes the lease an ordinary one.
func (l *Lease) TryOptional(size int) bool {
	p := l.pool
	if p == nil {
		return true
	}
	p.budget.mu.Lock()
	defer p.budget.mu.Unlock()
	growth := int64(size) - l.size
	if growth <= 0 || l.closed {
		return true
	}
	optional := p.optional.used+growth <= p.budget.reserve || p.used()+growth <= p.limit/2 && !p.BudgetUnderPressure()
	if optional {
		l.move(int64(size), &p.optional)
	}
	return optional
}

// Wait makes the lease hold at least size bytes. If ctx ends first, the lease keeps its place among
// the waiting leases for another Wait, until it is released.
func (l *Lease) Wait(ctx context.Context, size int) error {
	p := l.pool
	if p == nil {
		return nil
	}
	p.budget.mu.Lock()
	defer p.budget.mu.Unlock()
	for !l.try(int64(size)) {
		if l.queued == nil || l.wanted != int64(size) {
			l.stopWaiting()
			l.wanted, l.woken, l.queued = int64(size), make(chan struct{}), p.class(int64(size)).waiters.PushBack(l)
			p.budget.waiting++
			p.waits++
			p.budget.grant()
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		woken := l.woken
		p.budget.mu.Unlock()
		select {
		case <-woken:
		case <-ctx.Done():
		}
		p.budget.mu.Lock()
	}
	return nil
}

// WaitInSteps is Wait for a holder that must show signs of life. It calls step once in each interval.
func (l *Lease) WaitInSteps(ctx context.Context, size int, interval time.Duration, step func() error) error {
	for !l.Try(size) {
		brief, cancel := context.WithTimeout(ctx, interval)
		err := l.Wait(brief, size)
		cancel()
		if err == nil {
			return nil
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// Set makes the lease hold just size bytes, whatever the budget has left. It is for a buffer that
// exists already, or must not wait.
func (l *Lease) Set(size int) { l.set(int64(size), false) }

// Release gives back what the lease holds, and its place among the waiting leases.
func (l *Lease) Release() { l.set(0, false) }

// Close is Release for good: whatever is asked of the lease later succeeds, and counts nothing.
func (l *Lease) Close() { l.set(0, true) }

func (l *Lease) set(size int64, last bool) {
	if l.pool == nil {
		return
	}
	l.pool.budget.mu.Lock()
	defer l.pool.budget.mu.Unlock()
	if l.closed {
		return
	}
	l.closed = last
	l.stopWaiting()
	l.resize(size)
	l.pool.budget.grant()
}

func (l *Lease) try(size int64) bool {
	if l.closed || size <= l.size {
		return true
	}
	if l.queued != nil || l.pool.class(size).waiters.Len() > 0 || !l.pool.fits(l, size) {
		return false
	}
	held := l.size
	l.resize(size)
	if held > 0 { // It may have left room among the small buffers.
		l.pool.budget.grant()
	}
	return true
}

func (l *Lease) resize(size int64) {
	if l.class == &l.pool.optional && size <= l.size {
		l.move(size, l.class)
	} else {
		l.move(size, l.pool.class(size))
	}
}

func (l *Lease) move(size int64, to *class) {
	if l.class != nil {
		l.class.used -= l.size
	}
	to.used += size
	l.pool.budget.used.Add(size - l.size)
	l.size, l.class = size, to
}

func (l *Lease) stopWaiting() {
	if l.queued != nil {
		l.pool.class(l.wanted).waiters.Remove(l.queued)
		l.pool.budget.waiting--
		l.queued = nil
		close(l.woken)
	}
}
