package stored

import (
	"context"
	"errors"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/storage/commitlog"
)

// keep does the leader's periodic work. What all replicas must do alike, it proposes as records.
func (s *Store) keep(ctx context.Context) {
	for {
		if s.AwaitTerm(ctx) != nil {
			return
		}
		select {
		case <-time.After((clock.UntilTick(0)-1)%wire.PulseInterval + 1):
		case <-ctx.Done():
			return
		}
		s.pulse()
		if err := s.tidy(s.clock.Now(), time.Since(s.opened)); err != nil && !errors.Is(err, ErrNotLeader) && !errors.Is(err, commitlog.ErrTrimmed) {
			s.Fail(err)
		}
	}
}

func (s *Store) pulse() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.term == nil {
		return
	}
	for id, w := range s.term.writers {
		s.confirm(id)
		if w.session == nil && (s.term.unapplied == 0 || s.ledger.senders[id].Next >= w.next) {
			delete(s.term.writers, id)
		}
	}
}

// tidy proposes all the records that are due.
func (s *Store) tidy(wall time.Time, steady time.Duration) error {
	s.mu.Lock()
	limits := s.settings.Storage
	s.mu.Unlock()
	cut, err := s.expired(limits, wall, steady)
	if err != nil {
		return err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.term
	if t == nil || t.closing || s.ledger.Closed {
		return nil
	}
	for _, h := range s.dueRecords(t, cut, steady) {
		if err := s.propose(t, record(h, nil), 0); err != nil {
			return err
		}
	}
	return nil
}

// dueRecords takes the offset up to which retention would drop messages. The caller holds the lock.
func (s *Store) dueRecords(t *term, cut int64, steady time.Duration) (due []wire.Header) {
	l := &s.ledger
	if id, removed := s.removedGroup(); removed {
		due = append(due, wire.Header{Kind: ungroup, Seq: id})
	}
	finished, jobsLeft := s.finished()
	cut = min(cut, finished)
	if cut > l.Start {
		t.trimmed = max(t.trimmed, cut)
		due = append(due, wire.Header{Kind: trim, Offset: cut})
	}
	old := s.milestones.pass(steady, wire.PublisherMemory, l.Offset)
	if old > 0 && s.mayStore(forget) && l.hasSenderUpTo(old) {
		due = append(due, wire.Header{Kind: forget, Offset: old})
	}
	if s.settings.Sealed && l.Start == l.Offset && !jobsLeft && t.unapplied == 0 && len(t.writers) == 0 {
		t.closing = true
		due = append(due, wire.Header{Kind: closing})
	}
	return due
}

// expired returns the offset up to which messages are too old, or too many.
func (s *Store) expired(limits bsonproto.Storage, wall time.Time, steady time.Duration) (int64, error) {
	maxAge := time.Duration(limits.MaxAgeMillis) * time.Millisecond
	s.mu.Lock()
	now := s.ages.now(wall, steady, time.Duration(s.settings.MaxAgeMillis)*time.Millisecond)
	empty := s.ledger.Start == s.ledger.Offset
	s.mu.Unlock()
	if empty || maxAge == 0 {
		return 0, nil
	}
	byAge, err := s.Log().SeekTime(now.Add(-maxAge).UnixMicro())
	if commitlog.IsHole(err) {
		err = nil // what lies before the hole is too old, and the rest can wait
	}
	if err != nil || limits.WhenFull == bsonproto.RefuseNew {
		return byAge, err
	}
	bySize, err := s.Log().SeekSize(limits.MaxBytes)
	return max(byAge, bySize), err
}

// Measure returns the offset after the last confirmed message, and how many messages would be deleted
// under other limits: at once, or as soon as the groups have finished them.
func (s *Store) Measure(ctx context.Context, limits bsonproto.Storage) (end, excess int64, err error) {
	cut, err := s.expired(limits, s.clock.Now(), time.Since(s.opened))
	if s.check(err) != nil {
		return 0, 0, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.confirmLead(ctx, s.term); err != nil {
		return 0, 0, err
	}
	return s.ledger.Offset, max(min(cut, s.ledger.Offset)-s.ledger.Start, 0), nil
}
