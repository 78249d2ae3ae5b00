package msglog

import (
	"cmp"
	"context"
	"fmt"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/record"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/storage/replica"
	"github.com/roq-go/roq/internal/units"
)

// The functions that propose are called with the store's lock held, so that records enter the log in
// the order in which they were checked.

// propose proposes a record that holds no messages.
func (s *Store) propose(l *leadership, r record.Record) error {
	if !s.mayStore(r) {
		return fmt.Errorf("a record of the type %T needs level %d: see 'roqctl cluster status'", r, record.Level(r))
	}
	return s.replica.Propose(l.id, replica.Proposal{Time: s.config.Clock.Now().UnixMicro(), Data: r.Encode()})
}

// mayStore reports whether every host of the cluster can read a record.
func (s *Store) mayStore(r record.Record) bool {
	return record.Level(r) <= max(s.settings.Level, level.First)
}

// encodedBatch is a [record.Messages] that is ready to be proposed.
type encodedBatch struct {
	data  []byte
	count int64
	// lease counts data in the memory budget, until the record is applied.
	lease *memory.Lease
}

// encodeBatch waits for memory, and copies a batch into its record. It is called without the lock.
func (s *Store) encodeBatch(ctx context.Context, r record.Messages) (encodedBatch, error) {
	lease := new(s.config.Memory.Pool(memory.Storing).Lease())
	if err := lease.Wait(ctx, len(r.Batch.Frames)); err != nil {
		lease.Release()
		return encodedBatch{}, err
	}
	return encodedBatch{r.Encode(), r.Batch.Count, lease}, nil
}

// proposeBatch proposes a batch. If it succeeds, it takes over the batch's lease. A leader begins a
// history before its first batch.
func (s *Store) proposeBatch(l *leadership, b encodedBatch) error {
	if !l.historyProposed && s.mayStore(record.History{}) {
		l.historyProposed = true
		if err := s.propose(l, record.History{ID: newHistoryID()}); err != nil {
			return err
		}
	}
	err := s.replica.Propose(l.id, replica.Proposal{Count: b.count, Time: s.config.Clock.Now().UnixMicro(), Data: b.data})
	if err == nil {
		l.unapplied = append(l.unapplied, b.lease)
	}
	return err
}

// barrier returns nil once all that l has proposed so far is applied. That also shows that no other
// leader had replaced it. It releases the lock while it waits.
func (s *Store) barrier(ctx context.Context, l *leadership) error {
	if l == nil {
		return ErrNotLeader
	}
	if err := s.propose(l, record.Probe{}); err != nil {
		return err
	}
	l.probesProposed++
	probes := l.probesProposed
	err := s.changed.Until(ctx, &s.mu, func() bool { return s.leader != l || l.probesApplied >= probes })
	if err != nil || s.leader != l {
		return ErrNotLeader
	}
	return nil
}

// Flush returns nil once all that this leader has proposed so far is stored.
func (s *Store) Flush(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.barrier(ctx, s.leader)
}

// checkRoom returns an error that wraps [ErrFull] if the log may take no more messages.
func (s *Store) checkRoom() error {
	if err := cmp.Or(s.config.DiskFault(), s.settings.NoRoom); err != nil {
		return fmt.Errorf("%w: %w", ErrFull, err)
	}
	limit := s.settings.MaxBytes
	atLimit := func(after int64) bool { return s.state.Offset > after && s.log.BytesAfter(after) >= limit }
	if s.settings.WhenFull == bsonproto.RefuseNew && atLimit(s.state.Start) {
		return fmt.Errorf("%w: the Exchange holds its limit of %s; raise --max-bytes, or wait for --max-age", ErrFull, units.FormatSize(limit))
	}
	if len(s.settings.Groups) == 0 || !atLimit(s.lastFinished) {
		return nil
	}
	s.lastFinished, _ = s.finishedOffset() // Only now is it worth going through the jobs.
	if atLimit(s.lastFinished) {
		return fmt.Errorf("%w: the Exchange holds its limit of %s in jobs that the group %s has not finished; "+
			"add workers, retry or purge its dead jobs, or raise --max-bytes",
			ErrFull, units.FormatSize(limit), s.slowestGroup())
	}
	return nil
}
