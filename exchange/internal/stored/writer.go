package stored

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/storage/replica"
	"github.com/roq-go/roq/internal/units"
)

// Errors of Join and Append.
var (
	ErrNotLeader = replica.ErrNotLeader
	ErrSealed    = errors.New("the Exchange is sealed, and takes no new publishers")
	// ErrFull is wrapped by the error for a batch that there is no room for.
	ErrFull = errors.New("no room")
)

// writer is a publisher, as one term knows it.
type writer struct {
	// next follows its last proposed message. It is what lets a resend in only once.
	next    int64
	session *Session // its latest connection, or nil
}

// Session is one connection of a Go publisher.
type Session struct {
	// Term ends when this replica no longer leads, and the session with it.
	Term context.Context
	// Known says that the publisher has stored something here before.
	Known bool

	store     *Store
	term      *term
	publisher PublisherID
	// id is the one of the publisher's IDs that its batches are stored under.
	id      uint64
	confirm func(next, offset int64)
}

// PublisherID is the ID that a publisher has chosen, and the one that this comes to for its user. No
// other user can have the second, which is the one to use from level 2 on.
type PublisherID struct{ Claimed, Owned uint64 }

// At returns the ID that hosts at this level know the publisher by.
func (p PublisherID) At(clusterLevel int) uint64 {
	if clusterLevel > level.First {
		return p.Owned
	}
	return p.Claimed
}

// sender returns how far a publisher's messages are stored. It looks under both IDs, since a
// publisher may be open while the level rises.
func (l *ledger) sender(p PublisherID) (_ sender, known bool) {
	claimed, owned := l.senders[p.Claimed], l.senders[p.Owned]
	if claimed.Next > owned.Next {
		return claimed, true
	}
	return owned, owned.ID != 0
}

// Join opens a session, and puts the publisher's fences into the log. Confirm must not block. It is
// called when more is stored, and at least every [wire.PulseInterval].
func (s *Store) Join(p PublisherID, hello wire.Hello, confirm func(next, offset int64)) (*Session, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t, id := s.term, p.At(s.settings.Level)
	stored, known := s.ledger.sender(p)
	switch {
	case t == nil:
		return nil, ErrNotLeader
	case s.ledger.Closed || t.closing || s.settings.Sealed && !hello.Resend:
		return nil, ErrSealed
	case !known && len(s.ledger.senders) >= maxSenders:
		return nil, fmt.Errorf("%w: the Exchange has had %d publishers in %v; keep them open, or add an Exchange",
			ErrFull, maxSenders, wire.PublisherMemory)
	}
	if len(hello.Fences) > 0 {
		var body []byte
		for _, p := range hello.Fences {
			body = wire.AppendPosition(body, p)
		}
		if err := s.propose(t, record(wire.Header{Kind: wire.Fence}, body), 0); err != nil {
			return nil, err
		}
	}
	w := t.writers[id]
	if w == nil {
		w = new(writer)
		t.writers[id] = w
	}
	w.next = max(w.next, stored.Next, hello.Next)
	if earlier := t.writers[p.Claimed]; earlier != nil {
		w.next = max(w.next, earlier.next)
	}
	w.session = &Session{Term: t.ctx, Known: known, store: s, term: t, publisher: p, id: id, confirm: confirm}
	return w.session, nil
}

// Leave ends the session.
func (session *Session) Leave() {
	session.store.mu.Lock()
	defer session.store.mu.Unlock()
	if w := session.term.writers[session.id]; w != nil && w.session == session {
		w.session = nil // upkeep drops the writer, once nothing of it is on its way
	}
}

// Append proposes a batch, unless it is a resend. It reports whether the batch was new.
func (session *Session) Append(ctx context.Context, batch wire.Header, body []byte, payloadBytes int64) (fresh bool, _ error) {
	s, t := session.store, session.term
	if err := s.AwaitRoom(ctx, t.lease); err != nil {
		return false, err
	}
	room, err := s.awaitStoring(ctx, body)
	if err != nil {
		return false, err
	}
	defer func() {
		if !fresh {
			room.Release()
		}
	}()
	data := record(wire.Header{
		Kind: wire.Messages, Publisher: session.id, Seq: batch.Seq, Count: batch.Count, Sent: batch.Sent, Offset: payloadBytes,
	}, body)
	s.mu.Lock()
	defer s.mu.Unlock()
	w := t.writers[session.id]
	switch {
	case s.term != t:
		return false, ErrNotLeader
	case w == nil || w.session != session:
		return false, fmt.Errorf("the publisher has connected again: %w", context.Canceled)
	case session.id != session.publisher.At(s.settings.Level):
		return false, fmt.Errorf("the cluster's level has risen: %w", context.Canceled)
	case batch.Seq < w.next:
		s.confirm(session.id)
		return false, nil
	case batch.Seq > w.next:
		return false, fmt.Errorf("a batch starts at message %d, but %d is next", batch.Seq, w.next)
	}
	if full := s.fullness(); full != nil {
		// The refusal must be true of all that follows. So let all that precedes it be confirmed, and
		// make sure that no other leader has been taking this publisher's batches.
		return false, cmp.Or(s.confirmLead(ctx, t), full)
	}
	if err := s.propose(t, data, batch.Count); err != nil {
		return false, err
	}
	t.storing = append(t.storing, room)
	w.next += batch.Count
	return true, nil
}

