package jobs

import (
	"cmp"
	"slices"

	"github.com/roq-go/roq/internal/protocol/keyspace"
)

const (
	// A run has at most so many jobs, and so many bytes of messages unless it has only one.
	maxRunJobs, maxRunBytes = 1024, 256 << 10
	// maxRunRounds is in how many rounds a run may grow. Each of them writes its whole list.
	maxRunRounds = 32
	// cacheBytes bounds the parked jobs that are kept in memory, which only saves reading them again. Each counts
	// cachedOverhead beside its message.
	cacheBytes, cachedOverhead = 8 << 20, 128
	// maxCachedJobs is the most of one key.
	maxCachedJobs = 64
)

// backlog is the jobs of one key that wait for their turn.
type backlog struct {
	key keyspace.Hash
	// offsets are those of its entries in the index, in order.
	offsets []int64
	state   backlogState
	// refusedAt is the offset that MayRun has refused last, while it is in keys.refused.
	refusedAt int64
	// cache has the first of its parked jobs, or all if isCached is set. Otherwise uncached is the job after them, if that is
	// in the same run.
	cache    []Message
	isCached bool
	uncached Stamp
	// open is nil unless its last entry is a run that may grow.
	open *openRun
}

type backlogState uint8

const (
	idle       backlogState = iota // another of the key's jobs has the turn
	queued                         // it is in keys.queued
	loading                        // its first job is to be read
	refused                        // by MayRun
	behindDead                     // its first job is dead
)

// openRun is a run as it is built.
type openRun struct {
	runList
	// rounds counts those that have described it.
	rounds int
	// unknownIn is the number of the next round if no record knows of its entry yet.
	unknownIn int64
}

// enter adds an entry to its key's backlog.
func (o *order) enter(e *entry) *backlog {
	b := o.backlogs[e.key]
	if b == nil {
		b = &backlog{key: e.key, isCached: true}
		o.backlogs[e.key] = b
	}
	at, _ := slices.BinarySearch(b.offsets, e.offset)
	if e.status != Parked && at == len(b.offsets) {
		b.open = nil
	}
	b.offsets = slices.Insert(b.offsets, at, e.offset)
	return b
}

func (o *order) remove(e *entry) {
	b := o.backlogs[e.key]
	if b == nil {
		return
	}
	if b.open != nil && b.open.last.Offset == e.offset {
		b.open = nil
	}
	switch at, found := slices.BinarySearch(b.offsets, e.offset); {
	case !found:
	case at == 0:
		b.offsets = b.offsets[1:]
	default:
		b.offsets = slices.Delete(b.offsets, at, at+1)
	}
}

// park puts a fresh job at the end of its key's backlog. MayBeSoon says that its turn may come soon.
func (s *Scheduler) park(m *Message, mayBeSoon bool) {
	o, b := s.order, s.order.backlogs[m.Key]
	if m.Offset <= s.furthestSent && s.parkAgain(m, b) {
		return
	}
	first, length, run := m.Stamp, int64(1), new(openRun)
	if b != nil && b.open != nil && b.open.rounds < maxRunRounds && b.open.hasRoomFor(m) {
		before := s.kept.peek(b.open.last.Offset)
		first, length, run = Stamp{before.first(), before.time}, before.runLength()+1, b.open
	}
	before, isUnknown := run.last.Offset, run.unknownIn == o.round+1
	run.add(m)
	run.unknownIn = 0
	if m.Offset > s.furthestSent {
		run.unknownIn = o.round + 1
	}
	s.insertRun(m.Key, first, length, &run.runList)
	b = o.backlogs[m.Key]
	b.open = run
	switch {
	case before == 0:
	case isUnknown:
		s.forgetRun(before)
	default:
		s.dropRun(before)
		run.rounds++
	}
	o.cacheParked(b, m, mayBeSoon)
}

// parkAgain reports whether it has dealt with a fresh job that the group knows from before a rewind.
func (s *Scheduler) parkAgain(m *Message, b *backlog) bool {
	if a := s.attempts[m.Offset]; a != nil && !a.report {
		s.setRunning(a, Rerun)
		return true
	}
	if e := s.kept.find(m.Offset); e != nil && e.status == Rewound {
		s.block(e)
		return true
	}
	return b != nil && m.Offset <= b.offsets[len(b.offsets)-1] // A run has it, which a salvage has left across the cursor.
}

// insertRun keeps the last so many jobs of a list as a run.
func (s *Scheduler) insertRun(key keyspace.Hash, first Stamp, length int64, list *runList) *entry {
	offset := list.last.Offset
	e := s.entryFor(key, offset)
	e.setRun(first, length)
	if length > 1 {
		s.setPart(e, ListPart, list.bytes)
	}
	s.set(e, Parked)
	return e
}

// entryFor returns an entry without parts, for a job that has none or whose own is Gone. Its status must then be set.
func (s *Scheduler) entryFor(key keyspace.Hash, offset int64) *entry {
	e := s.kept.find(offset)
	if e == nil {
		e = s.kept.insert(offset)
		e.status = Gone
		_, e.listed = s.changed[offset] // The end of the job's last run may not be recorded yet.
	}
	e.key, s.furthestSent = key, max(s.furthestSent, offset)
	s.dropParts(e)
	return e
}

