package msglog

import (
	"context"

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
	if err := s.state.apply(e, r); err != nil {
		return err
	}
	if e.Count > 0 && e.Index > s.lastAtOpen { // A subscriber that starts some time ago needs to know when the batch arrived.
		s.arrivals.add(s.uptime(), e.Offset-e.Count)
	}
	if _, trims := r.(record.Trim); trims && s.log != nil {
		s.replica.Trim(s.state.TrimmedUpTo)
	}
	if s.leadership != nil {
		s.finishProposal(r)
	}
	s.changed.Broadcast()
	return nil
}

// finishProposal does what the leader has to do once a record that it proposed is applied.
func (s *Store) finishProposal(r record.Record) {
	l := s.leadership
	switch r := r.(type) {
	case record.Messages: // A leadership begins after all earlier entries are applied, so this is its oldest batch.
		l.unappliedLeases[0].Release()
		l.unappliedLeases = l.unappliedLeases[1:]
		s.confirm(r.Publisher)
	case record.Barrier:
		l.barriersApplied++
	case record.Progress:
		if g := l.groups[r.Group]; g != nil {
			g.applied++
			g.Changed.Notify()
		}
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
	s.state = restored
	s.changed.Broadcast()
	return nil
}

// Lead ends the present leadership, if any, and begins a new one unless id is 0.
func (s stateMachine) Lead(id replica.Leadership) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.leadership != nil {
		s.leadership.end()
		for _, lease := range s.leadership.unappliedLeases {
			lease.Release()
		}
		s.leadership = nil
	}
	if id != 0 {
		s.leadership = &leadership{id: id, publishers: map[uint64]*Session{}, groups: map[int64]*Group{}}
		s.leadership.ctx, s.leadership.end = context.WithCancel(context.Background())
		s.reconcileGroups()
	}
	s.changed.Broadcast()
}

func (stateMachine) Handover()           {}
func (stateMachine) FirstNeeded() uint64 { return 0 }