// Stored returns the offset after the publisher's last stored message.
func (session *Session) Stored() int64 {
	session.store.mu.Lock()
	defer session.store.mu.Unlock()
	stored, _ := session.store.ledger.sender(session.publisher)
	return stored.Offset
}

// confirmLead returns nil once all that the term has proposed so far is applied, which shows that no
// other leader had replaced it. The caller holds the lock.
func (s *Store) confirmLead(ctx context.Context, t *term) error {
	if t == nil {
		return ErrNotLeader
	}
	if err := s.propose(t, record(wire.Header{Kind: probe}, nil), 0); err != nil {
		return err
	}
	t.probes++
	probes := t.probes
	err := s.changed.Until(ctx, &s.mu, func() bool { return s.term != t || t.probed >= probes })
	if err != nil || s.term != t {
		return ErrNotLeader
	}
	return nil
}

// AppendPlain proposes messages that nobody will confirm or resend. Having no way to refuse them, it
// waits while this replica does not lead, or has no room.
func (s *Store) AppendPlain(ctx context.Context, body []byte, count, payloadBytes int64) error {
	h := wire.Header{Kind: wire.Messages, Count: count, Offset: payloadBytes}
	for {
		if err := s.AwaitRoom(ctx, s.Status().Lease); err == nil && s.tryPlain(ctx, h, body) {
			return nil
		}
		select {
		case <-time.After(20 * time.Millisecond):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// tryPlain looks twice, so that a publisher which has to wait takes no memory and makes no copy.
func (s *Store) tryPlain(ctx context.Context, h wire.Header, body []byte) bool {
	s.mu.Lock()
	open := s.takesPlain()
	s.mu.Unlock()
	if !open {
		return false
	}
	room, err := s.awaitStoring(ctx, body)
	if err != nil {
		return false
	}
	data := record(h, body)
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.takesPlain() || s.propose(s.term, data, h.Count) != nil {
		room.Release()
		return false
	}
	s.term.storing = append(s.term.storing, room)
	return true
}

func (s *Store) takesPlain() bool {
	return s.term != nil && !s.term.closing && !s.ledger.Closed && s.fullness() == nil
}

// Full says why this leader refuses messages, or returns "".
func (s *Store) Full() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.term == nil || s.settings.Sealed {
		return ""
	}
	if err := s.fullness(); err != nil {
		return err.Error()
	}
	return ""
}

func (s *Store) fullness() error {
	if err := cmp.Or(s.diskFault(), s.settings.NoRoom); err != nil {
		return fmt.Errorf("%w: %w", ErrFull, err)
	}
	if limit := s.settings.MaxBytes; s.settings.WhenFull == bsonproto.RefuseNew && s.overLimit(s.ledger.Start) {
		return fmt.Errorf("%w: the Exchange holds its limit of %s; raise --max-bytes, or wait for --max-age", ErrFull, units.FormatSize(limit))
	}
	if len(s.settings.Groups) > 0 && s.overLimit(s.unfinished) {
		// Only now is it worth going through the jobs.
		if s.unfinished, _ = s.finished(); s.overLimit(s.unfinished) {
			return fmt.Errorf("%w: the Exchange holds its limit of %s in jobs that the group %s has not finished; "+
				"add workers, retry or purge its dead jobs, or raise --max-bytes",
				ErrFull, units.FormatSize(s.settings.MaxBytes), s.slowestGroup())
		}
	}
	return nil
}

func (s *Store) overLimit(after int64) bool {
	return s.ledger.Offset > after && s.Log().BytesAfter(after) >= s.settings.MaxBytes
}

func record(h wire.Header, body []byte) []byte {
	return slices.Concat(h.AppendBare(make([]byte, 0, wire.HeaderSize)), body)
}

// propose is called with the lock held, so that records enter the log in the order of the checks.
func (s *Store) propose(t *term, data []byte, count int64) error {
	if kind := wire.Kind(data[0]); !s.mayStore(kind) {
		return fmt.Errorf("a record of the kind %q needs level %d: see 'roqctl cluster status'", byte(kind), levels[kind])
	}
	if count > 0 {
		if err := s.beginHistory(t); err != nil {
			return err
		}
	}
	if err := s.Propose(t.lease, replica.Proposal{Count: count, Time: s.clock.Now().UnixMicro(), Data: data}); err != nil {
		return err
	}
	if count > 0 {
		t.unapplied++
	}
	return nil
}

// mayStore reports whether every host can read a kind of record.
func (s *Store) mayStore(kind wire.Kind) bool { return levels[kind] <= s.settings.Level }

func (s *Store) confirm(id uint64) {
	if w := s.term.writers[id]; w != nil && w.session != nil {
		stored, _ := s.ledger.sender(w.session.publisher)
		w.session.confirm(stored.Next, stored.Offset)
	}
}
