// Package memory bounds the bytes that the buffers of one roqd hold together.
//
// A [Budget] has a [Pool] for each step on a message's way. The pools draw on one shared amount, and
// each also has a reserve that no other can take. A holder waits only for a pool further along the
// way, so the last step can always move, and no wait is circular.
package memory

import (
	"container/list"
	"sync"
	"sync/atomic"
)

// Large is the size above which a buffer is large. Small and large buffers have separate reserves
// and separate lists of waiters, so a small one never waits behind a large one.
const Large = 512 << 10

const (
	// base is for the program itself, and for the newest entries of all logs.
	base = 128 << 20
	// reservedMessages is how many of the largest messages the reserves, and short-lived copies, can hold.
	reservedMessages = 12
	minShared        = 64 << 20
	minReserve       = 2 << 20
)

// Least returns the smallest memory limit that can carry messages of this size.
func Least(message int64) int64 { return base + minShared + reservedMessages*message }

// RuntimeLimit returns the limit for Go's runtime. The rest is for the program's code, and for the
// garbage that is made while a collection runs.
func RuntimeLimit(limit int64) int64 { return limit - limit/8 - 32<<20 }

// Step is a step on a message's way.
type Step int

// The steps are listed from the last to the first. Memory that comes free is offered in this order.
const (
	HostTraffic      Step = iota // traffic between hosts, which is counted and never waits
	FollowerEntries              // entries that wait to be written by the replicas here that do not lead
	GatewayOut                   // what waits for the gateway's sockets
	GatewaySubscribe             // what the gateway has received from Exchanges
	Outgoing                     // what waits for the peers of all other ports
	Jobs                         // jobs that are read ahead of the workers
	Storing                      // batches that are proposed and not yet applied
	Scratch                      // reads from a log, and decompression
	Incoming                     // what is arriving on all ports but the gateway's
	GatewayPublish               // what the gateway has published, until it is confirmed
	GatewayIn                    // what is arriving at the gateway
	IDs                          // the IDs that keyed queues remember, which are no step: they are counted, and never wait
	steps
)

// shares names each step's pool, and says how many eighths of the shared amount it may take.
var shares = [steps]struct {
	name    string
	eighths int64
}{
	HostTraffic:      {"hosts", 8},
	FollowerEntries:  {"following", 2},
	GatewayOut:       {"gateway_out", 7},
	GatewaySubscribe: {"gateway_subscribe", 3},
	Outgoing:         {"outgoing", 7},
	Jobs:             {"jobs", 2},
	Storing:          {"storing", 2},
	Scratch:          {"scratch", 2},
	Incoming:         {"incoming", 3},
	GatewayPublish:   {"gateway_publish", 2},
	GatewayIn:        {"gateway_in", 3},
	IDs:              {"ids", 4},
}

// Budget is the memory of one roqd. A nil Budget has no bounds, and nor have its pools.
type Budget struct {
	// limit bounds the whole process. shared is the part that all pools draw on, and reserve the part that
	// each size class of a pool has to itself. With more than ceiling in use, the budget is overcommitted.
	limit, shared, reserve, ceiling int64
	// used is changed only under the lock, and may be read without.
	used atomic.Int64

	mu      sync.Mutex
	pools   [steps]Pool
	waiting int
}

// NewBudget divides limit among the pools. message is the largest message's size, and limit should be at least [Least] of it.
func NewBudget(limit, message int64) *Budget {
	// The other two fifths are for connections, and for garbage.
	shared := max(limit-base-reservedMessages*message, minShared) / 5 * 3
	b := &Budget{limit: limit, shared: shared, reserve: max(limit/256, minReserve), ceiling: shared + shared/4 + 4*message}
	for step := range b.pools {
		b.pools[step] = Pool{budget: b, step: Step(step), limit: shared / 8 * shares[step].eighths, guaranteed: Step(step) == FollowerEntries, pins: map[*byte]*pin{}}
	}
	return b
}

// Pool returns the pool of a step.
func (b *Budget) Pool(step Step) *Pool {
	if b == nil {
		return nil
	}
	return &b.pools[step]
}

// Limit returns the limit that the budget was made with.
func (b *Budget) Limit() int64 { return b.limit }

// Shared returns the bytes that the pools may take beyond their reserves.
func (b *Budget) Shared() int64 { return b.shared }

// UnderPressure reports whether memory is short: over 3/4 of the shared amount is in use. Nobody should then read ahead.
func (b *Budget) UnderPressure() bool { return b != nil && b.used.Load() > b.shared/4*3 }

// Free returns what is left of the shared amount, which may be negative.
func (b *Budget) Free() int64 { return b.shared - b.used.Load() }

// Overcommitted reports whether buffers that cannot wait have taken far more than the shared amount.
func (b *Budget) Overcommitted() bool { return b != nil && b.used.Load() > b.ceiling }

// Usage is the state of one pool.
type Usage struct {
	Name  string
	Bytes int64
	// Waiting counts the leases that wait now, and Waits all that ever have.
	Waiting int
	Waits   int64
}

// Usage returns the state of every pool.
func (b *Budget) Usage() []Usage {
	b.mu.Lock()
	defer b.mu.Unlock()
	all := make([]Usage, steps)
	for step := range all {
		p := &b.pools[step]
		all[step] = Usage{Name: shares[step].name, Bytes: p.used(), Waiting: p.small.waiters.Len() + p.large.waiters.Len(), Waits: p.waits}
	}
	return all
}

// grant serves the waiting leases that now fit. The caller holds the lock.
func (b *Budget) grant() {
	for step := 0; b.waiting > 0 && step < len(b.pools); step++ {
		p := &b.pools[step]
		for _, waiters := range [...]*list.List{&p.small.waiters, &p.large.waiters} {
			for waiters.Len() > 0 {
				l := waiters.Front().Value.(*Lease)
				if !p.fits(l, l.wanted) {
					break
				}
				l.stopWaiting()
				l.resize(l.wanted)
			}
		}
	}
}
