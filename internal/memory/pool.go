package memory

import (
	"container/list"
	"math"
)

// Pool is the part of a budget that one [Step] holds. The budget's lock guards it.
type Pool struct {
	budget *Budget
	step   Step
	// limit bounds what it takes of the shared amount.
	limit int64
	// guaranteed lets it take that much whatever the others hold.
	guaranteed   bool
	small, large class
	// optional is for buffers that only add speed. They do not use up the reserve of the small ones.
	optional class
	pins     map[*byte]*pin // keyed by the address of each buffer's last byte
	waits    int64
}

// class is a pool's buffers of one size class, and the leases that wait for one.
type class struct {
	used    int64
	waiters list.List
}

// pin is a buffer that several holders share.
type pin struct {
	lease   Lease
	holders int
}

// Lease returns an empty lease.
func (p *Pool) Lease() Lease { return Lease{pool: p} }

// BudgetUnderPressure reports [Budget.UnderPressure] for the budget that the pool is part of.
func (p *Pool) BudgetUnderPressure() bool { return p != nil && p.budget.UnderPressure() }

// Waiting returns how many leases wait for small buffers, and how many for large ones.
func (p *Pool) Waiting() (small, large int) {
	if p == nil {
		return 0, 0
	}
	p.budget.mu.Lock()
	defer p.budget.mu.Unlock()
	return p.small.waiters.Len(), p.large.waiters.Len()
}

// Needed is [Pool.Waiting] for whoever decides whether a stalled reader may keep the pool's memory. It adds the leases
// of the earlier steps toward a reader that lack only the shared amount. While those wait, nothing may reach this pool
// to wait here. Publishers are left out, since they can use up the shared amount by themselves.
func (p *Pool) Needed() (small, large int) {
	if p == nil {
		return 0, 0
	}
	b := p.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	small, large = p.small.waiters.Len(), p.large.waiters.Len()
	for step := p.step + 1; step <= Jobs; step++ {
		earlier := &b.pools[step]
		small, large = small+earlier.lackingShared(&earlier.small), large+earlier.lackingShared(&earlier.large)
	}
	return small, large
}

// lackingShared returns how many leases of a class wait, unless it is the pool's own limit that holds them up.
func (p *Pool) lackingShared(c *class) int {
	if first := c.waiters.Front(); first != nil {
		if l := first.Value.(*Lease); p.used()+l.wanted-l.size <= p.limit {
			return c.waiters.Len()
		}
	}
	return 0
}

// Left returns what the pool lacks of its limit, which may be negative. It is for holders that never wait, and refuse instead.
func (p *Pool) Left() int64 {
	if p == nil {
		return math.MaxInt64
	}
	p.budget.mu.Lock()
	defer p.budget.mu.Unlock()
	return p.limit - p.used()
}

// Count adds small buffers that exist already, or with a negative size subtracts them.
func (p *Pool) Count(size int64) {
	if p == nil || size == 0 {
		return
	}
	p.budget.mu.Lock()
	defer p.budget.mu.Unlock()
	p.small.used += size
	p.budget.used.Add(size)
	if size < 0 {
		p.budget.grant()
	}
}

// Pin counts the buffer that part lies in, until unpin is called. A buffer that is pinned many times
// counts once, from the first of its pinned parts to its end.
func (p *Pool) Pin(part []byte) (unpin func()) {
	if p == nil {
		return func() {}
	}
	b, last := p.budget, &part[:cap(part)][cap(part)-1]
	b.mu.Lock()
	defer b.mu.Unlock()
	shared := p.pins[last]
	if shared == nil {
		shared = &pin{lease: p.Lease()}
		p.pins[last] = shared
	}
	shared.holders++
	shared.lease.resize(max(shared.lease.size, int64(cap(part))))
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		shared.holders--
		if shared.holders == 0 {
			delete(p.pins, last)
			shared.lease.resize(0)
			b.grant()
		}
	}
}

func (p *Pool) used() int64 { return p.small.used + p.large.used + p.optional.used }

func (p *Pool) class(size int64) *class {
	if size > Large {
		return &p.large
	}
	return &p.small
}

// fits reports whether l may grow to size. A class that holds nothing else takes a buffer of any size.
func (p *Pool) fits(l *Lease, size int64) bool {
	b, others := p.budget, p.class(size).used
	if l.class == p.class(size) {
		others -= l.size
	}
	growth := size - l.size
	if others == 0 || others+size <= b.reserve {
		return true
	}
	return p.used()+growth <= p.limit && (p.guaranteed || b.used.Load()+growth <= b.shared)
}
