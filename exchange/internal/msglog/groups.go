package msglog

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/jobs"
	"github.com/roq-go/roq/exchange/internal/record"
	"github.com/roq-go/roq/internal/notify"
	"github.com/roq-go/roq/internal/storage/commitlog"
)

// Group is the log as one group of workers uses it, during one leadership. The log keeps the group's
// progress, and retains the messages that the group has not finished.
type Group struct {
	Config bsonproto.Group
	// Context ends with the leadership, or when the group is removed.
	Context context.Context
	// Changed is notified whenever a delta from Record has been applied. The group's user may notify it too.
	Changed notify.Signal

	cancel     context.CancelFunc
	store      *Store
	leadership *leadership
	// proposed and applied count the group's records. The store's lock guards them.
	proposed, applied int64
}

// reconcileGroups makes the leader's groups match the settings. The caller holds the lock.
func (s *Store) reconcileGroups() {
	l := s.leadership
	if l == nil {
		return
	}
	for id, g := range l.groups {
		if !s.settings.hasGroup(id) {
			g.cancel()
			delete(l.groups, id)
		}
	}
	for _, config := range s.settings.Groups {
		if l.groups[config.ID] == nil {
			g := &Group{Config: config, Changed: notify.NewSignal(), store: s, leadership: l}
			g.Context, g.cancel = context.WithCancel(l.ctx)
			l.groups[config.ID] = g
			s.config.StartGroup(g)
		}
	}
}

// Resume returns a copy of the group's replicated state. For a new group, it records where that starts.
func (g *Group) Resume() (_ *jobs.State, err error) {
	s := g.store
	var start int64                // It stays 0 if this Exchange is newer than the group.
	if len(g.Config.Starts) == 0 { // It starts at the oldest message or, if it is of format 1, at a time.
		start, err = s.seekTime(g.Context, g.Config.FromMicros)
	}
	if err != nil && !commitlog.IsHole(err) { // With a hole, the group starts before it, and misses nothing.
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if stored := s.state.groups[g.Config.ID]; stored != nil {
		return &jobs.State{Cursor: stored.Cursor, Jobs: maps.Clone(stored.Jobs)}, nil
	}
	for _, position := range g.Config.Starts {
		if position.Epoch == s.settings.Epoch {
			start = position.Offset
		}
	}
	first := &jobs.State{Cursor: max(min(start, s.state.Offset), s.state.TrimmedUpTo, g.leadership.trimProposed)}
	return first, g.propose(first.Snapshot())
}

// Record proposes a change to the group's state.
func (g *Group) Record(delta jobs.Delta) error {
	g.store.mu.Lock()
	defer g.store.mu.Unlock()
	return g.propose(delta)
}

func (g *Group) propose(delta jobs.Delta) error {
	if g.Context.Err() != nil {
		return ErrNotLeader
	}
	g.proposed++
	return g.store.propose(g.leadership, record.Progress{Group: g.Config.ID, Delta: delta.Append(nil)})
}

// Recording reports whether a change is proposed and not yet applied.
func (g *Group) Recording() bool {
	g.store.mu.Lock()
	defer g.store.mu.Unlock()
	return g.applied < g.proposed
}

// AwaitRecorded returns nil once the changes that were proposed so far are applied.
func (g *Group) AwaitRecorded(ctx context.Context) error {
	s := g.store
	s.mu.Lock()
	defer s.mu.Unlock()
	proposed := g.proposed
	err := s.changed.Until(ctx, &s.mu, func() bool { return g.applied >= proposed || g.Context.Err() != nil })
	return cmp.Or(err, g.Context.Err())
}

// Stop ends the group's Context. If err is more than a sign of that end, it also stops the replica.
func (g *Group) Stop(err error) {
	if err != nil && g.Context.Err() == nil && !errors.Is(err, ErrNotLeader) {
		g.store.replica.Fail(err)
	}
	g.cancel()
}

func (s *Settings) hasGroup(id int64) bool {
	return slices.ContainsFunc(s.Groups, func(g bsonproto.Group) bool { return g.ID == id })
}

// finishedOffset returns the offset up to which no group needs the log, and whether any has jobs left.
func (s *Store) finishedOffset() (offset int64, jobsLeft bool) {
	for _, config := range s.settings.Groups {
		if s.state.groups[config.ID] == nil {
			return s.state.TrimmedUpTo, true // It has yet to record where it starts.
		}
	}
	offset = s.state.Offset
	for _, group := range s.state.groups {
		offset, jobsLeft = min(offset, group.Finished()), jobsLeft || len(group.Jobs) > 0
	}
	return offset, jobsLeft
}

// slowestGroup returns the name of the group that needs the most of the log. There must be a group.
func (s *Store) slowestGroup() string {
	finished := func(g bsonproto.Group) int64 {
		if group := s.state.groups[g.ID]; group != nil {
			return group.Finished()
		}
		return s.state.TrimmedUpTo
	}
	return slices.MinFunc(s.settings.Groups, func(a, b bsonproto.Group) int { return cmp.Compare(finished(a), finished(b)) }).Name
}
