package jobs

import (
	"errors"
	"slices"
	"sort"

	"github.com/roq-go/roq/exchange/internal/varints"
)

// Run is a Parked entry, with what has been read of it.
type Run struct {
	Kept
	// Messages are its first jobs, or all. One that the log has lost for good has no Bytes. Next is the job after them, if any.
	Messages []Message
	Next     Stamp

	backlog *backlog
}

// RunJob is a job in the list of a run.
type RunJob struct {
	Stamp
	// Size is that of its message, or 0 in a run of one job, which needs no list.
	Size int64
}

// runList encodes a run's jobs. Each is the difference of its offset, time and size from the one before.
type runList struct {
	bytes []byte
	last  RunJob
	// length counts the jobs, and size the bytes of their messages.
	length, size int
}

func (l *runList) hasRoomFor(m *Message) bool {
	return l.length < maxRunJobs && l.size+len(m.Bytes) <= maxRunBytes
}

func (l *runList) add(m *Message) {
	job := RunJob{m.Stamp, int64(len(m.Bytes))}
	l.bytes = varints.Append(l.bytes, job.Offset-l.last.Offset, job.Time-l.last.Time, job.Size-l.last.Size)
	l.last, l.length, l.size = job, l.length+1, l.size+len(m.Bytes)
}

var errBadList = errors.New("a run of jobs does not match its list")

// Jobs returns the jobs that a run has left, given its ListPart. That is not needed if it has only one.
func (k *Kept) Jobs(list []byte) ([]RunJob, error) {
	if k.Count == 1 {
		return []RunJob{{Stamp: Stamp{k.Offset, k.Time}}}, nil
	}
	all := make([]RunJob, 0, k.Count)
	var job RunJob
	r := varints.NewReader(list)
	for r.Left() > 0 {
		job = RunJob{Stamp{job.Offset + 1 + max(r.Number()-1, 0), job.Time + r.Number()}, job.Size + r.Number()}
		if job.Offset >= k.First {
			all = append(all, job)
		}
	}
	if r.Err() != nil || k.Count == 0 || int64(len(all)) != k.Count || all[0].Offset != k.First || job.Offset != k.Offset {
		return nil, errBadList
	}
	return all, nil
}

// RunsAcross returns up to limit runs that have jobs both up to an offset and after it. A purge or a rewind must
// first have those cut, by ReplaceRun.
func (s *Scheduler) RunsAcross(offset int64, limit int) (runs []Run) {
	for e := range s.kept.after(offset, func(t *totals) bool { return t.parked > 0 && t.oldest.Offset <= offset }) {
		if len(runs) == limit {
			break
		}
		if e.status == Parked && e.first() <= offset {
			s.closeRun(&e)
			runs = append(runs, Run{Kept: s.describe(&e, 0)})
		}
	}
	return runs
}

// ReplaceRun has a run written again, from the Messages of all its jobs, unless it has ended meanwhile. It becomes
// two if it lies across the offset cut. They get a copy if it had one, or if withCopy is set.
func (s *Scheduler) ReplaceRun(run Run, cut int64, withCopy bool) {
	e := s.kept.find(run.Offset)
	if e == nil || e.status != Parked || e.first() < run.First {
		return
	}
	first := e.first()
	withCopy = withCopy || e.sizes[CopyPart] > 0
	left := slices.DeleteFunc(run.Messages, func(m Message) bool { return m.Offset < first || m.Bytes == nil })
	at := sort.Search(len(left), func(i int) bool { return left[i].Offset > cut })
	s.order.dropCache(s.order.backlogs[run.Key])
	s.dropRun(run.Offset)
	for _, messages := range [][]Message{left[:at], left[at:]} {
		if len(messages) == 0 {
			continue
		}
		var list runList
		var batch []byte
		for i := range messages {
			list.add(&messages[i])
			if withCopy {
				batch = append(batch, messages[i].Bytes...)
			}
		}
		s.setPart(s.insertRun(run.Key, messages[0].Stamp, int64(len(messages)), &list), CopyPart, batch)
		s.order.dropCache(s.order.backlogs[run.Key]) // The backlog may be a new one, which expects to have all in its cache.
	}
}
