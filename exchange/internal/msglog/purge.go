package msglog

import (
	"context"

	"github.com/roq-go/roq/exchange/internal/record"
)

// Purgeable returns how many messages a purge up to an offset would delete, and how many are delayed.
func (s *Store) Purgeable(offset int64) (stored, delayed int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return max(offset-s.state.start(), 0), s.state.delayed.Count
}

// Purge deletes the messages up to an offset, and returns their number once that is replicated. Readers skip them
// at once. They leave the disk like those that are too old, when no group needs them.
func (s *Store) Purge(ctx context.Context, offset int64) (count int64, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	count = max(offset-s.state.start(), 0)
	return count, s.commit(ctx, record.Purge{Offset: offset})
}

// PurgeDelayed deletes all delayed messages, and returns their number once that is replicated.
func (s *Store) PurgeDelayed(ctx context.Context) (count int64, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.leadership
	if l == nil {
		return 0, ErrNotLeader
	}
	l.delayed.stop() // What it has taken out of the schedule must not follow the purge into the log.
	err := s.commit(ctx, record.Purge{Delayed: true})
	return l.delayed.purged, err
}

// commit proposes a record, and returns nil once it is applied. It releases the lock while it waits.
func (s *Store) commit(ctx context.Context, r record.Record) error {
	l := s.leadership
	if l == nil {
		return ErrNotLeader
	}
	if err := s.propose(l, r); err != nil {
		return err
	}
	return s.barrier(ctx, l)
}
