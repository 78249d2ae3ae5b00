package jobs

import (
	"maps"
	"slices"
)

const (
	// updateBytes is about the size of an update, unless it has one larger copy. A part is read with its whole update.
	updateBytes = 64 << 10
	// describedBytes is about what a job takes in an update, without its parts and its caller.
	describedBytes = 24
	// maxUnrecordedBytes of errors and copies that are not yet applied stop the sending of jobs.
	maxUnrecordedBytes = 4 << 20
	// A round of updates takes at most so many jobs and bytes from a change to many jobs, so that acks need not wait long.
	lazyJobs, lazyBytes = 8192, 1 << 20
)

// recorder is what a scheduler has yet to tell the log. It does so in rounds of one or more updates.
type recorder struct {
	// updateLimit is updateBytes, unless a test wants rounds of many updates.
	updateLimit int
	// changed holds the offsets of the jobs that the next round must describe.
	changed map[int64]struct{}
	// hasLazy is set while the index has other dirty entries, after the offset lazyFrom.
	hasLazy  bool
	lazyFrom int64
	// nextScanFrom, if it is not 0, is the Summary's ScanFrom once those are recorded.
	nextScanFrom int64

	// unsaved holds the parts that no applied update has.
	unsaved map[partKey][]byte
	// unrecordedBytes is the size of the parts that are new since the last round, and recordingBytes that of the ones in it.
	unrecordedBytes, recordingBytes int

	// lastSent is the offset of the newest fresh job that was sent.
	lastSent        int64
	recordedCursor  int64
	recordedSummary Summary // without its ScanFrom
}

type partKey struct {
	offset int64
	part   int
}

// set gives a kept job a status, and has the next round describe it.
func (s *Scheduler) set(e *entry, status Status) {
	s.reset(e, status)
	e.dirty, s.changed[e.offset] = true, struct{}{}
}

// setLazily is set for one of many jobs, which later rounds describe as they have room.
func (s *Scheduler) setLazily(offset int64, status Status) *entry {
	e := s.kept.find(offset)
	s.reset(e, status)
	s.markLazily(e)
	if s.order != nil {
		s.order.steered = true
	}
	return e
}

func (s *Scheduler) reset(e *entry, status Status) {
	if e.status == Rewound {
		s.rewound--
	}
	if status == Rewound {
		s.rewound++
	}
	before, first := e.status, e.first()
	e.status, e.loaded = status, false
	if s.order != nil {
		s.follow(e, before, first)
	}
	delete(s.attempts, e.offset)
	delete(s.callIDs, e.offset)
	delete(s.returned, e.offset)
}

func (s *Scheduler) markLazily(e *entry) {
	if !s.hasLazy || e.offset <= s.lazyFrom {
		s.lazyFrom = e.offset - 1
	}
	e.dirty, s.hasLazy = true, true
}

// setPart gives a job a part, which the next update that describes the job will hold. Until that is
// applied, the entry goes on pointing to the old part, so that the log retains it.
func (s *Scheduler) setPart(e *entry, part int, bytes []byte) {
	key := partKey{e.offset, part}
	e.sizes[part] = uint32(len(bytes))
	s.unrecordedBytes += len(bytes)
	if len(bytes) > 0 {
		s.unsaved[key] = bytes
	} else {
		e.entries[part] = 0
		delete(s.unsaved, key)
	}
}

func (s *Scheduler) describe(e *entry, now int64) Kept {
	k := Kept{Offset: e.offset, Time: e.time, Attempts: int64(e.attempts), Status: e.status, CallID: s.callIDs[e.offset], Key: e.key}
	if e.status == Parked {
		k.Attempts, k.First, k.Count = 0, e.first(), e.runLength()
	} else if e.status == Waiting {
		k.Wait = max(e.due-now, 0)
	} else if a := s.attempts[e.offset]; a != nil {
		k.CallID, k.Fetcher = a.callID, s.recordedFetcher(a)
		if a.ahead {
			k.Attempts = a.recordedNumber()
		}
	}
	for i, size := range e.sizes {
		if size == 0 {
			continue
		}
		k.Parts[i] = Part{Size: int64(size), Entry: e.entries[i]}
		if bytes := s.unsaved[partKey{e.offset, i}]; bytes != nil {
			k.Parts[i].Entry, k.Parts[i].Bytes = 0, bytes
		}
	}
	return k
}

// round collects the updates of one round.
type round struct {
	now, wall int64
	limit     int
	updates   []Update
	// lastBytes is the size of the last update, and bytes that of all.
	lastBytes, bytes int
}

// withRoom returns the update that is to take so many more bytes.
func (r *round) withRoom(bytes int) *Update {
	if len(r.updates) == 0 || r.lastBytes+bytes > r.limit {
		r.updates, r.lastBytes = append(r.updates, Update{Micros: r.wall}), 0
	}
	r.lastBytes += bytes
	r.bytes += bytes
	return &r.updates[len(r.updates)-1]
}

