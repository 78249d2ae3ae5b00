package msglog

import (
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
	restored, err := decodeState(saved)
	if err != nil {
		return nil, err
	}
	r := salvager{state: &restored, applied: applied}
	r.state.Start = max(r.state.Start, l.Base().Offset)
	for next, end := l.Base().Index+1, l.Last().Index+1; next < end; {
		entries, err := l.Read(next, end, readSize)
		if err == nil {
			err = pace(readSize)
		}
		if err != nil {
			return nil, err
		}
		for _, e := range entries {
			if err := r.replay(e); err != nil {
				return nil, fmt.Errorf("record %d: %w", e.Index, err)
			}
		}
		next += uint64(len(entries))
	}
	r.finish(l.Last())
	return restored.encode(), nil
}

// salvager brings a state to the end of a log that has lost entries.
type salvager struct {
	state *state
	// applied is the index of the last entry that the checkpoint covers.
	applied uint64
	// lost holds the lost entries that had messages, without their data.
	lost []commitlog.Entry
	// missed is set once an entry that the state needed was lost.
	missed bool
}

func (r *salvager) replay(e commitlog.Entry) error {
	if e.Type == replica.TypeLost && e.Count > 0 {
		r.lost = append(r.lost, commitlog.Entry{Offset: e.Offset, Count: e.Count})
	}
	if e.Index <= r.applied {
		return nil
	}
	r.missed = r.missed || e.Type == replica.TypeLost
	if e.Type != replica.TypeProposal {
		return nil
	}
	decoded, err := record.Decode(e.Data)
	if _, progress := decoded.(record.Progress); err != nil || progress && r.missed {
		// The lost entry may have named jobs that a later cursor passes. To run some twice is safe.
		return err
	}
	return r.state.apply(e, decoded)
}

// finish drops the jobs whose messages are gone.
func (r *salvager) finish(last commitlog.Point) {
	s := r.state
	s.Index, s.Offset = int64(last.Index), last.Offset
	for _, group := range s.groups {
		group.Cursor = max(group.Cursor, s.Start)
		maps.DeleteFunc(group.Jobs, func(offset int64, job jobs.Job) bool {
			i := sort.Search(len(r.lost), func(i int) bool { return r.lost[i].Offset >= offset })
			return job.Copy == nil && (offset <= s.Start || i < len(r.lost) && r.lost[i].Offset-r.lost[i].Count < offset)
		})
	}
}