func (s *Scheduler) dropParts(e *entry) {
	for part, size := range e.sizes {
		if size > 0 {
			s.setPart(e, part, nil)
		}
	}
}

// dropRun ends the run at an offset. Its parts can go at once, since the round that says so describes it too.
func (s *Scheduler) dropRun(offset int64) {
	e := s.kept.find(offset)
	s.set(e, Gone)
	s.dropParts(e)
}

// forgetRun is dropRun for one that no round has described.
func (s *Scheduler) forgetRun(offset int64) {
	e := s.kept.find(offset)
	s.order.remove(e)
	s.unrecordedBytes -= int(e.sizes[ListPart])
	s.dropParts(e)
	delete(s.changed, offset)
	s.kept.remove(offset)
}

// closeRun keeps an entry from growing, if it is a run, so that it stays as it is described.
func (s *Scheduler) closeRun(e *entry) {
	if e.status != Parked {
		return
	}
	if b := s.order.backlogs[e.key]; b.open != nil && b.open.last.Offset == e.offset {
		b.open = nil
	}
}

// takeFromRun takes a backlog's first job out of its cache and its run, which is e. It returns the job, and
// whether the run has a copy of it, so that the original may be gone.
func (s *Scheduler) takeFromRun(b *backlog, e *entry) (m Message, copied bool) {
	o := s.order
	m, b.cache[0] = b.cache[0], m
	b.cache, o.cachedBytes, copied = b.cache[1:], o.cachedBytes-cachedSize(&m), e.sizes[CopyPart] > 0
	if e.runLength() == 1 {
		s.dropRun(e.offset)
		return m, copied
	}
	next := b.uncached
	if len(b.cache) > 0 {
		next = b.cache[0].Stamp
	}
	o.noteEnd(m.Key, m.Offset)
	e.setRun(next, e.runLength()-1)
	e.dirty, s.changed[e.offset] = true, struct{}{}
	return m, copied
}

func cachedSize(m *Message) int { return len(m.Bytes) + cachedOverhead }

// cacheParked keeps a job that has just been parked in memory, if all before it are, and there is room.
func (o *order) cacheParked(b *backlog, m *Message, mayBeSoon bool) {
	switch {
	case !b.isCached:
	case mayBeSoon && len(b.cache) < maxCachedJobs && len(m.Bytes) <= maxRunBytes && o.cachedBytes < cacheBytes:
		cached := *m
		cached.Bytes = slices.Clone(m.Bytes) // Otherwise it might keep a whole batch in memory.
		b.cache, o.cachedBytes = append(b.cache, cached), o.cachedBytes+cachedSize(m)
	default:
		b.isCached, b.uncached = false, m.Stamp
	}
}

func (o *order) dropCache(b *backlog) {
	for i := range b.cache {
		o.cachedBytes -= cachedSize(&b.cache[i])
	}
	b.cache, b.isCached = nil, false
}

func (s *Scheduler) dropCaches() {
	if o := s.order; o.cachedBytes > 0 {
		for _, b := range o.backlogs {
			o.dropCache(b)
		}
	}
}

// WantsRuns reports whether [Scheduler.RunsToLoad] is worth a call.
func (s *Scheduler) WantsRuns() bool {
	return s.order != nil && len(s.order.toLoad) > 0 && s.mayStage()
}

// RunsToLoad returns up to limit runs whose first job has its key's turn, and how many jobs to read of each. Every one
// of them must be given to LoadRuns.
func (s *Scheduler) RunsToLoad(limit int) (runs []Run, each int) {
	o := s.order
	for len(o.toLoad) > 0 && len(runs) < limit {
		b := popBacklog(&o.toLoad)
		if b.state != loading {
			continue
		}
		if e := s.kept.peek(b.offsets[0]); e.status == Parked {
			s.closeRun(e)
			runs = append(runs, Run{Kept: s.describe(e, 0), backlog: b})
		} else {
			o.setState(b, idle)
			s.wake(b)
		}
	}
	if o.cachedBytes >= cacheBytes {
		return runs, 1
	}
	const jobsPerLoad = 4096
	return runs, min(max(jobsPerLoad/cmp.Or(len(runs), 1), 1), maxCachedJobs)
}

// LoadRuns takes what has been read of runs, and keeps the messages' Bytes. A run without messages is asked for again.
func (s *Scheduler) LoadRuns(runs []Run, now int64) {
	o := s.order
	for _, run := range runs {
		b := run.backlog
		if b.state != loading || o.backlogs[b.key] != b {
			continue
		}
		o.setState(b, idle)
		e := s.kept.peek(b.offsets[0])
		_, busy := o.turns[b.key]
		isSame := e.status == Parked && e.offset == run.Offset && e.first() == run.First && e.runLength() == run.Count
		if len(run.Messages) == 0 || !isSame || busy || s.unloaded || o.steered {
			s.wake(b)
			continue
		}
		o.dropCache(b)
		b.cache, b.uncached = run.Messages, run.Next
		for i := range b.cache {
			o.cachedBytes += cachedSize(&b.cache[i])
		}
		s.giveTurn(b, now)
	}
}

func popBacklog(list *[]*backlog) (b *backlog) {
	b, (*list)[0] = (*list)[0], nil
	*list = (*list)[1:]
	return b
}
