package exchange

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// stallTimeout is how long a Go subscriber with a full buffer may make no progress, and still slow
// the publishers.
const stallTimeout = time.Second

const maxHeldFences = 1024

// subscriber is one subscriber's connection. The router's lock guards it.
type subscriber struct {
	conn  *zmtp.Conn
	id    string
	plain bool
	lossy bool
	// reads is true if it is fed from a log, and not by the router.
	reads    bool
	sample   int
	prefixes zmtp.Subscriptions

	runs    []run // its share of the chunk at hand
	full    bool  // whether it had no room for that share
	sampled int
	dropped int64

	// What a Go subscriber has been told, and is still to be told. These never take a full buffer
	// further: they wait here, merged, until there is room.
	told   int64
	missed int64
	fences fenceSet
}

// span is the most that its share of the chunk at hand can take.
func (s *subscriber) span() int { return s.runs[len(s.runs)-1].end - s.runs[0].start }

// patience returns how much longer s may hold publishers back without making progress.
func (s *subscriber) patience() time.Duration { return s.stallLimit(stallTimeout) - s.stalledFor() }

// stallLimit lengthens a limit for a stock socket, which cannot say that it reads.
func (s *subscriber) stallLimit(limit time.Duration) time.Duration {
	if s.plain {
		return max(limit, zmtp.StockStall)
	}
	return limit
}

func (s *subscriber) stalledFor() time.Duration {
	last, _ := s.conn.Progress()
	return time.Since(last)
}

// pace holds a publisher back until it is worth looking at s again, and at most for stallTimeout.
func (x *Exchange) pace(ctx context.Context, s *subscriber) error {
	defer func(start time.Time) { x.paced.Add(int64(time.Since(start))) }(time.Now())
	_, shrunk := s.conn.Progress()
	if s.conn.Pending() == 0 {
		return nil
	}
	stalled := time.NewTimer(min(s.patience(), stallTimeout))
	defer stalled.Stop()
	select {
	case <-shrunk:
	case <-stalled.C:
	case <-ctx.Done():
	}
	return ctx.Err()
}

func (s *subscriber) drop(messages int64) {
	s.dropped += messages
	s.missed += messages
}

// fenceSet is many fences merged: the furthest offset for each epoch.
type fenceSet map[int64]int64

func (set *fenceSet) add(fences []wire.Position) {
	if *set == nil {
		*set = fenceSet{}
	}
	for _, f := range fences {
		(*set)[f.Epoch] = max((*set)[f.Epoch], f.Offset)
	}
	// Nobody still reads an Exchange that so many have followed.
	for len(*set) > maxHeldFences {
		delete(*set, slices.Min(slices.Collect(maps.Keys(*set))))
	}
}

func (s *subscriber) owed() bool { return s.missed > 0 || len(s.fences) > 0 }

// settle brings a Go subscriber to offset. The mark goes first: a stream that waits at a fence must
// count as having passed all that lay before it, or two streams could wait for each other.
func (s *subscriber) settle(offset int64) {
	if s.missed > 0 || s.told < offset {
		s.writeFrame(wire.Header{Kind: wire.Mark, Offset: offset, Count: s.missed}, nil)
	}
	if len(s.fences) > 0 {
		var body []byte
		for epoch, at := range s.fences {
			body = wire.AppendPosition(body, wire.Position{Epoch: epoch, Offset: at})
		}
		s.writeFrame(wire.Header{Kind: wire.Fence, Offset: offset}, body)
	}
	s.told, s.missed, s.fences = offset, 0, nil
}

func (s *subscriber) end(offset int64) {
	if !s.plain {
		s.settle(offset)
		s.writeFrame(wire.Header{Kind: wire.End, Offset: offset}, nil)
	}
	s.conn.NoteProgress()
}

func (s *subscriber) writeFrame(h wire.Header, body []byte) {
	s.write(false, h.Append(nil, len(body)), body)
}

// write takes parts that are shared if nobody will change them.
func (s *subscriber) write(shared bool, parts ...[]byte) {
	// A broken connection also fails its reader, which reports it and removes the subscriber.
	if shared {
		_ = s.conn.WriteShared(parts...)
	} else {
		_ = s.conn.Write(parts...)
	}
}

// attach adds s, and calls greet with the stream's offset before anything else is written to it.
func (r *router) attach(s *subscriber, greet func(offset int64) error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := greet(r.offset()); err != nil {
		return err
	}
	s.told = r.offset()
	r.subscribers[s] = struct{}{}
	for prefix := range s.prefixes.All {
		r.prefixes.Add(prefix, s)
	}
	if !s.plain {
		// It may still be reading what these publishers sent before they came here.
		s.fences = maps.Clone(r.fences)
		r.settle(s)
	}
	if r.ended {
		s.end(r.offset())
	}
	r.news.Notify()
	return nil
}

func (r *router) detach(s *subscriber) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.forget()
	for prefix := range s.prefixes.All {
		r.prefixes.Remove(prefix, s)
	}
	delete(r.subscribers, s)
	r.news.Notify()
}

func (r *router) resubscribe(s *subscriber, prefix string, change zmtp.Change) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.collector.resubscribe(s, prefix, change)
}

func (r *router) progressed(s *subscriber) {
	s.conn.NoteProgress()
	r.mu.Lock()
	defer r.mu.Unlock()
	if s.owed() {
		r.settle(s)
	}
}