// BeginRound returns the updates that record what has changed since the last round, if anything has. Wall is the
// Unix time. If idle is set, a cursor that has only passed messages which are no jobs counts as a change.
//
// A crash may keep only the first few updates. So all but the last hold back the cursor, and retain
// what either the old Summary or the new one does.
func (s *Scheduler) BeginRound(now, wall int64, idle bool) []Update {
	r := round{now: now, wall: wall, limit: s.updateLimit}
	s.stage(now)
	s.recordChanged(&r)
	s.recordLazy(&r)
	var roster []Update
	if s.order != nil {
		s.beginOrderedRound(&r)
		roster = s.takeRoster(now)
	}
	for _, w := range s.workers {
		w.recording = w.Answers
	}
	s.recordingBytes, s.unrecordedBytes = s.recordingBytes+s.unrecordedBytes, 0

	cursor, summary := s.cursor(), s.summary()
	var scanFrom int64
	if !s.hasLazy {
		scanFrom, s.nextScanFrom = s.nextScanFrom, 0
	}
	newSummary := summary != s.recordedSummary || scanFrom != 0
	newCursor := cursor < s.recordedCursor || cursor > s.recordedCursor && (idle || s.lastSent > s.recordedCursor)
	if len(r.updates) == 0 && !newSummary && !newCursor {
		return roster
	}
	last := r.withRoom(0)
	for i := range r.updates {
		u := &r.updates[i]
		u.Cursor, u.Summary, u.Keeps = min(cursor, s.recordedCursor), s.recordedSummary.covering(summary), newSummary || len(u.Kept) > 0
		if s.order != nil && (u.Keeps || len(r.updates) > 1) {
			u.Keeps, u.Ordered, u.Before, u.More = true, true, int64(i), u != last
		}
	}
	last.Cursor, last.Summary = cursor, summary
	if summary.Jobs > 0 {
		last.Summary.ScanFrom = scanFrom
	}
	s.recordedCursor, s.recordedSummary = cursor, summary
	return append(roster, r.updates...)
}

func (s *Scheduler) summary() Summary {
	if s.kept.len == 0 || !s.config.MayKeep {
		return Summary{}
	}
	t := s.kept.totals()
	return Summary{Jobs: s.kept.len, Bytes: t.bytes, FirstPart: t.part, FirstUncopied: t.uncopied}
}

func (s *Scheduler) recordChanged(r *round) {
	offsets := maps.Keys(s.changed)
	if s.kept.len > 0 { // Neighbours are often read together, so their parts should share an update.
		offsets = slices.Values(slices.Sorted(offsets))
	}
	for offset := range offsets {
		if a := s.attempts[offset]; a != nil && !a.kept {
			u := r.withRoom(describedBytes + len(a.callID))
			if u.Put == nil {
				u.Put = make([]Job, 0, min(len(s.attempts), len(s.changed), r.limit/describedBytes))
			}
			u.Put, a.listed = append(u.Put, Job{Offset: offset, Time: a.Time, Attempts: a.recordedNumber(), CallID: a.callID, Key: a.key, Fetcher: s.recordedFetcher(a)}), true
		} else if e := s.kept.find(offset); e != nil {
			s.recordKept(r, e)
		} else {
			u := r.withRoom(8)
			u.Done = append(u.Done, offset)
		}
	}
	clear(s.changed)
}

func (s *Scheduler) recordLazy(r *round) {
	if !s.hasLazy {
		return
	}
	var offsets []int64
	for e := range s.kept.after(s.lazyFrom, func(t *totals) bool { return t.dirty }) {
		if len(offsets) == lazyJobs {
			break
		}
		if e.dirty {
			offsets = append(offsets, e.offset)
		}
	}
	limit := r.bytes + lazyBytes
	for _, offset := range offsets {
		if r.bytes >= limit {
			return
		}
		s.recordKept(r, s.kept.find(offset))
		s.lazyFrom = offset
	}
	s.hasLazy = len(offsets) == lazyJobs
}

// recordKept describes a kept job. Only now does the job drop the parts that it no longer needs, since
// until now the log's last description of it pointed to them.
func (s *Scheduler) recordKept(r *round, e *entry) {
	if !e.status.IsDead() && e.status != Parked {
		s.setPart(e, ErrorPart, nil)
	}
	if e.status == Gone || e.status == Rewound {
		s.setPart(e, CopyPart, nil)
	}
	k := s.describe(e, r.now)
	u := r.withRoom(describedBytes + len(k.CallID) + len(k.Parts[ErrorPart].Bytes) + len(k.Parts[CopyPart].Bytes))
	listed := !s.config.MayKeep && e.status != Gone
	if s.config.MayKeep {
		u.Kept = append(u.Kept, k)
	}
	if listed {
		u.Put = append(u.Put, k.asListed(r.wall))
	} else if e.listed {
		u.Done = append(u.Done, e.offset)
	}
	e.dirty, e.listed = false, listed
	if e.status == Gone {
		s.kept.remove(e.offset)
	}
}

func (k Kept) asListed(wall int64) Job {
	j := Job{
		Offset: k.Offset, Time: k.Time, Attempts: k.Attempts, Dead: k.Status.IsDead(), CallID: k.CallID,
		Error: string(k.Parts[ErrorPart].Bytes), Copy: k.Parts[CopyPart].Bytes,
	}
	if k.Status != Running {
		j.NotBefore = max(wall+k.Wait, 1)
	}
	return j
}

// EndRound must follow each BeginRound, once its updates are applied, with the indexes of their entries.
func (s *Scheduler) EndRound(updates []Update, indexes []int64) {
	for i, u := range updates {
		for _, k := range u.Kept {
			for part, p := range k.Parts {
				key := partKey{k.Offset, part}
				if len(p.Bytes) > 0 && len(s.unsaved[key]) > 0 && &s.unsaved[key][0] == &p.Bytes[0] { // It has not been replaced since.
					s.kept.find(k.Offset).entries[part] = indexes[i]
					delete(s.unsaved, key)
				}
			}
		}
	}
	s.recordingBytes = 0
	if s.order != nil {
		s.endOrderedRound()
	}
	for _, w := range s.workers {
		if w.recorded != w.recording {
			w.recorded = w.recording
			w.Recorded(w.recorded)
		}
	}
}

// Behind reports whether the last round has left some changes for later ones.
func (s *Scheduler) Behind() bool { return s.hasLazy }
