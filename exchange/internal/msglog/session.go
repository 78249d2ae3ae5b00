package msglog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/record"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// ErrCannotRoute refuses a publisher that would send a keyed queue's messages to any Exchange.
var ErrCannotRoute = errors.New("the queue is keyed, and this publisher's version cannot route by key: upgrade it")

// Session is one connection of a Go publisher. It lasts no longer than the leadership that it began in.
type Session struct {
	store      *Store
	leadership *leadership
	publisher  wire.PublisherID
	// id is the one of the publisher's two IDs that its batches are stored under.
	id uint64
	// next is the number of the publisher's next new message. A batch that starts before it is a resend.
	next int64
	send func(wire.Frame) // nil before Start, and after Leave
	left bool

	// keyed is nil unless the queue is keyed. batch and ids then describe the batch that is being proposed.
	keyed *bsonproto.Keyed
	batch keyedBatch
	ids   batchIDs
	// awaitsRerouted is set from a [wire.MovedFrame] until the publisher has begun again at next.
	awaitsRerouted bool
	// noRoomForKeys says why the last values have no room for that batch, or is nil.
	noRoomForKeys error
}

// Join opens a session, and puts the publisher's fences into the log. [Session.Start] must follow the welcome.
func (s *Store) Join(id wire.PublisherID, hello wire.Hello) (_ *Session, welcome wire.Welcome, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.leadership
	stored, known := s.state.publisher(id)
	switch {
	case l == nil:
		return nil, welcome, ErrNotLeader
	case s.settings.Queue.Keyed != nil && hello.Level <= level.First:
		return nil, welcome, ErrCannotRoute
	case s.state.Closed || l.closeProposed || s.settings.Sealed && !hello.Resend:
		return nil, welcome, errors.New("the Exchange is sealed, and takes no new publishers")
	case !known && len(s.state.publishers) >= maxPublishers:
		return nil, welcome, fmt.Errorf("no room: the Exchange has had %d publishers in %v; keep them open, or add an Exchange",
			maxPublishers, wire.ResendHorizon)
	}
	if len(hello.Fences) > 0 {
		if err := s.propose(l, fenceRecord(hello.Fences)); err != nil {
			return nil, welcome, err
		}
	}
	session := &Session{store: s, leadership: l, publisher: id, id: id.ForLevel(s.settings.Level), keyed: s.settings.Queue.Keyed}
	session.next = max(stored.Next, hello.Next)
	// Level 1 stores batches under the chosen ID, and later levels under the user-bound one, so look under both.
	for _, key := range []uint64{session.id, id.Chosen} {
		if earlier := l.publishers[key]; earlier != nil {
			session.next = max(session.next, earlier.next)
		}
	}
	l.publishers[session.id] = session
	return session, wire.Welcome{Known: known, End: s.state.Offset, ClusterLevel: s.settings.Level}, nil
}

// Start has the store call send, which must not block, with a confirm for each batch that it stores, and at least every
// [wire.MaxSilence]. If hello asks for that, it first confirms each batch that is stored already.
func (session *Session) Start(ctx context.Context, hello wire.Hello, send func(wire.Frame)) error {
	s := session.store
	if hello.From == wire.FromOffset {
		if err := session.confirmAgain(ctx, hello, send); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	session.send = send
	session.announceHome()
	return nil
}

// IsKeyed reports whether the session's queue is keyed.
func (session *Session) IsKeyed() bool { return session.keyed != nil }

// Leave ends the session.
func (session *Session) Leave() {
	session.store.mu.Lock()
	defer session.store.mu.Unlock()
	session.send, session.left = nil, true // confirmAll forgets the session once all of its batches are applied.
}

// Append proposes a batch, which must not be compressed, unless it is a resend. It reports whether it
// has proposed the batch. If there is no room, the error is the [wire.RefusalFrame] for the publisher.
// The error may also be [ErrLoadingIDs].
func (session *Session) Append(ctx context.Context, frame wire.BatchFrame, payloadBytes int64) (proposed bool, _ error) {
	session.scanKeys(frame.Batch)
	r := record.Messages{Publisher: session.id, First: frame.First, SentMicros: frame.SentMicros, PayloadBytes: payloadBytes, Batch: frame.Batch}
	return session.propose(ctx, batchProposal{Messages: r}, frame.First)
}

// propose proposes the batch whose keys were scanned last, and which starts at the message first.
func (session *Session) propose(ctx context.Context, p batchProposal, first int64) (proposed bool, _ error) {
	if err := session.checkKeys(ctx); err != nil {
		return false, err
	}
	if session.batch.hasIDs {
		session.ids.hash(&session.batch)
		p.withIDsOf, p.HasIDs = session, true
		if p.delay != nil {
			p.delay.HasIDs = true
		}
	}
	return session.store.proposeBatch(ctx, session.leadership, p, func() (bool, error) { return session.admit(ctx, first) })
}

// admit reports whether the batch that starts at the message first is to be stored. The caller holds the lock.
func (session *Session) admit(ctx context.Context, first int64) (bool, error) {
	s := session.store
	switch {
	case session.leadership.publishers[session.id] != session || session.left:
		return false, fmt.Errorf("the publisher has connected again: %w", context.Canceled)
	case session.id != session.publisher.ForLevel(s.settings.Level):
		return false, fmt.Errorf("the cluster's level has risen: %w", context.Canceled)
	case first < session.next: // Drop a resend, and repeat the last confirm. If the original is not applied yet, Apply confirms it.
		s.confirm(session.id)
		return false, nil
	case first > session.next && session.awaitsRerouted:
		return false, nil
	case first > session.next:
		return false, fmt.Errorf("a batch starts at message %d, but %d is next", first, session.next)
	}
	session.awaitsRerouted = false
	if !session.leadership.home.Keys.Covers(session.batch.span) {
		return false, session.refuseMoved(ctx, first)
	}
	if session.batch.hasIDs && !s.hasIDTable(session.leadership) {
		return false, ErrLoadingIDs
	}
	full := cmp.Or(session.checkRoomForBatch(), session.noRoomForKeys)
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
			if proposed, _ := s.proposeBatch(ctx, l, batchProposal{Messages: r}, admit); proposed {
				return nil
			}
		}
		if clock.Sleep(ctx, retryInterval) != nil {
			return ctx.Err()
		}
	}
}
