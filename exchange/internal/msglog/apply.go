package msglog

import (
	"context"
	"maps"
	"slices"

	"github.com/roq-go/roq/exchange/internal/record"
	"github.com/roq-go/roq/internal/storage/commitlog"
	"github.com/roq-go/roq/internal/storage/replica"
)

// stateMachine is the Store as its replica sees it.
type stateMachine struct{ *Store }

// Apply applies a committed record to the state, and wakes those who wait for it.
func (s stateMachine) Apply(e commitlog.Entry) (err error) {
	messages, ok := record.DecodeMessages(e.Data) // Decode would allocate for each batch.
	var r record.Record = messages
	if !ok {
		r, err = record.Decode(e.Data)
	}
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var neededBefore int64
	if !ok || messages.Released != nil {
		neededBefore = s.state.firstNeeded()
	}
	if purge, _ := r.(record.Purge); purge.Delayed && s.leadership != nil {
		s.leadership.delayed.purged = s.state.delayed.Count
	}
	if err := s.state.apply(e, r); err != nil {
		return err
	}
	isNew := e.Index > s.lastAtOpen.Index || e.Term > s.lastAtOpen.Term
	if e.Count > 0 && isNew { // A subscriber that starts some time ago needs to know when the batch arrived.
		s.arrivals.add(s.uptime(), e.Offset-e.Count)
	}
	if _, trims := r.(record.Trim); s.log != nil && (trims || s.hasReleased(neededBefore)) {
		s.lastTrim = s.state.Index
		s.replica.Trim(s.state.TrimmedUpTo)
	}
	if _, hasClock := r.(record.IDs); hasClock {
		s.idClockSeenAt = s.uptime()
	}
	if s.leadership != nil {
		s.finishProposal(e, r)
	}
	s.changed.Broadcast()
	return nil
}

// hasReleased reports whether kept jobs and delayed messages no longer need the entry of an index, which has held up a trim.
func (s *Store) hasReleased(needed int64) bool {
	return needed != 0 && (needed <= s.lastTrim || s.state.TrimmedUpTo == s.state.Offset) && needed != s.state.firstNeeded()
}

// finishProposal does what the leader has to do once a record that it proposed is applied.
func (s *Store) finishProposal(e commitlog.Entry, r record.Record) {
	l := s.leadership
	if p, isBatch := publishedIn(r); isBatch {
		s.finishBatch(e, p)
	}
	switch r := r.(type) {
	case record.Delay:
		s.schedule(r)
	case record.Values:
		s.finishValues(r)
	case record.Home:
		for _, session := range l.publishers {
			session.announceHome()
		}
		s.config.OnHome()
	case record.FormerHomes:
		s.reconcileGroups()
	case record.Barrier:
		l.barriersApplied++
	case record.Progress:
		l.finishUpdate(r.Group, s.state.Index)
	case record.Keep:
		l.finishUpdate(r.Group, s.state.Index)
	case record.Roster:
		l.finishUpdate(r.Group, s.state.Index)
	}
}

// Checkpoint returns the state for Restore.
func (s stateMachine) Checkpoint() []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state.encode()
}

// Restore replaces the state.
func (s stateMachine) Restore(data []byte) error {
	restored, err := decodeState(data)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.state, s.idClockSeenAt, s.restoredAt = restored, s.uptime(), s.uptime()
	s.changed.Broadcast()
	return nil
}

// Lead ends the present leadership, if any, and begins a new one unless id is 0.
func (s stateMachine) Lead(id replica.Leadership) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.leadership != nil {
		s.leadership.end()
		s.leadership.ids.memory.Close()
		for _, lease := range s.leadership.unappliedLeases {
			lease.Release()
		}
		s.leadership = nil
	}
	if id != 0 {
		s.passedUpTo = 0 // Another leader may have rewound a group.
		s.leadership = &leadership{id: id, publishers: map[uint64]*Session{}, groups: map[int64]*Group{}, skipped: newExpiredSet(s.state.expired())}
		s.leadership.ctx, s.leadership.end = context.WithCancel(context.Background())
		s.leadership.delayed = s.newDelayed()
		s.leadership.ids, s.leadership.proposedOffset = s.newRememberedIDs(), s.state.Offset
		s.leadership.home, s.leadership.lag = s.state.home(), s.state.Lag
		s.wakeReleaser.Notify()
		s.wakeKeyKeeper.Notify()
		s.reconcileGroups()
		s.reconcileNames(s.leadership)
	}
	s.changed.Broadcast()
}

// Handover lets the groups record what the next leader needs.
func (s stateMachine) Handover() {
	s.mu.Lock()
	groups := slices.Collect(maps.Values(s.leadership.groups))
	s.mu.Unlock()
	for _, g := range groups {
		g.OnHandover()
	}
}

// FirstNeeded keeps the entries of kept jobs from a trim.
func (s stateMachine) FirstNeeded() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return uint64(s.firstHeld())
}
