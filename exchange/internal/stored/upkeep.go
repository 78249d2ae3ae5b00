package stored

import (
	"context"
	"errors"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/log"
	"github.com/roq-go/roq/internal/wake"
	"github.com/roq-go/roq/internal/wire"
)

// keep does the leader's periodic work. What all replicas must do alike, it proposes as records.
func (s *Store) keep(ctx context.Context) {
	for {
		if s.AwaitTerm(ctx) != nil {
			return
		}
		select {
		case <-time.After(wake.OnBeat(0) % wire.PulseInterval):
		case <-ctx.Done():
			return
		}
		s.pulse()
		if err := s.enforceRetention(time.Now()); err != nil && !errors.Is(err, ErrNotLeader) && !errors.Is(err, log.ErrTrimmed) {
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
		if s.confirm(id); w.session == nil && (s.term.unapplied == 0 || s.ledger.senders[id].Next >= w.next) {
			delete(s.term.writers, id)
		}
	}
}

func (s *Store) enforceRetention(now time.Time) error {
	s.mu.Lock()
	settings, empty := s.settings, s.ledger.Start == s.ledger.Offset
	s.mu.Unlock()
	var cut int64
	if !empty && settings.MaxAgeMillis > 0 {
		var err error
		if cut, err = s.expired(settings.Storage, now); err != nil {
			return err
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	t, l := s.term, &s.ledger
	if t == nil || t.closing || l.Closed {
		return nil
	}
	if id, removed := s.removedGroup(); removed {
		return s.propose(t, record(wire.Header{Kind: ungroup, Seq: id}, nil), 0)
	}
	finished, jobsLeft := s.finished()
	if cut = min(cut, finished); cut > l.Start {
		t.trimmed = max(t.trimmed, cut)
		return s.propose(t, record(wire.Header{Kind: trim, Offset: cut}, nil), 0)
	}
	if before := l.forgetBefore(now.UnixMicro()); before != 0 {
		return s.propose(t, record(wire.Header{Kind: forget, Sent: before}, nil), 0)
	}
	if s.settings.Sealed && l.Start == l.Offset && !jobsLeft && t.unapplied == 0 && len(t.writers) == 0 {
		t.closing = true
		return s.propose(t, record(wire.Header{Kind: closing}, nil), 0)
	}
	return nil
}

// expired returns the offset up to which messages are too old, or too many.
func (s *Store) expired(limits bsonproto.Storage, now time.Time) (int64, error) {
	byAge, err := s.Log().SeekTime(now.UnixMicro() - limits.MaxAgeMillis*1000)
	if err != nil || limits.WhenFull == bsonproto.RefuseNew {
		return byAge, err
	}
	bySize, err := s.Log().SeekSize(limits.MaxBytes)
	return max(byAge, bySize), err
}
