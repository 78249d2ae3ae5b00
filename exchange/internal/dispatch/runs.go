package dispatch

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/roq-go/roq/exchange/internal/jobs"
	"github.com/roq-go/roq/exchange/internal/msglog"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/storage/commitlog"
)

// This file reads the runs in which an ordered group has parked its keys' backlogs.

const (
	// loadBytes is about how much of the runs is read at a time to be sent, and rewriteBytes how much to be written again.
	// The jobs of many keys lie mixed in the log, so the more runs are read together, the less often a batch is.
	loadBytes, rewriteBytes = 1 << 20, 3 << 20
	wholeRun, noCut         = math.MaxInt, math.MaxInt64
)

// loadRuns reads the first jobs of the runs whose turn has come.
func (d *Dispatcher) loadRuns() error {
	for d.wantsRuns.Wait(d.Context()) {
		var runs []jobs.Run
		var each int
		d.inspect(func(s *jobs.Scheduler, _ int64) {
			if s.WantsRuns() {
				runs, each = s.RunsToLoad(jobsPerRead)
			}
		})
		if len(runs) == 0 {
			continue
		}
		slices.SortFunc(runs, func(a, b jobs.Run) int { return cmp.Compare(a.Offset, b.Offset) }) // Neighbours often share an update.
		loadedSome := false
		err := d.reading(d.Context(), d.ahead.pool, func(r *keptReader) error {
			if _, err := r.readRuns(runs, each, loadBytes); err != nil {
				return err
			}
			loadedSome = slices.ContainsFunc(runs, isRead)
			d.Do(func(s *jobs.Scheduler, now int64) { s.LoadRuns(runs, now) })
			return nil
		})
		if err != nil {
			return err
		}
		if !loadedSome { // They await a repair.
			_ = clock.Sleep(d.Context(), tickInterval) // The loop ends with the context.
		}
	}
	return nil
}

func isRead(run jobs.Run) bool { return len(run.Messages) > 0 }

// original is a job of a run that has no copy.
type original struct {
	run *jobs.Run
	at  int
}

// readRuns gives the first of some runs the messages of up to so many jobs each, and returns how many runs it has tried,
// which take about so many bytes. A run that has changed, or awaits a repair, gets none.
func (r *keptReader) readRuns(runs []jobs.Run, each int, bytes int64) (tried int, _ error) {
	var originals []original
	share := bytes / int64(len(runs))
	if each == wholeRun {
		share = math.MaxInt64
	}
	for ; tried < len(runs) && bytes > 0; tried++ {
		run := &runs[tried]
		size, err := r.readRun(run, each, share)
		if isPassing(err) {
			run.Messages = nil
		} else if err != nil {
			return 0, fmt.Errorf("the jobs %d to %d: %w", run.First, run.Offset, err)
		}
		bytes -= size
		if run.Count > 1 && run.Parts[jobs.CopyPart].Size == 0 {
			for at := range run.Messages {
				originals = append(originals, original{run, at})
			}
		}
	}
	offset := func(o original) int64 { return o.run.Messages[o.at].Offset }
	slices.SortFunc(originals, func(a, b original) int { return cmp.Compare(offset(a), offset(b)) })
	for _, o := range originals {
		if !isRead(*o.run) {
			continue
		}
		if err := r.readOriginal(o.run, o.at); isPassing(err) {
			o.run.Messages = nil
		} else if err != nil {
			return 0, err
		}
	}
	return tried, nil
}

// readRun gives a run its first jobs, so many or so many bytes of them, and returns their size. It leaves out the
// messages that lie scattered in the log.
func (r *keptReader) readRun(run *jobs.Run, each int, share int64) (size int64, err error) {
	var list []byte
	if run.Count > 1 {
		list, err = r.part(run.Kept, jobs.ListPart)
	}
	if err != nil {
		return 0, err
	}
	listed, err := run.Jobs(list)
	if err != nil {
		return 0, err
	}
	for _, job := range listed {
		if len(run.Messages) == each || size > share {
			run.Next = job.Stamp
			break
		}
		run.Messages, size = append(run.Messages, jobs.Message{Stamp: job.Stamp, Key: run.Key}), size+job.Size
	}
	if run.Parts[jobs.CopyPart].Size > 0 {
		err = r.readCopy(run)
	} else if run.Count == 1 {
		err = r.readOriginal(run, 0)
	}
	return max(size, int64(len(run.Messages[0].Bytes))), err
}

