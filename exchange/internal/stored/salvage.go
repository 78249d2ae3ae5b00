package stored

import (
	"fmt"
	"maps"
	"sort"

	"github.com/roq-go/roq/exchange/internal/jobs"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/storage/commitlog"
	"github.com/roq-go/roq/internal/storage/replica"
)

// Salvage is [replica.Salvage] for an Exchange's log.
func Salvage(config replica.Config, pace func(bytes int64) error) error {
	return replica.Salvage(config, func(l *commitlog.Log, state []byte, applied uint64) ([]byte, error) {
		m := machine{new(Store)}
		if err := m.Restore(state); err != nil {
			return nil, err
		}
		r := salvager{ledger: &m.ledger, applied: applied}
		r.ledger.Start = max(r.ledger.Start, l.Base().Offset)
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
		return m.Checkpoint(), nil
	}, pace)
}

// salvager brings a ledger to the end of a log that has lost entries.
type salvager struct {
	ledger *ledger
	// applied is the last entry that the ledger had to begin with.
	applied uint64
	// lost holds the lost entries that had messages, without their data.
	lost []commitlog.Entry
	// missed is set once the ledger has had to do without an entry.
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
	h, body, err := wire.Parse(e.Data)
	if err != nil || h.Kind == progress && r.missed {
		// The lost entry may have named jobs that a later cursor passes. To run some twice is safe.
		return err
	}
	return r.ledger.apply(e, h, body)
}

// finish drops the jobs whose messages are gone.
func (r *salvager) finish(last commitlog.Point) {
	l := r.ledger
	l.Index, l.Offset = int64(last.Index), last.Offset
	for _, group := range l.groups {
		group.Cursor = max(group.Cursor, l.Start)
		maps.DeleteFunc(group.Jobs, func(offset int64, job jobs.Job) bool {
			i := sort.Search(len(r.lost), func(i int) bool { return r.lost[i].Offset >= offset })
			return job.Copy == nil && (offset <= l.Start || i < len(r.lost) && r.lost[i].Offset-r.lost[i].Count < offset)
		})
	}
}
