package msglog

import (
	"context"
	"errors"
	"slices"

	"github.com/roq-go/roq/internal/protocol/wire"
)

// Locate answers a [wire.Locate]. Unlike [Store.Subscribe], it first makes sure that this replica still leads, so that
// the end which it knows is not behind a confirmed message.
func (s *Store) Locate(ctx context.Context, hello wire.Hello) (wire.Welcome, error) {
	s.mu.Lock()
	l, isKeyed := s.leadership, s.settings.Queue.Keyed != nil
	s.mu.Unlock()
	switch {
	case l == nil:
		return wire.Welcome{}, ErrNotLeader
	case !isKeyed: // Its other replicas may be of level 1.
		return wire.Welcome{}, errors.New("its queue is not keyed")
	}
	if err := s.replica.ConfirmLeadership(ctx, l.id); err != nil {
		return wire.Welcome{}, err
	}
	_, welcome, err := s.Subscribe(ctx, hello) // The cursor holds nothing until it is read.
	if err != nil {
		return welcome, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(hello.Fences) > 0 {
		welcome.Offset = min(welcome.Offset, hello.Offset)
	}
	for _, f := range s.state.Fences {
		isBefore := func(p wire.EpochOffset) bool { return p.Epoch == f.Other.Epoch && p.Offset < f.Other.Offset }
		if slices.ContainsFunc(hello.Fences, isBefore) {
			welcome.Offset = min(welcome.Offset, f.At)
		}
	}
	welcome.Trimmed = welcome.Trimmed || welcome.Offset < s.state.start()
	welcome.History = s.state.historyAt(welcome.Offset)
	for _, p := range s.state.fencesUpTo(welcome.Offset - 1) { // A fence at the offset itself binds only later messages.
		welcome.Fences = append(welcome.Fences, wire.EpochOffset(p))
	}
	return welcome, nil
}
