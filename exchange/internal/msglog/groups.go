package msglog

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/jobs"
	"github.com/roq-go/roq/exchange/internal/record"
	"github.com/roq-go/roq/internal/notify"
	"github.com/roq-go/roq/internal/storage/commitlog"
)

// Group is the log as one group of workers uses it, during one leadership. The log keeps the group's
// progress, and retains what the group still needs.
type Group struct {
	// Config is the group as it was when the leadership began. [Group.Settings] follows changes.
	Config bsonproto.Group
	// KeyParts is that of a keyed queue.
	KeyParts int
	// Context ends with the leadership, or when the group is removed.
	Context context.Context
	// Changed is notified whenever an update has been applied, or the settings are new. The group's user may
	// notify it too. NeedsUpkeep is notified when [Group.Upkeep] has something to do.
	Changed, NeedsUpkeep notify.Signal
	// OnHandover may be set by StartGroup. It is called before a planned change of leader, and may call Record.
	OnHandover func()

	cancel     context.CancelFunc
	store      *Store
	leadership *leadership
	settings   atomic.Pointer[GroupSettings]

	// The store's lock guards the fields below.

	// unapplied counts the updates that are proposed and not yet applied, and indexes says where the others are.
	unapplied int
	indexes   []int64
	// held has the offsets after which Hold keeps messages.
	held []int64
}

// GroupSettings are a group's present settings.
type GroupSettings struct {
	bsonproto.Group
	// MayKeep says that the cluster's level allows updates that keep jobs.
	MayKeep bool
	// Queue describes a keyed queue. KeyFences are those on its other Exchanges, if the group is ordered.
	Queue     bsonproto.Queue
	KeyFences []KeyFence
}

// Settings returns the group's settings. The pointer changes when they may have.
func (g *Group) Settings() *GroupSettings { return g.settings.Load() }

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
		g, started := l.groups[config.ID]
		if !started {
			g = &Group{Config: config, Changed: notify.NewSignal(), NeedsUpkeep: notify.NewSignal(), OnHandover: func() {}, store: s, leadership: l}
			if keyed := s.settings.Queue.Keyed; keyed != nil {
				g.KeyParts = keyed.Parts
			}
			g.Context, g.cancel = context.WithCancel(l.ctx)
			l.groups[config.ID] = g
		}
		g.settings.Store(&GroupSettings{Group: config, MayKeep: s.mayStore(record.Keep{}), Queue: s.settings.Queue, KeyFences: s.keyFencesOf(config)})
		g.Changed.Notify()
		if !started {
			s.config.StartGroup(g)
		}
	}
}

// Resume returns a copy of the group's replicated state. For a new group, it records where that starts.
func (g *Group) Resume() (_ *jobs.State, err error) {
	s := g.store
	var start int64                // It stays 0 if this Exchange is newer than the group.
	if len(g.Config.Starts) == 0 { // It starts at the oldest message, or at a time.
		start, err = s.seekTime(g.Context, g.Config.FromMicros)
	}
	if err != nil && !commitlog.IsHole(err) { // With a hole, the group starts before it, and misses nothing.
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if stored := s.state.groups[g.Config.ID]; stored != nil {
		return &jobs.State{Cursor: stored.Cursor, Jobs: maps.Clone(stored.Jobs), Kept: stored.Kept, Roster: stored.Roster}, nil
	}
	for _, position := range g.Config.Starts {
		if position.Epoch == s.settings.Epoch {
			start = position.Offset
		}
	}
	first := &jobs.State{Cursor: g.retained(start)}
	return first, g.propose(record.Progress{Group: g.Config.ID, Delta: first.Snapshot().Append(nil)})
}

// retained returns the offset that is nearest to the given one, and after which all messages stay for now.
func (g *Group) retained(offset int64) int64 {
	s := g.store
	return max(min(offset, s.state.Offset), s.state.start(), g.leadership.trimProposed, s.log.Base().Offset)
}

// Hold keeps the messages after an offset until release is called, so that the group can go back to them.
// If some are deleted, it returns a later offset.
func (g *Group) Hold(offset int64) (held int64, release func()) {
	s := g.store
	s.mu.Lock()
	defer s.mu.Unlock()
	held = g.retained(offset)
	g.held = append(g.held, held)
	return held, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		i := slices.Index(g.held, held)
		g.held, s.passedUpTo = slices.Delete(g.held, i, i+1), 0
	}
}

