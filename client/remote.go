package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/roq-go/roq/internal/backoff"
)

// This file lets a subscriber read for a program elsewhere, which says later what it has handled.

// Remote describes a named subscriber that passes its messages on, as the gateway does. It takes a [Subscriber.Bookmark]
// after every message and gap, and only [Subscriber.MarkHandled] counts those as handled. If it loses its name, it ends
// with [ErrDisplaced], since what it has passed on is then out of date.
type Remote struct {
	// Resume, unless it is zero, follows the last message that the program has handled, through an earlier subscriber.
	// Reading goes on from there, except where the name has got further, or if the name was rewound since.
	Resume Bookmark
	// OnEnd, if set, is told why the subscription has ended, even while nothing reads it. It must not close the subscriber.
	OnEnd func(error)
}

// Bookmark is a [Position] that also tells, under a name, whether that name was rewound or removed since.
type Bookmark struct {
	position Position
	// name is the name's ID, or 0, and rewinds is how often it had been rewound.
	name, rewinds int64
	// number counts its subscriber's bookmarks up to this one. The text does not have it.
	number int64
}

// Position returns the place in the queue, which is zero on a transient one.
func (b Bookmark) Position() Position { return b.position }

// String returns the text that [ParseBookmark] reads. Without a name, that is the position's.
func (b Bookmark) String() string {
	if b.name == 0 {
		return b.position.String()
	}
	return fmt.Sprintf("%s@%d.%d", b.position, b.name, b.rewinds)
}

// ParseBookmark reads the text of a Bookmark, or of a Position.
func ParseBookmark(text string) (b Bookmark, _ error) {
	position, name, _ := strings.Cut(text, "@")
	_, _ = fmt.Sscanf(name, "%d.%d", &b.name, &b.rewinds) // What is malformed is written differently, below.
	if b.position.UnmarshalText([]byte(position)) != nil || b.String() != text {
		return Bookmark{}, fmt.Errorf("%.80q is not a subscriber's position", text)
	}
	return b, nil
}

// checkName fails unless b is zero, or was taken under the name as the queue has it now. A name that was created
// anew in its place would skip or repeat messages.
func (b Bookmark) checkName(queue Queue, name string) error {
	if b.position.queue == "" {
		return nil
	}
	found, err := findSubscriber(queue, name)
	if err == nil && (found.ID != b.name || queue.ID != b.position.queue) {
		return subscriberError(queue.Name, name, fmt.Errorf("%w: the position to resume from was not taken under this one", ErrNoSubscriber))
	}
	return err
}

// resume returns where a name reads on, which has stored this position after so many rewinds.
func (b Bookmark) resume(stored Position, rewinds int64) Position {
	if b.position.queue == "" || b.rewinds != rewinds {
		return stored
	}
	return stored.join(b.position)
}

// join returns the first position that is at or after both p and q, which belong to one name.
func (p Position) join(q Position) Position {
	if p.inValues || q.inValues {
		if !q.inValues || p.inValues && bytes.Compare(q.nextValue.Append(nil), p.nextValue.Append(nil)) > 0 {
			return q.compact()
		}
		return p
	}
	joined := newPosition(Queue{ID: p.queue, LastEpoch: max(p.floorEpoch, q.floorEpoch)})
	maps.Copy(joined.offsets, p.offsets)
	maps.Copy(joined.offsets, q.offsets)
	for epoch := range joined.offsets {
		further := p
		if ours, theirs := p.offset(epoch), q.offset(epoch); ours != offsetFinished && (theirs == offsetFinished || theirs > ours) {
			further = q
		}
		joined.offsets[epoch], joined.histories[epoch] = further.offset(epoch), further.histories[epoch]
	}
	return joined.compact()
}

// remoteProgress is how far the program of a [Remote] has got in a turn. The turn's lock guards it.
type remoteProgress struct {
	// given and handled are the numbers of the last bookmark that was taken, and of the last that was handled.
	given, handled int64
	// skippedTo lies after bookmark number skippedAfter, with only messages between them that were not selected.
	skippedTo    Position
	skippedAfter int64
}

// skipTo notes that nothing was yielded between the last bookmark and p.
func (t *turn) skipTo(p Position) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.remote.skippedTo, t.remote.skippedAfter = p, t.remote.given
	if t.remote.handled == t.remote.given {
		t.before = p
	}
}

// Bookmark gives the reading goroutine the place after the last message or gap that was yielded.
func (s *Subscriber) Bookmark() Bookmark {
	b := Bookmark{position: s.yielded()}
	if n := s.named; n != nil && n.reading != nil {
		t := n.reading
		t.mu.Lock()
		defer t.mu.Unlock()
		t.remote.given++
		b.name, b.rewinds, b.number = n.id, t.rewinds, t.remote.given
	}
	return b
}

// remoteTurn returns the one turn of a subscriber with a [Remote], or nil.
func (s *Subscriber) remoteTurn() *turn {
	n := s.named
	if n == nil || n.config.Remote == nil {
		return nil
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.turn
}

// MarkHandled counts all up to one of the subscriber's bookmarks as handled, which its name stores soon, and at Close.
// Any goroutine may call it. It does nothing without a [Remote].
func (s *Subscriber) MarkHandled(b Bookmark) {
	t := s.remoteTurn()
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if b.number <= t.remote.handled {
		return
	}
	t.remote.handled, t.before = b.number, b.position
	if t.remote.skippedAfter == b.number {
		t.before = t.remote.skippedTo
	}
}

// CommitHandled returns once the queue has stored what [Subscriber.MarkHandled] was told. A standby waits until the name
// has got as far as its [Remote.Resume], or is its own. Any goroutine may call it.
func (s *Subscriber) CommitHandled(ctx context.Context) error {
	if s.named == nil || s.named.config.Remote == nil {
		return errors.New("only a subscriber with a Name and a Remote can commit what was marked as handled")
	}
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	n := s.named
	for pause := (backoff.Backoff{Min: 10 * time.Millisecond, Max: commitInterval}); ; {
		n.mu.Lock()
		t, lease, ended := n.turn, n.lease, n.ended
		n.mu.Unlock()
		switch {
		case t != nil:
			return n.describe(t.lease.awaitStored(ctx, t.commit()))
		case ended != nil || lease.hasPassed(n.config.Remote.Resume):
			return ended
		case !pause.Wait(ctx):
			return n.describe(fmt.Errorf("another subscriber holds the name, so the position is not stored: %w", context.Cause(ctx)))
		}
	}
}

// hasPassed reports whether resuming from b would leave the name's stored position as it is.
func (l *nameLease) hasPassed(b Bookmark) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	stored := positionOf(l.queue.ID, l.stored).compact()
	return b.resume(stored, l.stored.Generation/generationsPerRewind).String() == stored.String()
}