// readCopy fills in a run's messages. Its copy also has those of the jobs that have left it since.
func (r *keptReader) readCopy(run *jobs.Run) error {
	bytes, err := r.part(run.Kept, jobs.CopyPart)
	if err != nil {
		return err
	}
	var all [][]byte
	var messages message.Reader
	for messages.Reset(message.Batch{Bytes: bytes}); messages.Next(); {
		all = append(all, messages.Encoded())
	}
	gone := len(all) - int(run.Count)
	if gone < 0 {
		return message.ErrMalformed
	}
	for i := range run.Messages {
		r.fill(&run.Messages[i], all[gone+i])
	}
	return nil
}

// readOriginal fills in one of a run's messages, unless that is lost for good.
func (r *keptReader) readOriginal(run *jobs.Run, at int) error {
	bytes, err := r.original(run.Messages[at].Offset)
	switch {
	case err == nil:
		r.fill(&run.Messages[at], bytes)
	case commitlog.IsHole(err):
		err = errAwaitsRepair
	case errors.Is(err, msglog.ErrLost):
		err = errChanged
		r.inspect(func(s *jobs.Scheduler, _ int64) {
			if s.IsCurrent(run.Kept, jobs.CopyPart) {
				err = nil
			}
		})
	}
	return err
}

// fill gives a job its message, in memory of its own.
func (r *keptReader) fill(m *jobs.Message, encoded []byte) {
	m.Bytes = slices.Clone(encoded)
	var messages message.Reader
	messages.Reset(message.Batch{Bytes: m.Bytes})
	messages.Next()
	r.annotate(m, messages.Publisher())
}

// rewriteRuns writes some runs again, as [jobs.Scheduler.ReplaceRun] says. It reports whether it could read any.
func (r *keptReader) rewriteRuns(runs []jobs.Run, cut int64, withCopy bool) (readSome bool, _ error) {
	for len(runs) > 0 {
		tried, err := r.readRuns(runs, wholeRun, rewriteBytes)
		if err != nil {
			return false, err
		}
		r.Do(func(s *jobs.Scheduler, _ int64) {
			for _, run := range runs[:tried] {
				if isRead(run) {
					readSome = true
					s.ReplaceRun(run, cut, withCopy)
				}
			}
		})
		clear(runs[:tried])
		runs = runs[tried:]
		if err := r.Commit(); err != nil {
			return false, err
		}
	}
	return readSome, nil
}

// maxFruitlessCuts is how often in a row runs may prove unreadable. One that has only changed is readable the next time.
const maxFruitlessCuts = 8

// doAt is [Dispatcher.Do] for a change that treats the jobs up to an offset otherwise than those after it. It returns
// once that is replicated.
func (d *Dispatcher) doAt(offset int64, change func(s *jobs.Scheduler)) error {
	for fruitless := 0; fruitless < maxFruitlessCuts; fruitless++ {
		d.awaitAhead()
		var across []jobs.Run
		d.Do(func(s *jobs.Scheduler, _ int64) {
			across = s.RunsAcross(offset, jobsPerRead)
			if len(across) == 0 {
				change(s)
			}
		})
		if len(across) == 0 {
			return d.Commit()
		}
		err := d.reading(d.Context(), d.ahead.pool, func(r *keptReader) error {
			readSome, err := r.rewriteRuns(across, offset, false)
			if readSome {
				fruitless = 0
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return fmt.Errorf("a job of the group %s cannot be read: %w", d.group.Config.Name, errAwaitsRepair)
}
