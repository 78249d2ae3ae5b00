package msglog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/roq-go/roq/exchange/internal/record"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// Errors of Join and Append.
var (
	ErrSealed = errors.New("the Exchange is sealed, and takes no new publishers")
	// ErrFull is wrapped by the error for a batch that there is no room for.
	ErrFull = errors.New("no room")
)

// activePublisher is what a leader knows about a Go publisher beyond the replicated state.
type activePublisher struct {
	// next is the number after that of its last proposed message. A batch before it is a resend.
	next    int64
	session *Session // its latest connection, or nil
}

// Session is one connection of a Go publisher. It lasts no longer than the leadership that it began in.
type Session struct {
	// Known says that the publisher has stored something here before.
	Known bool

	store     *Store
	leader    *leadership
	publisher wire.PublisherID
	// id is the one of the publisher's two IDs that its batches are stored under.
	id      uint64
	confirm func(wire.ConfirmFrame)
}

// Join opens a session, and puts the publisher's fences into the log. The store calls confirm, which
// must not block, when it has stored more, and at least every [wire.PulseInterval].
func (s *Store) Join(id wire.PublisherID, hello wire.Hello, confirm func(wire.ConfirmFrame)) (*Session, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.leader
	stored, known := s.state.publisher(id)
	switch {
	case l == nil:
		return nil, ErrNotLeader
	case s.state.Closed || l.closeProposed || s.settings.Sealed && !hello.Resend:
		return nil, ErrSealed
	case !known && len(s.state.publishers) >= maxPublishers:
		return nil, fmt.Errorf("%w: the Exchange has had %d publishers in %v; keep them open, or add an Exchange",
			ErrFull, maxPublishers, wire.PublisherMemory)
	}
	if len(hello.Fences) > 0 {
		var fence record.Fence
		for _, p := range hello.Fences {
			fence.Positions = append(fence.Positions, record.Position(p))
		}
		if err := s.propose(l, fence); err != nil {
			return nil, err
		}
	}
	session := &Session{Known: known, store: s, leader: l, publisher: id, id: id.At(s.settings.Level), confirm: confirm}
	next := max(stored.Next, hello.Next)
	for _, earlier := range []uint64{session.id, id.Claimed} { // These differ once the level has risen.
		if p := l.publishers[earlier]; p != nil {
			next = max(next, p.next)
		}
	}
	l.publishers[session.id] = &activePublisher{next: next, session: session}
	return session, nil
}

// Leave ends the session.
func (session *Session) Leave() {
	session.store.mu.Lock()
	defer session.store.mu.Unlock()
	if p := session.leader.publishers[session.id]; p != nil && p.session == session {
		p.session = nil // confirmAll forgets the publisher once all of its batches are applied.
	}
}

// Append proposes a batch, which must not be compressed, unless it is a resend. It reports whether it
// has proposed the batch.
func (session *Session) Append(ctx context.Context, frame wire.BatchFrame, payloadBytes int64) (proposed bool, _ error) {
	s, l := session.store, session.leader
	if err := s.replica.AwaitCapacity(ctx, l.id); err != nil {
		return false, err
	}
	batch, err := s.encodeBatch(ctx, record.Messages{
		Publisher: session.id, First: frame.First, SentMicros: frame.SentMicros, PayloadBytes: payloadBytes, Batch: frame.Batch,
	})
	if err != nil {
		return false, err
	}
	defer func() {
		if !proposed {
			batch.lease.Release()
		}
	}()
	s.mu.Lock()
	defer s.mu.Unlock()
	p := l.publishers[session.id]
	switch {
	case s.leader != l:
		return false, ErrNotLeader
	case p == nil || p.session != session:
		return false, fmt.Errorf("the publisher has connected again: %w", context.Canceled)
	case session.id != session.publisher.At(s.settings.Level):
		return false, fmt.Errorf("the cluster's level has risen: %w", context.Canceled)
	case frame.First < p.next:
		s.confirm(session.id)
		return false, nil
	case frame.First > p.next:
		return false, fmt.Errorf("a batch starts at message %d, but %d is next", frame.First, p.next)
	}
	if full := s.checkRoom(); full != nil {
		// A refusal says that all earlier batches are stored, and that no later one is. The barrier makes
		// the first true, and shows that no other leader has been taking this publisher's batches.
		return false, cmp.Or(s.barrier(ctx, l), full)
	}
	if err := s.proposeBatch(l, batch); err != nil {
		return false, err
	}
	p.next += batch.count
	return true, nil
}

// StoredOffset returns the offset of the publisher's last stored message.
func (session *Session) StoredOffset() int64 {
	session.store.mu.Lock()
	defer session.store.mu.Unlock()
	stored, _ := session.store.state.publisher(session.publisher)
	return stored.Offset
}

// confirm tells a connected publisher how far its messages are stored. The caller holds the lock.
func (s *Store) confirm(id uint64) {
	if p := s.leader.publishers[id]; p != nil && p.session != nil {
		stored, _ := s.state.publisher(p.session.publisher)
		p.session.confirm(wire.ConfirmFrame{Next: stored.Next, Offset: stored.Offset})
	}
}

// AppendPlain proposes a plain publisher's messages, which nobody will confirm or resend. Having no way
// to refuse them, it waits while this replica does not lead, or has no room.
func (s *Store) AppendPlain(ctx context.Context, batch message.Batch, payloadBytes int64) error {
	const retryInterval = 20 * time.Millisecond
	for !s.tryAppendPlain(ctx, record.Messages{PayloadBytes: payloadBytes, Batch: batch}) {
		if clock.Sleep(ctx, retryInterval) != nil {
			return ctx.Err()
		}
	}
	return nil
}

// tryAppendPlain checks twice, so that a publisher which has to wait takes no memory and makes no copy.
func (s *Store) tryAppendPlain(ctx context.Context, r record.Messages) bool {
	s.mu.Lock()
	l, accepts := s.leader, s.acceptsPlain()
	s.mu.Unlock()
	if !accepts || s.replica.AwaitCapacity(ctx, l.id) != nil {
		return false
	}
	batch, err := s.encodeBatch(ctx, r)
	if err != nil {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.acceptsPlain() || s.proposeBatch(s.leader, batch) != nil {
		batch.lease.Release()
		return false
	}
	return true
}

func (s *Store) acceptsPlain() bool {
	return s.leader != nil && !s.leader.closeProposed && !s.state.Closed && s.checkRoom() == nil
}
