package exchange

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/internal/wire"
	"github.com/roq-go/roq/internal/zmtp"
)

// stallTimeout is how long a subscriber with a full buffer may make no progress, and still slow
// the publishers.
const stallTimeout = time.Second

const maxHeldFences = 1024

// subscriber is one subscriber's connection. The router's lock guards what is not atomic.
type subscriber struct {
	conn     *zmtp.Conn
	id       string
	plain    bool
	lossy    bool
	sample   int
	prefixes zmtp.Subscriptions
	// progress is when a Go subscriber last said that it reads.
	progress atomic.Pointer[time.Time]

	runs    []run // its share of the chunk at hand
	full    bool  // whether it had no room for that share
	sampled int
	dropped int64

	// What a Go subscriber has been told, and is still to be told. These never take a full buffer
	// further: they wait here, merged, until there is room.
	told   int64
	missed int64
	fences map[int64]int64
}

func (s *subscriber) noteProgress() {
	now := time.Now()
	s.progress.Store(&now)
}

// patience returns how much longer s may hold publishers back without making progress.
func (s *subscriber) patience() time.Duration {
	last, _ := s.conn.Progress()
	if said := s.progress.Load(); said != nil && said.After(last) {
		last = *said
	}
	return stallTimeout - time.Since(last)
}

// awaitRoom returns when it is worth looking at s again, and in any case within stallTimeout.
func (s *subscriber) awaitRoom(ctx context.Context) error {
	_, shrunk := s.conn.Progress()
	if s.conn.HasRoom() {
		return nil
	}
	stalled := time.NewTimer(s.patience())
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

func (s *subscriber) addFences(fences []wire.Position) {
	if s.fences == nil {
		s.fences = map[int64]int64{}
	}
	for _, f := range fences {
		s.fences[f.Epoch] = max(s.fences[f.Epoch], f.Offset)
	}
	// A subscriber that stays frozen through this many Exchanges has long given up the oldest.
	for len(s.fences) > maxHeldFences {
		delete(s.fences, slices.Min(slices.Collect(maps.Keys(s.fences))))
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

func (s *subscriber) writeFrame(h wire.Header, body []byte) {
	s.write(h.Append(nil, len(body)), body)
}

func (s *subscriber) write(parts ...[]byte) {
	_ = s.conn.Write(parts...) // a broken connection also fails its reader, which reports and removes it
}

// attach adds s, and calls greet with the stream's offset before anything else is written to it.
func (r *router) attach(s *subscriber, greet func(offset int64) error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ended {
		return errEnded
	}
	if err := greet(r.offset()); err != nil {
		return err
	}
	s.told = r.offset()
	r.subscribers[s] = struct{}{}
	for prefix := range s.prefixes.All {
		r.prefixes.Add(prefix, s)
	}
	r.news.Ring()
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
	r.news.Ring()
}

func (r *router) resubscribe(s *subscriber, prefix string, change zmtp.Change) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch change {
	case zmtp.Added:
		r.prefixes.Add(prefix, s)
	case zmtp.Removed:
		r.prefixes.Remove(prefix, s)
	case zmtp.Unchanged:
	}
}

func (r *router) progressed(s *subscriber) {
	s.noteProgress()
	r.mu.Lock()
	defer r.mu.Unlock()
	if s.owed() {
		r.settle(s)
	}
}
