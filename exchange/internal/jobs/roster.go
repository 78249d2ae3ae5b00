package jobs

import (
	"maps"
	"slices"
)

const (
	// maxRoster bounds a record of the roster. A longer one is recorded as one worker that never returns.
	maxRoster = 1024
	// anonymous is the ID of a worker that cannot be recognized.
	anonymous = 0
)

// roster tells an ordered group's next leader which workers may be running the attempts that it inherits. Once all of those
// have come back and claimed theirs, the others were never sent, and need not wait for the ack timeout.
type roster struct {
	// awaited has the last leader's workers that have not come back, until awaitedUntil.
	awaited      []int64
	awaitedUntil int64
	// departed says of each worker that has left with jobs until when it may be running them.
	departed map[int64]int64
	// rosterChanged makes the next round begin with the roster.
	rosterChanged bool
}

// enlist gives a new connection no job until a round has listed it, which a leader that has been replaced cannot do.
func (o *order) enlist(w *Worker) {
	w.listedBy, o.rosterChanged = o.round+1, true
}

// listedWorkers returns the workers that may be sent jobs. Those that have joined last come last.
func (s *Scheduler) listedWorkers() []*Worker {
	n := len(s.workers)
	for n > 0 && !s.order.isListed(s.workers[n-1]) {
		n--
	}
	return s.workers[:n]
}

func (o *order) isListed(w *Worker) bool { return w.listedBy <= o.endedRound }

// delist keeps a worker that has left in the roster for as long as the attempts wait for it.
func (o *order) delist(w *Worker, until int64) {
	if until > o.departed[w.ID] {
		o.departed[w.ID] = until
	}
	o.rosterChanged = true
}

// Claimed notes that w has answered or claimed every job of its earlier connections.
func (s *Scheduler) Claimed(w *Worker) {
	o := s.order
	if o == nil || w.ID == anonymous || !slices.Contains(o.awaited, w.ID) {
		return
	}
	o.awaited = slices.DeleteFunc(o.awaited, func(id int64) bool { return id == w.ID })
	s.releaseUnsent()
}

// releaseUnsent gives back the inherited attempts that nobody has claimed, if no worker is awaited.
func (s *Scheduler) releaseUnsent() {
	if len(s.order.awaited) > 0 {
		return
	}
	for _, a := range s.attempts {
		if a.inherited {
			s.giveBack(a)
		}
	}
}

// takeRoster returns the update that a round must begin with, if any.
func (s *Scheduler) takeRoster(now int64) []Update {
	o := s.order
	before := len(o.awaited) + len(o.departed)
	maps.DeleteFunc(o.departed, func(_, until int64) bool { return until <= now })
	if o.awaitedUntil <= now {
		o.awaited = nil
	}
	if !o.rosterChanged && len(o.awaited)+len(o.departed) == before {
		return nil
	}
	o.rosterChanged = false
	ids := slices.AppendSeq(slices.Clone(o.awaited), maps.Keys(o.departed))
	for _, w := range s.workers {
		ids = append(ids, w.ID)
	}
	slices.Sort(ids)
	ids = slices.Compact(ids)
	if len(ids) > maxRoster {
		ids = []int64{anonymous}
	}
	return []Update{{IsRoster: true, Roster: ids}}
}
