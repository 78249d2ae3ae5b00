package msglog

import (
	"context"
	"fmt"

	"github.com/roq-go/roq/exchange/internal/record"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/storage/replica"
)

// propose proposes a record that holds no messages. The caller holds the store's lock, so that records
// enter the log in the order in which they were checked.
func (s *Store) propose(l *leadership, r record.Record) error {
	if !s.mayStore(r) {
		return fmt.Errorf("a record of the type %T needs level %d: see 'roqctl cluster status'", r, record.Level(r))
	}
	micros, err := s.stamp(l)
	if err != nil {
		return err
	}
	return s.replica.Propose(l.id, replica.Proposal{Time: micros, Data: record.Encode(r)})
}

// stamp returns the time for the next proposal. It first records any change of the lag, by the same reading of the
// clock, since the lag before an entry is what tells its age. The caller holds the lock.
func (s *Store) stamp(l *leadership) (int64, error) {
	now := s.stampNow()
	err := s.noteLagAt(l, now)
	return s.stampAt(l, now), err
}

// stampAt returns the time for a proposal that is made at now. The log would raise one that is below the last entry's,
// and the place that is remembered for an ID must have the time that readers get.
func (s *Store) stampAt(l *leadership, now int64) int64 {
	l.proposedMicros = max(l.lag.logTime(now), l.proposedMicros, s.log.LastTime())
	return l.proposedMicros
}

// stampNow reads the wall clock. The ageClock sees the reading too, or it could miss a brief step back, and what is
// stamped meanwhile would be old at once.
func (s *Store) stampNow() int64 {
	wall := s.config.Clock.Now()
	s.ageAt(wall)
	return wall.UnixMicro()
}

// mayStore reports whether every host of the cluster can read a record.
func (s *Store) mayStore(r record.Record) bool {
	return record.Level(r) <= max(s.settings.Level, level.First) || len(s.state.usage) > 0 // The log may be ahead of the settings.
}

// batchProposal is a record that holds messages. If delay or values is set, that is the record, and Messages has only
// its publisher and its batch.
type batchProposal struct {
	record.Messages
	delay  *record.Delay
	values *record.Values
	// withIDsOf is the session that the batch comes from, if it has IDs.
	withIDsOf *Session
}

// encode returns the proposal for Raft, but for its time.
func (p batchProposal) encode() replica.Proposal {
	if p.values != nil {
		return replica.Proposal{Data: record.Encode(*p.values)}
	}
	if p.delay != nil {
		return replica.Proposal{Data: record.Encode(*p.delay)}
	}
	return replica.Proposal{Count: p.Batch.Count, Data: record.Encode(p.Messages)}
}

// proposeBatch waits for room in Raft and in memory, and copies a batch into its record. It then takes
// the store's lock, and proposes the record if admit agrees.
func (s *Store) proposeBatch(ctx context.Context, l *leadership, r batchProposal, admit func() (bool, error)) (proposed bool, _ error) {
	if err := s.replica.AwaitCapacity(ctx, l.id); err != nil {
		return false, err
	}
	lease := new(s.config.Memory.Pool(memory.Storing).Lease())
	defer func() {
		if !proposed { // Otherwise it is released when the record is applied.
			lease.Release()
		}
	}()
	if err := lease.Wait(ctx, len(r.Batch.Bytes)); err != nil {
		return false, err
	}
	proposal, count := r.encode(), r.Batch.Count

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.leadership != l {
		return false, ErrNotLeader
	}
	if admitted, err := admit(); !admitted {
		return false, err
	}
	if !l.historyProposed && s.mayStore(record.History{}) { // A leader begins a history before its first batch.
		l.historyProposed = true
		if err := s.propose(l, record.History{ID: newHistoryID()}); err != nil {
			return false, err
		}
	}
	if r.withIDsOf != nil {
		if err := (idKeeper{s, l}).boundTail(int(count)); err != nil {
			return false, err
		}
	}
	micros, err := s.stamp(l)
	if err != nil {
		return false, err
	}
	if session := r.withIDsOf; session != nil {
		if duplicates := session.rememberIDs(micros, r.delay != nil); len(duplicates) > 0 {
			r = r.without(duplicates, session.batch.messages)
			proposal = r.encode()
		}
	}
	proposal.Time, l.proposedOffset = micros, l.proposedOffset+proposal.Count
	if err := s.replica.Propose(l.id, proposal); err != nil {
		return false, err
	}
	l.unappliedLeases, l.unappliedBytes = append(l.unappliedLeases, lease), l.unappliedBytes+int64(len(r.Batch.Bytes))
	if session := l.publishers[r.Publisher]; session != nil {
		session.next += count
	}
	return true, nil
}

// barrier returns nil once all that l has proposed so far is applied. That also shows that no other
// leader had replaced it. It releases the lock while it waits.
func (s *Store) barrier(ctx context.Context, l *leadership) error {
	if l == nil {
		return ErrNotLeader
	}
	if err := s.propose(l, record.Barrier{}); err != nil {
		return err
	}
	l.barriersProposed++
	barriers := l.barriersProposed
	err := s.changed.Until(ctx, &s.mu, func() bool { return s.leadership != l || l.barriersApplied >= barriers })
	if err != nil || s.leadership != l {
		return ErrNotLeader
	}
	return nil
}

// Flush returns nil once all that this leader has proposed so far is stored.
func (s *Store) Flush(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.barrier(ctx, s.leadership)
}
