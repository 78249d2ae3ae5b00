package exchange

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/notify"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

var errEnded = fmt.Errorf("the Exchange has stopped: %w", context.Canceled)

// router gives messages their order. Its one lock is taken once per chunk, and held across the
// writes, which never block: all subscribers see the same order, and an offset means one thing.
type router struct {
	news notify.Signal // rung when a client comes or goes

	mu sync.Mutex
	collector
	// total.MessagesIn is also the offset of the stream.
	total       bsonproto.Traffic
	publishers  map[*publisher]struct{}
	subscribers map[*subscriber]struct{}
	senders     map[uint64]*sender
	fences      fenceSet // all that publishers have brought
	departed    recentNames
	left        notify.Cond
	ended       bool
	parts       [][]byte
	head        []byte
}

func newRouter(maxPayload int, news notify.Signal) *router {
	return &router{
		news:        news,
		collector:   collector{maxPayload: maxPayload},
		publishers:  map[*publisher]struct{}{},
		subscribers: map[*subscriber]struct{}{},
		senders:     map[uint64]*sender{},
	}
}

func (r *router) offset() int64 { return r.total.MessagesIn }

// forwardPlain forwards the messages at the start of chunk, and returns their size. If a subscriber
// must catch up first, it forwards nothing and returns that subscriber.
func (r *router) forwardPlain(p *publisher, chunk []byte) (size int, slow *subscriber, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ended {
		return 0, nil, errEnded
	}
	taken := r.collect(chunk)
	if slow = r.holdingBack(); slow != nil {
		return 0, slow, nil
	}
	r.deliver(p, wire.Header{}, chunk, taken.tally)
	return taken.end, nil, nil
}

// forwardBatch is forwardPlain for a Go publisher's batch, which is taken whole and only once.
func (r *router) forwardBatch(p *publisher, batch wire.Header, body []byte) (slow *subscriber, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.ended:
		return nil, errEnded
	case batch.Seq < p.sender.next:
		return nil, nil // a resend
	case batch.Seq > p.sender.next:
		return nil, fmt.Errorf("a batch starts at message %d, but %d is next", batch.Seq, p.sender.next)
	}
	taken, err := r.collectBatch(batch, body)
	if err != nil {
		return nil, err
	}
	if slow = r.holdingBack(); slow != nil {
		return slow, nil
	}
	r.deliver(p, wire.Header{Publisher: batch.Publisher, Seq: batch.Seq, Sent: batch.Sent}, body, taken)
	p.sender.next, p.sender.offset = batch.Seq+batch.Count, r.offset()
	return nil, nil
}

// holdingBack returns a matched subscriber that has no room and is worth waiting for. It notes who
// has room, so that deliver cannot drop for a subscriber that was not judged.
func (r *router) holdingBack() *subscriber {
	var round zmtp.Round
	for _, s := range r.matched {
		if s.full = !round.Admit(s.conn, s.span()); s.full && !s.lossy && s.patience() > 0 {
			return s
		}
	}
	return nil
}

func (r *router) take(p *publisher, taken tally) {
	p.sent.add(taken)
	r.total.MessagesIn += taken.messages
	r.total.BytesIn += taken.bytes
}

func (r *router) deliver(p *publisher, head wire.Header, chunk []byte, taken tally) {
	before := r.offset()
	r.take(p, taken)
	head.Kind, head.Offset = wire.Messages, r.offset()
	shared := len(chunk) > memory.Large // Its memory is never reused.
	if !shared && taken.bytes > zmtp.ChunkSize && len(r.matched) > 1 {
		chunk, shared = slices.Clone(chunk), true // one copy, not one in each outbox
	}
	for _, s := range r.matched {
		if s.sample > 1 {
			r.sample(s, chunk)
		}
		var share tally
		size := 0
		r.parts = append(r.parts[:0], nil)
		for _, run := range s.runs {
			share.add(run.tally)
			size += run.end - run.start
			r.parts = append(r.parts, chunk[run.start:run.end])
		}
		switch {
		case size == 0:
		case s.full:
			s.drop(share.messages)
			r.total.Dropped += share.messages
		default:
			r.write(s, before, &head, size, shared)
			r.total.MessagesOut += share.messages
			r.total.BytesOut += share.bytes
		}
		clear(r.parts)
	}
}

// write sends r.parts, whose first place is free for a header.
func (r *router) write(s *subscriber, before int64, head *wire.Header, size int, shared bool) {
	if s.plain {
		s.write(shared, r.parts[1:]...)
		return
	}
	if s.owed() {
		s.settle(before)
	}
	r.head = head.Append(r.head[:0], size)
	r.parts[0], s.told = r.head, head.Offset
	s.write(shared, r.parts...)
}

// settleAll tells every Go subscriber with room where the stream is, and what it has missed.
func (r *router) settleAll() {
	for s := range r.subscribers {
		r.settle(s)
	}
}

func (r *router) settle(s *subscriber) {
	if !r.ended && !s.plain && !s.reads && (s.owed() || s.told < r.offset()) && s.conn.HasRoom() {
		s.settle(r.offset())
	}
}

func (r *router) awaitNoPublishers(ctx context.Context) {
	r.mu.Lock()
	defer r.mu.Unlock()
	_ = r.left.Until(ctx, &r.mu, func() bool { return len(r.publishers) == 0 }) // stragglers get errEnded
}

func (r *router) end() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ended = true
	for s := range r.subscribers {
		s.end(r.offset())
	}
}

// awaitSubscribers returns when each subscriber has had everything or has stalled, or ctx ends.
func (r *router) awaitSubscribers(ctx context.Context) {
	poll := time.NewTicker(10 * time.Millisecond)
	defer poll.Stop()
	for r.anyoneReads() {
		select {
		case <-poll.C:
		case <-ctx.Done():
			return
		}
	}
}

func (r *router) anyoneReads() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for s := range r.subscribers {
		// A Go subscriber hangs up once it has read the end.
		if (!s.plain || s.conn.Pending() > 0) && s.stalledFor() < s.stallLimit(lastStall) {
			return true
		}
	}
	return false
}