// Record proposes changes to the group's state.
func (g *Group) Record(updates []jobs.Update) error {
	records := make([]record.Record, len(updates))
	for i, u := range updates {
		switch {
		case u.IsRoster:
			records[i] = record.Roster{Group: g.Config.ID, Workers: u.Roster}
		case u.Keeps:
			records[i] = record.Keep{Group: g.Config.ID, Update: u.Append(nil)}
		default:
			records[i] = record.Progress{Group: g.Config.ID, Delta: u.Delta.Append(nil)}
		}
	}
	g.store.mu.Lock()
	defer g.store.mu.Unlock()
	for _, r := range records {
		if err := g.propose(r); err != nil {
			return err
		}
	}
	return nil
}

func (g *Group) propose(r record.Record) error {
	if g.Context.Err() != nil {
		return ErrNotLeader
	}
	g.unapplied++
	return g.store.propose(g.leadership, r)
}

// finishUpdate notes that one of a group's updates is applied, in the entry of this index.
func (l *leadership) finishUpdate(group, index int64) {
	if g := l.groups[group]; g != nil {
		g.unapplied--
		g.indexes = append(g.indexes, index)
		g.Changed.Notify()
	}
}

// Applied reports whether all proposed updates are applied. If so, it returns the indexes of their entries,
// since it last did.
func (g *Group) Applied() (indexes []int64, all bool) {
	g.store.mu.Lock()
	defer g.store.mu.Unlock()
	if g.unapplied > 0 {
		return nil, false
	}
	indexes, g.indexes = g.indexes, nil
	return indexes, true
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

// passedOffset returns the offset up to which only kept jobs need their messages.
func (s *Store) passedOffset() int64 {
	for _, config := range s.settings.Groups {
		if s.state.groups[config.ID] == nil {
			return s.state.TrimmedUpTo // It has yet to record where it starts.
		}
	}
	offset := s.state.Offset
	for id := range s.state.groups {
		offset = min(offset, s.passedBy(id))
	}
	return offset
}

// passedBy is passedOffset for one group, which must have recorded where it starts.
func (s *Store) passedBy(id int64) int64 {
	offset := s.state.groups[id].Passed()
	if l := s.leadership; l != nil && l.groups[id] != nil && len(l.groups[id].held) > 0 {
		offset = min(offset, slices.Min(l.groups[id].held))
	}
	return offset
}

// longestBacklog returns the group that is known to be furthest behind, and the offset that it has passed. Unlike
// retention, it leaves out those that have yet to record where they start, and those that were removed.
func (s *Store) longestBacklog() (name string, offset int64) {
	offset = s.state.Offset
	for _, config := range s.settings.Groups {
		if s.state.groups[config.ID] == nil {
			continue
		}
		if passed := s.passedBy(config.ID); passed < offset {
			name, offset = config.Name, passed
		}
	}
	return name, offset
}

// finishedOffset returns the offset up to which no group needs a message.
func (s *Store) finishedOffset() int64 { return min(s.passedOffset(), s.state.copiedUpTo()) }

// jobsLeft reports whether a group may have a job that is not done, even if the log holds no message.
func (s *Store) jobsLeft() bool {
	for _, group := range s.state.groups {
		if len(group.Jobs) > 0 || group.Kept.Jobs > 0 {
			return true
		}
	}
	return slices.ContainsFunc(s.settings.Groups, func(g bsonproto.Group) bool { return s.state.groups[g.ID] == nil })
}

// groupWithLeast returns the name of the group whose state has the least of a figure. There must be a group.
func (s *Store) groupWithLeast(figure func(*jobs.State) int64) string {
	of := func(g bsonproto.Group) int64 {
		return figure(cmp.Or(s.state.groups[g.ID], &jobs.State{Cursor: s.state.TrimmedUpTo}))
	}
	return slices.MinFunc(s.settings.Groups, func(a, b bsonproto.Group) int { return cmp.Compare(of(a), of(b)) }).Name
}
