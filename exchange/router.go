package exchange

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/exchange/internal/transientjobs"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

var errStopped = fmt.Errorf("the Exchange has stopped: %w", context.Canceled)

// router puts a transient Exchange's messages in order, and writes them to the subscribers. It takes the
// lock of the clients once per chunk, and holds it across the writes, which never block. So all
// subscribers see the same order, and an offset means the same to each.
type router struct {
	*clients
	collector
	groups       transientjobs.Groups
	sequences    map[uint64]*sequence // by the publisher's user-bound ID
	fences       fenceSet             // all that publishers have brought
	ended        bool
	clusterLevel atomic.Int64
	// header and parts are reused from one write to the next.
	header []byte
	parts  [][]byte
}

// obstacle is what keeps a chunk from being forwarded: a subscriber or a group that must catch up.
type obstacle struct {
	slow      *subscriber
	groupRoom <-chan struct{}
}

// await returns when it is worth trying again, and fails only if ctx has ended.
func (o obstacle) await(ctx context.Context) error {
	if o.slow != nil {
		return o.slow.conn.AwaitProgress(ctx, time.Second)
	}
	select {
	case <-o.groupRoom:
	case <-time.After(heartbeatInterval):
	case <-ctx.Done():
	}
	return ctx.Err()
}

// listeners counts those that a message may go to. The caller holds the lock.
func (r *router) listeners() int { return len(r.subscribers) + r.groups.Workers() }

// offset returns the number of messages in the stream so far.
func (r *router) offset() int64 { return r.total.MessagesIn }

// forward forwards a Go publisher's batch, whole and only once, or the valid messages at the start of a
// plain publisher's. It returns their size. If it meets an obstacle, it forwards nothing.
func (r *router) forward(p *publisher, frame wire.BatchFrame) (size int, _ obstacle, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.ended:
		return 0, obstacle{}, errStopped
	case p.plain:
	case frame.First < p.sequence.next:
		return 0, obstacle{}, nil // It is a resend.
	case frame.First > p.sequence.next:
		return 0, obstacle{}, fmt.Errorf("a batch starts at message %d, but %d is next", frame.First, p.sequence.next)
	}
	from := fromGoPublisher
	if p.plain {
		from = fromPlainPublisher
	}
	valid := r.collect(frame.Batch.Bytes, from)
	origin := wire.MessagesFrame{First: frame.First, SentMicros: frame.SentMicros}
	if !p.plain {
		if err := cmp.Or(valid.checkIsAll(frame.Batch), r.checkAttributes()); err != nil {
			return 0, obstacle{}, err
		}
		origin.Publisher = p.sequence.id.ForLevel(int(r.clusterLevel.Load()))
	}
	if slow := r.checkRoom(); slow != nil {
		return 0, obstacle{slow: slow}, nil
	}
	frame.Batch.Bytes = frame.Batch.Bytes[:valid.end]
	if room := r.groups.Add(frame, r.offset()); room != nil {
		return 0, obstacle{groupRoom: room}, nil
	}
	r.deliver(p, origin, frame.Batch.Bytes, valid.tally)
	if !p.plain {
		p.sequence.next, p.sequence.offset = frame.First+valid.messages, r.offset()
	}
	return valid.end, obstacle{}, nil
}

// checkAttributes fails if the collected chunk has attributes that a Go publisher should not have sent here.
func (r *router) checkAttributes() error {
	if r.found.ttl+r.found.delayed > 0 {
		return errors.New("a delay or a TTL needs a durable queue")
	}
	if r.found.ids > 0 {
		return errIDNeedsKeyed
	}
	return r.found.checkLevel(int(r.clusterLevel.Load()))
}

// checkRoom returns a matched subscriber that has no room and is worth waiting for, or nil. It notes
// which subscribers are full, so that deliver drops messages only for those that were checked here.
func (r *router) checkRoom() *subscriber {
	var round zmtp.Round
	for _, s := range r.matched {
		atMost := s.spans[len(s.spans)-1].end - s.spans[0].start
		s.live.full = !round.Admit(s.conn, atMost)
		if s.live.full && !s.live.lossy && !s.conn.Stalled() {
			return s
		}
	}
	return nil
}

// deliver adds a collected chunk to the stream, and writes each matched subscriber's spans. Origin says
// which batch the chunk is.
func (r *router) deliver(p *publisher, origin wire.MessagesFrame, chunk []byte, received tally) {
	before := r.offset()
	r.countInLocked(p, received)
	origin.Offset = r.offset()
	frame := origin.Frame()
	shared := len(chunk) > memory.Large // The memory of a large chunk is never reused.
	if !shared && received.bytes > zmtp.ChunkSize && len(r.matched) > 1 {
		chunk, shared = slices.Clone(chunk), true // This is one copy, and not one in each outbox.
	}
	for _, s := range r.matched {
		r.narrow(s, chunk, 0)
		var share tally
		size := 0
		r.parts = append(r.parts[:0], nil) // The first part is for a header.
		for _, span := range s.spans {
			share.add(span.tally)
			size += span.end - span.start
			r.parts = append(r.parts, chunk[span.start:span.end])
		}
		switch {
		case size == 0:
		case s.live.full:
			s.live.missed += share.messages
			r.countOutLocked(s, tally{}, share.messages)
		case s.plain:
			s.write(shared, r.parts[1:]...)
			r.countOutLocked(s, share, 0)
		default:
			if s.live.hasNotices() {
				s.sendPosition(before)
			}
			r.header = frame.AppendHeader(r.header[:0], size)
			r.parts[0], s.live.sentOffset = r.header, origin.Offset
			s.write(shared, r.parts...)
			r.countOutLocked(s, share, 0)
		}
		clear(r.parts)
	}
}

// end ends the stream. Publishers that are still here get errStopped.
func (r *router) end() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ended = true
	for s := range r.subscribers {
		s.sendEnd(r.offset())
	}
}

// anyoneReads reports whether, after the end, some subscriber has more to read and has not stalled.
func (r *router) anyoneReads() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for s := range r.subscribers {
		// A Go subscriber disconnects once it has read the end.
		if (!s.plain || s.conn.Pending() > 0) && !s.conn.StalledFor(lastStall) {
			return true
		}
	}
	return false
}
