package msglog

import (
	"cmp"
	"fmt"
	"maps"
	"sort"

	"github.com/roq-go/roq/exchange/internal/jobs"
	"github.com/roq-go/roq/exchange/internal/record"
	"github.com/roq-go/roq/internal/storage/commitlog"
	"github.com/roq-go/roq/internal/storage/replica"
)

// Salvage is [replica.Salvage] for an Exchange's log.
func Salvage(config replica.Config, pace func(bytes int64) error) error {
	return replica.Salvage(config, func(l *commitlog.Log, saved []byte, applied uint64) ([]byte, error) {
		return replayLog(l, saved, applied, pace)
	}, pace)
}

// replayLog returns the checkpoint at the end of a salvaged log, given the one at the index applied.
func replayLog(l *commitlog.Log, saved []byte, applied uint64, pace func(bytes int64) error) ([]byte, error) {
	s, err := decodeState(saved)
	if err != nil {
		return nil, err
	}
	s.TrimmedUpTo = max(s.TrimmedUpTo, l.Base().Offset)
	var lost []commitlog.Entry // those that had messages, without their data
	missed := false            // whether an entry that the state needed was lost
	var delaysFrom int64
	var forIDs idSalvage
	for next, end := l.Base().Index+1, l.Last().Index+1; next < end; {
		entries, err := l.Read(next, end, readSize)
		if err == nil {
			err = pace(readSize)
		}
		if err != nil {
			return nil, err
		}
		for _, e := range entries {
			forIDs.see(e)
			if e.Type == replica.TypeLost && e.Count > 0 {
				lost = append(lost, commitlog.Entry{Offset: e.Offset, Count: e.Count})
			}
			if !missed && e.Index > applied && e.Type == replica.TypeLost {
				missed, delaysFrom = true, cmp.Or(s.delayed.From, int64(e.Index))
			}
			if e.Index <= applied || e.Type != replica.TypeProposal {
				continue
			}
			r, err := record.Decode(e.Data)
			// A lost entry may have named jobs that a later cursor passes. To run some twice is safe.
			if err == nil && (!missed || !isProgress(r)) {
				err = s.apply(e, r)
			}
			if err != nil {
				return nil, fmt.Errorf("record %d: %w", e.Index, err)
			}
		}
		next += uint64(len(entries))
	}
	s.Index, s.Offset = int64(l.Last().Index), l.Last().Offset
	s.dropLostJobs(lost)
	forIDs.extendTail(&s.ids, l.Base())
	if missed && s.delayed.LastNumber > 0 { // The count may be wrong, and the first leader reads the log to correct it.
		s.delayed.Count, s.delayed.From = max(s.delayed.Count, 1), delaysFrom
	}
	return s.encode(), nil
}

func isProgress(r record.Record) bool {
	switch r.(type) {
	case record.Progress, record.Keep:
		return true
	default:
		return false
	}
}

// dropLostJobs drops the jobs whose messages are deleted, or were in the lost entries.
func (s *state) dropLostJobs(lost []commitlog.Entry) {
	for _, group := range s.groups {
		group.Cursor = max(group.Cursor, s.TrimmedUpTo)
		maps.DeleteFunc(group.Jobs, func(offset int64, job jobs.Job) bool {
			i := sort.Search(len(lost), func(i int) bool { return lost[i].Offset >= offset })
			return job.Copy == nil && (offset <= s.TrimmedUpTo || i < len(lost) && lost[i].Offset-lost[i].Count < offset)
		})
	}
}
