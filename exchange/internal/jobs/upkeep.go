package jobs

import "cmp"

// Upkeep is what a group must write again at the log's end, so that retention can go on.
type Upkeep struct {
	// CopyUpTo is the offset up to which kept jobs need a copy of their message.
	CopyUpTo int64
	// CarryBefore is the index before which no part may stay.
	CarryBefore int64
	// ScanFrom, if it is not 0, is an index from which on all kept jobs are to be described anew.
	ScanFrom int64
}

// Wants reports whether a part of a job must be written again.
func (u Upkeep) Wants(job Kept, part int) bool {
	p := job.Parts[part]
	return p.Entry != 0 && p.Entry < u.CarryBefore || part == CopyPart && p.Size == 0 && cmp.Or(job.First, job.Offset) <= u.CopyUpTo
}

// ToCarry returns up to limit jobs after an offset that have a part which upkeep wants.
func (s *Scheduler) ToCarry(upkeep Upkeep, offset int64, limit int) (jobs []Kept) {
	for e := range s.kept.after(offset, func(t *totals) bool { return t.uncopied <= upkeep.CopyUpTo || t.part < upkeep.CarryBefore }) {
		if len(jobs) == limit {
			break
		}
		if k := s.describe(&e, 0); e.status != Gone && e.status != Rewound && (upkeep.Wants(k, ErrorPart) || upkeep.Wants(k, CopyPart)) {
			s.closeRun(&e)
			jobs = append(jobs, k)
		}
	}
	return jobs
}

// IsCurrent reports whether a job still has a part as it was described.
func (s *Scheduler) IsCurrent(job Kept, part int) bool {
	e := s.kept.find(job.Offset)
	if e == nil || e.status == Gone || e.status == Rewound || (e.status == Parked) != (job.Status == Parked) {
		return false
	}
	now, then := s.describe(e, 0).Parts[part], job.Parts[part]
	return now.Entry == then.Entry && now.Size == then.Size
}

// Carry has a part of a job from ToCarry written again, unless that has changed meanwhile. It keeps bytes.
// A run goes to [Scheduler.ReplaceRun] instead.
func (s *Scheduler) Carry(job Kept, part int, bytes []byte) {
	if s.IsCurrent(job, part) {
		e := s.kept.find(job.Offset)
		s.setPart(e, part, bytes)
		e.dirty, s.changed[e.offset] = true, struct{}{}
	}
}

// Rewrite has every kept job described anew, so that the next leader need not read the log before
// scanFrom. That must be no later than the index of the next update.
func (s *Scheduler) Rewrite(scanFrom int64) {
	for e := range s.kept.after(0, allPages) {
		s.markLazily(s.kept.find(e.offset))
	}
	s.nextScanFrom = scanFrom
}
