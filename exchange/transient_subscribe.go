package exchange

import (
	"context"
	"maps"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const maxHeldFences = 1024

// liveState is the router's state for one subscriber. The router's lock guards it.
type liveState struct {
	// lossy makes the subscriber lose messages when it has no room, and never hold publishers back.
	lossy bool
	// full says that it has no room for its spans.
	full bool
	// sentOffset is the offset in the last frame to a Go subscriber. It has yet to be told of the missed
	// messages and the fences. They wait here, merged, so that they never add to a full outbox.
	sentOffset int64
	missed     int64
	fences     fenceSet
}

func (l *liveState) hasNotices() bool { return l.missed > 0 || len(l.fences) > 0 }

// fenceSet is many fences merged: the furthest offset for each epoch.
type fenceSet map[int64]int64

func (set *fenceSet) add(fences []wire.EpochOffset) {
	if *set == nil {
		*set = fenceSet{}
	}
	for _, f := range fences {
		(*set)[f.Epoch] = max((*set)[f.Epoch], f.Offset)
	}
	// Nobody still reads an Exchange that has had so many successors.
	for len(*set) > maxHeldFences {
		delete(*set, slices.Min(slices.Collect(maps.Keys(*set))))
	}
}

func (t *transient) serveSubscriber(c *zmtp.Conn, hello wire.Hello) error {
	if hello.From != wire.FromNow {
		return wire.Refuse(c, bsonproto.ReasonInvalid, "the queue is transient, and stores nothing to replay")
	}
	s, err := newGoSubscriber(c, hello)
	if err != nil {
		return refuseInvalid(c, err)
	}
	s.live.lossy = t.config.DropWhenSlow || hello.Lossy || hello.Sample > 1
	if err := t.router.attach(s); err != nil {
		return err
	}
	defer t.router.detach(s)
	for {
		if err := readProgress(c); err != nil {
			return err
		}
		c.NoteProgress()
		t.router.mu.Lock()
		if s.live.hasNotices() {
			t.router.sendPositionIfRoom(s)
		}
		t.router.mu.Unlock()
	}
}

func (t *transient) servePlainSubscriber(_ context.Context, c *zmtp.Conn) error {
	s := newPlainSubscriber(c)
	s.live.lossy = t.config.DropWhenSlow
	defer t.router.detach(s)
	// It counts as attached only from its first subscription: publishers let in sooner would pass it by.
	for attached := false; ; {
		prefix, change, err := t.readSubscription(s)
		switch {
		case err != nil:
		case attached:
			t.router.mu.Lock()
			t.router.applySubscription(s, prefix, change)
			t.router.mu.Unlock()
		case change == zmtp.Added:
			attached, err = true, t.router.attach(s)
		}
		if err != nil {
			return err
		}
	}
}

// attach adds s to the stream. A Go subscriber is first welcomed, with the stream's offset.
func (r *router) attach(s *subscriber) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !s.plain {
		if err := wire.Accept(s.conn, wire.Welcome{Offset: r.offset(), MaxPayload: r.maxPayload}); err != nil {
			return err
		}
		// It may still be reading what the publishers sent elsewhere before they came here.
		s.live.sentOffset, s.live.fences = r.offset(), maps.Clone(r.fences)
		r.sendPositionIfRoom(s)
	}
	r.subscribers[s] = struct{}{}
	r.subscribe(s)
	if r.ended {
		s.sendEnd(r.offset())
	}
	r.changed.Notify()
	return nil
}

func (r *router) detach(s *subscriber) {
	r.change(func() {
		r.reset()
		r.unsubscribe(s)
		delete(r.subscribers, s)
	})
}

// sendAllPositions tells every Go subscriber with room where the stream is. The caller holds the lock.
func (r *router) sendAllPositions() {
	for s := range r.subscribers {
		r.sendPositionIfRoom(s)
	}
}

func (r *router) sendPositionIfRoom(s *subscriber) {
	if !r.ended && !s.plain && (s.live.hasNotices() || s.live.sentOffset < r.offset()) && s.conn.HasRoom() {
		s.sendPosition(r.offset())
	}
}

// sendPosition brings a Go subscriber to offset, and tells it of missed messages and fences. The mark
// goes first: a stream that waits at a fence must count as having passed all that lay before it, or two
// streams could wait for each other.
func (s *subscriber) sendPosition(offset int64) {
	live := &s.live
	if live.missed > 0 || live.sentOffset < offset {
		s.writeFrame(wire.MarkFrame{Offset: offset, Missed: live.missed}.Frame())
	}
	if len(live.fences) > 0 {
		fence := wire.FenceFrame{Offset: offset}
		for epoch, at := range live.fences {
			fence.Positions = append(fence.Positions, wire.EpochOffset{Epoch: epoch, Offset: at})
		}
		s.writeFrame(fence.Frame())
	}
	live.sentOffset, live.missed, live.fences = offset, 0, nil
}

func (s *subscriber) sendEnd(offset int64) {
	if !s.plain {
		s.sendPosition(offset)
		s.writeFrame(wire.EndFrame{Offset: offset}.Frame())
	}
	s.conn.NoteProgress() // Its time to read the rest starts now.
}
