// Package transientjobs shares a transient Exchange's messages among groups of workers. A group exists
// while it has a worker, holds its jobs in memory, and gives each to one worker, once.
package transientjobs

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/calls"
	"github.com/roq-go/roq/exchange/internal/jobs"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/notify"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// Groups are the groups of one Exchange. They are safe for concurrent use.
type Groups struct {
	// Memory counts the jobs. Clock tells the workers when a job came.
	Memory *memory.Pool
	Clock  clock.Wall
	// DropWhenSlow makes a full group lose jobs, and not hold the publishers back.
	DropWhenSlow bool
	// OnOutcome gets the end of each call. It must not block.
	OnOutcome func(calls.Outcome)

	workers atomic.Int64

	mu     sync.Mutex
	byName map[string]*group
	filter message.Filter[*group]
	// room is broadcast when jobs have left a group.
	room   notify.Cond
	totals Totals
	intake intake
}

// Totals count the jobs of all groups.
type Totals struct {
	// Sent counts those that went to a worker, and SentBytes their payloads.
	Sent, SentBytes int64
	// Failed counts those that failed or lost their worker, and Dropped those that never ran.
	Failed, Dropped int64
}

type group struct {
	name  string
	hash  uint64
	keys  message.Selection
	began time.Time
	// offers has the part of each of the workers that [jobs.MakeOffers] needs.
	workers    []*Worker
	offers     []*jobs.Worker
	offerAgain *time.Timer
	// waiting holds the jobs that no worker has, oldest first, and waitingBytes is their cost.
	waiting         []job
	waitingBytes    int
	failed, dropped int64
	// incoming is the group's share of the batch that is being added.
	incoming share
}

type job struct {
	offset      int64
	message     []byte
	payloadSize int
	// callID is empty unless a caller waits, and timeout 0 unless that has said for how long.
	callID  string
	timeout time.Duration
	block   *block
}

// jobOverhead is about the memory that a job takes beside its message.
const jobOverhead = 128

func (j job) cost() int { return len(j.message) + jobOverhead }

func (j job) timedOut(now time.Time) bool { return j.timeout > 0 && now.Sub(j.block.came) >= j.timeout }

// block is the one allocation that holds a group's jobs from one batch, until the last of them has ended.
type block struct {
	lease memory.Lease
	jobs  int
	// came is when the jobs came, and cameMicros that time on the wall clock.
	came       time.Time
	cameMicros int64
}

// Workers returns the number of workers in all groups. It takes no lock.
func (gs *Groups) Workers() int { return int(gs.workers.Load()) }

// groupFor returns the group that config describes, which it creates if need be.
func (gs *Groups) groupFor(config bsonproto.Group) (*group, error) {
	if err := config.CheckBasics(); err != nil {
		return nil, err
	}
	keys := message.Select(config.Prefixes, config.Patterns)
	switch g := gs.byName[config.Name]; {
	case g != nil && g.keys.Equal(keys):
		return g, nil
	case g != nil:
		return nil, fmt.Errorf("the workers of group %q have %v, not %v: give all the same, or stop the others first", g.name, g.keys, keys)
	case len(gs.byName) >= bsonproto.MaxGroups:
		return nil, fmt.Errorf("the queue has %d groups, the most that a queue may have", bsonproto.MaxGroups)
	}
	g := &group{name: config.Name, hash: wire.GroupHash(config.Name), keys: keys, began: time.Now()}
	if gs.byName == nil {
		gs.byName = map[string]*group{}
	}
	gs.byName[g.name] = g
	gs.filter.AddSelection(keys, g)
	return g, nil
}

// remove ends a group that has no worker left, and drops its jobs.
func (gs *Groups) remove(g *group) {
	delete(gs.byName, g.name)
	gs.filter.RemoveSelection(g.keys, g)
	if g.offerAgain != nil {
		g.offerAgain.Stop()
	}
	detail := fmt.Sprintf("the last worker of group %q has left", g.name)
	for _, j := range g.waiting {
		gs.drop(g, j, wire.NoWorker, detail)
	}
	g.waiting = nil
	gs.room.Broadcast()
}

// drop ends a job that has not run here.
func (gs *Groups) drop(g *group, j job, why wire.Rejection, detail string) {
	g.dropped++
	gs.totals.Dropped++
	outcome := calls.Outcome{Rejected: why}
	if j.callID != "" {
		outcome.Body = []byte(detail)
	}
	gs.end(j, outcome)
}

func (gs *Groups) dropTimedOut(g *group, j job) {
	gs.drop(g, j, wire.TimedOut, fmt.Sprintf("the workers of group %q were busy", g.name))
}

// fail ends a job that a worker has had.
func (gs *Groups) fail(g *group, j job, reason []byte) {
	g.failed++
	gs.totals.Failed++
	gs.end(j, calls.Outcome{Dead: true, Body: reason})
}

// end frees a job, and tells its caller, if it has one.
func (gs *Groups) end(j job, outcome calls.Outcome) {
	if b := j.block; b != nil { // A job that was never taken in has none.
		b.jobs--
		if b.jobs == 0 {
			b.lease.Release()
			gs.room.Broadcast()
		}
	}
	if j.callID != "" {
		outcome.CallID = j.callID
		gs.OnOutcome(outcome)
	}
}

// Tick drops the waiting jobs whose calls have timed out. It returns the totals since the last tick.
func (gs *Groups) Tick(now time.Time) (totals Totals) {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	for _, g := range gs.byName {
		g.waiting = slices.DeleteFunc(g.waiting, func(j job) bool {
			if !j.timedOut(now) {
				return false
			}
			g.waitingBytes -= j.cost()
			gs.dropTimedOut(g, j)
			return true
		})
	}
	totals, gs.totals = gs.totals, Totals{}
	return totals
}

// Stats describes the groups, in the order of their names.
func (gs *Groups) Stats(now time.Time) (stats []bsonproto.GroupStats) {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(gs.byName)) {
		g := gs.byName[name]
		s := bsonproto.GroupStats{Name: name, Waiting: int64(len(g.waiting)), Workers: len(g.workers), Failed: g.failed, Dropped: g.dropped}
		if len(g.waiting) > 0 {
			s.OldestMillis = max(now.Sub(g.waiting[0].block.came).Milliseconds(), 0)
		}
		for _, w := range g.workers {
			s.InFlight += int64(len(w.inFlight))
			for _, j := range w.inFlight {
				s.OldestMillis = max(s.OldestMillis, now.Sub(j.block.came).Milliseconds())
			}
		}
		stats = append(stats, s)
	}
	return stats
}

// Busy reports whether any job waits or is in flight.
func (gs *Groups) Busy() bool {
	return slices.ContainsFunc(gs.Stats(time.Now()), func(s bsonproto.GroupStats) bool { return s.Waiting+s.InFlight > 0 })
}
