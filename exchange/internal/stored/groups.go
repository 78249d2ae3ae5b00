package stored

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/jobs"
)

// ErrNoGroup means that this Exchange does not know a group, or not yet.
var ErrNoGroup = errors.New("the group is not known here")

// lookAtGroups makes the term's dispatchers match the settings. The caller holds the lock.
func (s *Store) lookAtGroups() {
	t := s.term
	if t == nil {
		return
	}
	for id, d := range t.dispatchers {
		if !s.settings.defines(id) {
			d.end()
			delete(t.dispatchers, id)
		}
	}
	for _, group := range s.settings.Groups {
		if t.dispatchers[group.ID] == nil {
			d := newDispatcher(s, t, group)
			t.dispatchers[group.ID] = d
			s.dispatching.Go(d.run)
		}
	}
}

// startOf returns the offset after which a group's jobs begin.
func (s *Store) startOf(group bsonproto.Group) (int64, error) {
	if len(group.Starts) == 0 { // It starts at the oldest message or, if it is of format 1, at a time.
		return s.Log().SeekTime(group.FromMicros)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, start := range group.Starts {
		if start.Epoch == s.settings.Epoch {
			return start.Offset, nil
		}
	}
	return 0, nil // This Exchange is newer than the group.
}

// defines goes by the group's ID, which is the revision that created it.
func (s *Settings) defines(id int64) bool {
	return slices.ContainsFunc(s.Groups, func(g bsonproto.Group) bool { return g.ID == id })
}

// removedGroup returns a group in the ledger that the settings are new enough to know, and lack.
func (s *Store) removedGroup() (int64, bool) {
	for id := range s.ledger.groups {
		if id <= s.settings.Revision && !s.settings.defines(id) {
			return id, true
		}
	}
	return 0, false
}

// finished returns the offset up to which no group needs the log, and whether any has jobs left.
func (s *Store) finished() (offset int64, jobsLeft bool) {
	offset = s.ledger.Offset
	for _, state := range s.ledger.groups {
		offset, jobsLeft = min(offset, state.Finished()), jobsLeft || len(state.Jobs) > 0
	}
	for _, group := range s.settings.Groups {
		if s.ledger.groups[group.ID] == nil {
			return s.ledger.Start, true // it has yet to say where it starts
		}
	}
	return offset, jobsLeft
}

// slowestGroup returns the name of the group that needs the most of the log. There must be one.
func (s *Store) slowestGroup() string {
	finished := func(g bsonproto.Group) int64 {
		if state := s.ledger.groups[g.ID]; state != nil {
			return state.Finished()
		}
		return s.ledger.Start
	}
	return slices.MinFunc(s.settings.Groups, func(a, b bsonproto.Group) int { return cmp.Compare(finished(a), finished(b)) }).Name
}

// Dispatcher returns the leader's dispatcher of a group.
func (s *Store) Dispatcher(ctx context.Context, name string) (*Dispatcher, error) {
	for _, d := range s.dispatchers() {
		if d.group.Name == name {
			select {
			case <-d.ready:
				return d, nil
			case <-d.Life.Done():
			case <-ctx.Done():
			}
		}
	}
	return nil, ErrNoGroup
}

func (s *Store) dispatchers() (all []*Dispatcher) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, group := range s.settings.Groups {
		if s.term != nil {
			all = append(all, s.term.dispatchers[group.ID])
		}
	}
	return all
}

// GroupStats returns the figures of the groups, if this replica leads.
func (s *Store) GroupStats() (all []bsonproto.GroupStats) {
	end := s.Log().Last().Offset
	for _, d := range s.dispatchers() {
		d.with(func(board *jobs.Board, now int64) {
			stats := board.Stats(end, now)
			stats.Name = d.group.Name
			all = append(all, stats)
		})
	}
	return all
}
