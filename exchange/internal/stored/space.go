package stored

import (
	"errors"
	"time"

	"github.com/roq-go/roq/internal/storage/commitlog"
)

// FreeSpace deletes from this replica what retention allows, without waiting for the leader's trim.
// On a full disk that record may stand behind messages for which there is no room.
func (s *Store) FreeSpace() error {
	s.mu.Lock()
	limits := s.settings.Storage
	s.mu.Unlock()
	cut, err := s.expired(limits, s.clock.Now(), time.Since(s.opened))
	if s.check(err) != nil && !errors.Is(err, commitlog.ErrTrimmed) {
		return err
	}
	s.mu.Lock()
	finished, _ := s.finished()
	cut = max(min(cut, finished), s.ledger.Start)
	s.mu.Unlock()
	if cut > s.Log().Base().Offset {
		s.TrimClosely(cut)
	}
	return nil
}
