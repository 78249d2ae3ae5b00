package dispatch

import (
	"time"

	"github.com/roq-go/roq/exchange/internal/jobs"
	"github.com/roq-go/roq/internal/notify"
)

// restTime is the least time between two rounds that nothing waits for. A job that is sent and acked within it costs the
// log nothing, and a publisher seldom finds the disk busy with a round.
const restTime = 5 * time.Millisecond

// rounds is a dispatcher's progress in recording. It has one round of updates in flight at a time, so the next
// covers all the acks that came during an fsync.
type rounds struct {
	// begun counts the rounds. If open is set, the last of them has not ended, and has these updates.
	begun   int64
	open    bool
	updates []jobs.Update
	// leavesNothing says that the open round has all changes from before it began.
	leavesNothing bool
	// settled is the number of the last round that has ended and left nothing, and wanted that of the
	// last which a Commit waits for.
	settled, wanted int64
	ended           notify.Cond
	// resting is set until rested fires.
	resting bool
	rested  *time.Timer
}

// advance ends the open round if it is applied, and begins the next. Idle is as for
// [jobs.Scheduler.BeginRound]. The caller holds the lock.
func (d *Dispatcher) advance(s *jobs.Scheduler, now int64, idle bool) error {
	r := &d.rounds
	if !d.endRound(s) || r.resting && r.wanted <= r.settled {
		return nil
	}
	r.updates = s.BeginRound(now, d.all.Clock.Now().UnixMicro(), idle || r.wanted > r.settled)
	r.begun, r.open, r.leavesNothing = r.begun+1, true, !s.Behind()
	if len(r.updates) == 0 {
		d.endRound(s)
		return nil
	}
	if r.leavesNothing && !d.group.Config.Ordered { // An ordered group's jobs wait for the rounds.
		r.resting = true
		r.rested.Reset(restTime)
	}
	return d.group.Record(r.updates)
}

// endRound reports whether all updates are applied, and if so ends the open round.
func (d *Dispatcher) endRound(s *jobs.Scheduler) bool {
	r := &d.rounds
	indexes, all := d.group.Applied()
	if !all || !r.open {
		return all
	}
	s.EndRound(r.updates, indexes)
	r.open, r.updates = false, nil
	if r.leavesNothing {
		r.settled = r.begun
		r.ended.Broadcast()
	}
	return true
}

// Commit returns nil once all that the scheduler has done so far is replicated. It fails when the group's context ends.
func (d *Dispatcher) Commit() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	r := &d.rounds
	round := r.begun + 1
	r.wanted = round
	d.group.Changed.Notify()
	return r.ended.Until(d.Context(), &d.mu, func() bool { return r.settled >= round })
}

// handOver records what the next leader needs in order to repeat no job, and stops the scheduler. The workers
// send that leader the answers that come after this, since none of those is reported as recorded.
func (d *Dispatcher) handOver() {
	d.inspect(func(s *jobs.Scheduler, now int64) {
		s.Unload()                                                                 // Otherwise the next leader would take an ordered group's staged attempts for sent.
		_ = d.group.Record(s.BeginRound(now, d.all.Clock.Now().UnixMicro(), true)) // If the lead is lost already, jobs may run twice.
		d.scheduler = nil
	})
}
