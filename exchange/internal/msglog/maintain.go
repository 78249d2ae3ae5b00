package msglog

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/jobs"
	"github.com/roq-go/roq/exchange/internal/record"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/storage/commitlog"
)

// maintain does the leader's periodic work. What all replicas must do alike, it proposes as records.
func (s *Store) maintain(ctx context.Context) {
	for s.await(ctx, func() bool { return s.leadership != nil }) == nil {
		untilPulse := (clock.UntilTick(0)-1)%wire.MaxSilence + 1
		if clock.Sleep(ctx, untilPulse) != nil {
			return
		}
		s.confirmAll()
		if err := s.proposeDue(); err != nil && !errors.Is(err, ErrNotLeader) && !errors.Is(err, commitlog.ErrTrimmed) {
			s.replica.Fail(err)
		}
	}
}

// confirmAll repeats each publisher's confirm, as a heartbeat, and forgets the publishers that have left.
func (s *Store) confirmAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.leadership == nil {
		return
	}
	for id, session := range s.leadership.publishers {
		s.confirm(id)
		if session.left && (len(s.leadership.unappliedLeases) == 0 || s.state.publishers[id].Next >= session.next) {
			delete(s.leadership.publishers, id)
		}
	}
}

func (s *Store) proposeDue() error {
	expired, err := s.expiredOffset(nil)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.leadership
	if l == nil || l.closeProposed || s.state.Closed {
		return nil
	}
	if err := s.noteLag(l); err != nil {
		return err
	}
	l.expired = expired
	if s.state.delayed.Count > 0 {
		l.delayed.upkeepIsDue = true
		s.wakeReleaser.Notify()
	}
	if !s.state.ids.IsEmpty() {
		l.ids.upkeepIsDue.Notify()
		expired = idKeeper{s, l}.trimLimit(expired)
	}
	for _, g := range l.groups {
		if g.upkeep() != (jobs.Upkeep{}) {
			g.NeedsUpkeep.Notify()
		}
	}
	for _, r := range s.dueRecords(l, expired, s.uptime()) {
		if err := s.propose(l, r); err != nil {
			return err
		}
	}
	return nil
}

// dueRecords returns the records that the leader must propose now, given the offset up to which
// messages have expired. The caller holds the lock.
func (s *Store) dueRecords(l *leadership, expired int64, uptime time.Duration) (due []record.Record) {
	for id := range s.state.groups {
		// A group's ID is the revision that created it, so older settings cannot know the group.
		if id <= s.settings.Revision && !s.settings.hasGroup(id) {
			due = append(due, record.RemoveGroup{Group: id})
			break
		}
	}
	if trim := min(expired, s.finishedOffset()); trim > s.state.TrimmedUpTo {
		l.trimProposed = max(l.trimProposed, trim)
		due = append(due, record.Trim{Offset: trim})
	}
	l.skipped.forgetUpTo(s.state.TrimmedUpTo)
	if l.skipped.total > s.state.expired().Total {
		due = append(due, record.Expired{Total: l.skipped.total, Last: l.skipped.last})
	}
	due = append(due, s.dueNames(l)...)
	old := s.samples.advance(offsetSample{uptime, s.state.Offset, s.state.Index}, wire.ResendHorizon)
	forget := record.ForgetPublishers{Offset: old.offset, Index: old.index}
	isOld := func(p storedPublisher) bool { return p.isForgottenBy(forget) }
	if old != (offsetSample{}) && s.mayStore(forget) && slices.ContainsFunc(slices.Collect(maps.Values(s.state.publishers)), isOld) {
		due = append(due, forget)
	}
	empty := s.state.TrimmedUpTo == s.state.Offset && s.state.delayed.Count == 0 && !s.jobsLeft() && len(l.unappliedLeases) == 0
	if s.settings.Sealed && empty && l.home.Keys.IsEmpty() && !s.hasValues(l) && len(l.publishers) == 0 {
		l.closeProposed = true
		due = append(due, record.Close{})
	}
	return due
}

// expiredOffset returns the offset up to which messages are purged, or too old or too many for the
// limits. Those are the queue's own, unless other is set.
func (s *Store) expiredOffset(other *bsonproto.Storage) (int64, error) {
	s.mu.Lock()
	limits := *cmp.Or(other, &s.settings.Storage)
	maxAge := time.Duration(limits.MaxAgeMillis) * time.Millisecond
	now := s.ageNow()
	oldest := s.lagAt(now).logTime(now.Add(-maxAge).UnixMicro())
	start, end, purged := s.state.start(), s.state.Offset, s.state.PurgedUpTo
	s.mu.Unlock()
	if start == end || maxAge == 0 {
		return purged, nil
	}
	byAge, err := s.log.SeekTime(oldest)
	byAge = min(byAge, end) // A message that has come since may have its time from a clock that has stepped back.
	if commitlog.IsHole(err) {
		err = nil // What lies before the hole is too old, and the rest can wait for the repair.
	}
	if err != nil || limits.WhenFull == bsonproto.RefuseNew {
		return max(purged, byAge), err
	}
	bySize, err := s.excessOffset(limits.MaxBytes)
	return max(purged, byAge, bySize), err
}

// Measure returns the offset of the last confirmed message, and how many messages would be deleted
// under other limits: at once, or as soon as the groups have finished them.
func (s *Store) Measure(ctx context.Context, limits bsonproto.Storage) (end, excess int64, err error) {
	expired, err := s.expiredOffset(&limits)
	if err != nil {
		return 0, 0, s.failOnDamage(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.barrier(ctx, s.leadership); err != nil {
		return 0, 0, err
	}
	return s.state.Offset, max(min(expired, s.state.Offset)-s.state.start(), 0), nil
}

// FreeSpace deletes from this replica what retention allows, without waiting for the leader's trim.
// On a full disk, that record may be stuck behind messages for which there is no room.
func (s *Store) FreeSpace() error {
	expired, err := s.expiredOffset(nil)
	if err != nil && !errors.Is(err, commitlog.ErrTrimmed) {
		return s.failOnDamage(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if trim := max(min(expired, s.finishedOffset()), s.state.TrimmedUpTo); trim > s.log.Base().Offset {
		s.replica.TrimForFullDisk(trim)
	}
	return nil
}
