package msglog

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/roq-go/roq/exchange/internal/record"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// Session is one connection of a Go publisher. It lasts no longer than the leadership that it began in.
type Session struct {
	// Known says that the publisher has stored something here before.
	Known bool

	store      *Store
	leadership *leadership
	publisher  wire.PublisherID
	// id is the one of the publisher's two IDs that its batches are stored under.
	id uint64
	// next is the number of the publisher's next new message. A batch that starts before it is a resend.
	next    int64
	confirm func(wire.ConfirmFrame) // nil after Leave
}

// Join opens a session, and puts the publisher's fences into the log. The store calls confirm, which
// must not block, when it has stored more, and at least every [wire.MaxSilence].
func (s *Store) Join(id wire.PublisherID, hello wire.Hello, confirm func(wire.ConfirmFrame)) (*Session, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.leadership
	stored, known := s.state.publisher(id)
	switch {
	case l == nil:
		return nil, ErrNotLeader
	case s.state.Closed || l.closeProposed || s.settings.Sealed && !hello.Resend:
		return nil, errors.New("the Exchange is sealed, and takes no new publishers")
	case !known && len(s.state.publishers) >= maxPublishers:
		return nil, fmt.Errorf("no room: the Exchange has had %d publishers in %v; keep them open, or add an Exchange",
			maxPublishers, wire.ResendHorizon)
	}
	if len(hello.Fences) > 0 {
		var fence record.Fence
		for _, p := range hello.Fences {
			fence.Positions = append(fence.Positions, record.EpochOffset(p))
		}
		if err := s.propose(l, fence); err != nil {
			return nil, err
		}
	}
	session := &Session{Known: known, store: s, leadership: l, publisher: id, id: id.ForLevel(s.settings.Level), confirm: confirm}
	session.next = max(stored.Next, hello.Next)
	// Level 1 stores batches under the chosen ID, and later levels under the user-bound one, so look under both.
	for _, key := range []uint64{session.id, id.Chosen} {
		if earlier := l.publishers[key]; earlier != nil {
			session.next = max(session.next, earlier.next)
		}
	}
	l.publishers[session.id] = session
	return session, nil
}

// Leave ends the session.
func (session *Session) Leave() {
	session.store.mu.Lock()
	defer session.store.mu.Unlock()
	session.confirm = nil // confirmAll forgets the session once all of its batches are applied.
}

// Append proposes a batch, which must not be compressed, unless it is a resend. It reports whether it
// has proposed the batch. If there is no room, the error is the [wire.RefusalFrame] for the publisher.
func (session *Session) Append(ctx context.Context, frame wire.BatchFrame, payloadBytes int64) (proposed bool, _ error) {
	r := record.Messages{Publisher: session.id, First: frame.First, SentMicros: frame.SentMicros, PayloadBytes: payloadBytes, Batch: frame.Batch}
	return session.store.proposeBatch(ctx, session.leadership, r, func() (bool, error) { return session.admit(ctx, frame.First) })
}

// admit reports whether the batch that starts at the message first is to be stored. The caller holds the lock.
func (session *Session) admit(ctx context.Context, first int64) (bool, error) {
	s := session.store
	switch {
	case session.leadership.publishers[session.id] != session || session.confirm == nil:
		return false, fmt.Errorf("the publisher has connected again: %w", context.Canceled)
	case session.id != session.publisher.ForLevel(s.settings.Level):
		return false, fmt.Errorf("the cluster's level has risen: %w", context.Canceled)
	case first < session.next: // Drop a resend, and repeat the last confirm. If the original is not applied yet, Apply confirms it.
		s.confirm(session.id)
		return false, nil
	case first > session.next:
		return false, fmt.Errorf("a batch starts at message %d, but %d is next", first, session.next)
	}
	full := s.checkRoom()
	if full == nil {
		return true, nil
	}
	// The client takes a refusal as a confirm of all earlier batches, so wait until those are applied. That
	// releases the lock, and shows that no other leader has been taking this publisher's batches.
	if err := s.barrier(ctx, session.leadership); err != nil {
		return false, err
	}
	stored, _ := s.state.publisher(session.publisher)
	return false, wire.RefusalFrame{First: first, Full: true, Offset: stored.Offset, Reason: full.Error()}
}

// confirm tells a connected publisher how far its messages are stored. The caller holds the lock.
func (s *Store) confirm(id uint64) {
	if session := s.leadership.publishers[id]; session != nil && session.confirm != nil {
		stored, _ := s.state.publisher(session.publisher)
		session.confirm(wire.ConfirmFrame{Next: stored.Next, Offset: stored.Offset})
	}
}

// AppendPlain proposes a plain publisher's messages, which nobody will confirm or resend. Having no way
// to refuse them, it waits while this replica does not lead, or has no room.
func (s *Store) AppendPlain(ctx context.Context, batch message.Batch, payloadBytes int64) error {
	const retryInterval = 20 * time.Millisecond
	r := record.Messages{PayloadBytes: payloadBytes, Batch: batch}
	admit := func() (bool, error) {
		return s.leadership != nil && !s.leadership.closeProposed && !s.state.Closed && s.checkRoom() == nil, nil
	}
	for {
		s.mu.Lock()
		l := s.leadership
		admitted, _ := admit() // A publisher that has to wait should take no memory, and make no copy.
		s.mu.Unlock()
		if admitted {
			if proposed, _ := s.proposeBatch(ctx, l, r, admit); proposed {
				return nil
			}
		}
		if clock.Sleep(ctx, retryInterval) != nil {
			return ctx.Err()
		}
	}
}
