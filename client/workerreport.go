package client

import (
	"context"
	"slices"
	"time"

	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const (
	// extensionsPerTimeout lets one extension be late without the job timing out.
	extensionsPerTimeout = 3
	// maxOffsetBytes bounds the body of one Ack or Extend.
	maxOffsetBytes = 8 * wire.MaxTake
)

// source is what a worker has to tell one Exchange. The worker's slots bound it, and its lock guards it.
type source struct {
	conn *zmtp.Conn // nil between connections
	// acks are offsets, and verdicts whole frames. Both wait for the next connection if need be.
	acks, verdicts []byte
	// requests are frames, and extensions offsets, for this connection only.
	requests, extensions []byte
	// told is the number of free slots that the Exchange last heard of.
	told int
	// ended is set once the connection has had its last frame.
	ended bool
}

func (s *source) owed() bool { return len(s.acks)+len(s.verdicts) > 0 }

// drain appends all that there is to tell.
func (s *source) drain(dst []byte, free int) []byte {
	dst = appendOffsets(dst, wire.Ack, s.acks)
	dst = appendOffsets(dst, wire.Extend, s.extensions)
	dst = append(append(dst, s.verdicts...), s.requests...)
	if s.told != free {
		dst = appendFrame(dst, wire.Header{Kind: wire.Capacity, Count: int64(free)}, nil)
	}
	s.acks, s.extensions, s.verdicts, s.requests, s.told = s.acks[:0], s.extensions[:0], nil, s.requests[:0], free
	return dst
}

func appendOffsets(dst []byte, kind wire.Kind, offsets []byte) []byte {
	for body := range slices.Chunk(offsets, maxOffsetBytes) {
		dst = appendFrame(dst, wire.Header{Kind: kind}, body)
	}
	return dst
}

// letter is one write to an Exchange.
type letter struct {
	conn   *zmtp.Conn
	frames []byte
	last   bool
}

// report writes to the Exchanges. What comes up during one write goes out together in the next.
func (w *worker) report() {
	extend := time.NewTicker(max(ackTimeoutOf(w.group)/extensionsPerTimeout, time.Millisecond))
	defer extend.Stop()
	var letters []letter
	var buffer []byte
	for {
		select {
		case <-w.unsent:
		case <-extend.C:
			w.mu.Lock()
			w.extendRunning()
			w.mu.Unlock()
		case <-w.alive.Done():
			return
		}
		letters, buffer = w.compose(letters[:0], buffer[:0])
		for _, l := range letters {
			if l.send(w.alive) != nil {
				l.conn.Close() // its reader reconnects, and jobs whose acks were lost run again
			}
		}
	}
}

// extendRunning is called with the lock held.
func (w *worker) extendRunning() {
	for _, r := range w.pool.runners {
		if t := r.task; t != nil && t.source.conn != nil {
			t.source.extensions = wire.AppendOffset(t.source.extensions, t.offset)
		}
	}
}

// compose answers the offers that it can, and appends a letter for each Exchange that has news.
func (w *worker) compose(letters []letter, buffer []byte) ([]letter, []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	free := 0
	if w.stopping {
		w.changed.Broadcast()
	} else if !w.values.notifying.Load() { // jobs would only wait for that, with their time running
		w.answerOffers()
		free = w.slots.free
	}
	last := w.stopping && w.slots.idle()
	for _, s := range w.sources {
		if s.conn == nil || s.ended {
			continue
		}
		start := len(buffer)
		if buffer, s.ended = s.drain(buffer, free), last; len(buffer) > start || last {
			letters = append(letters, letter{s.conn, buffer[start:], last})
		}
	}
	return letters, buffer
}

func (w *worker) answerOffers() {
	for c, ok := w.slots.take(); ok; c, ok = w.slots.take() {
		if s := w.sources[c.epoch]; s != nil { // else its connection is about to end, which frees the slots
			s.told = w.slots.free
			s.requests = appendFrame(s.requests, wire.Header{Kind: wire.Take, Seq: int64(c.count), Count: int64(s.told)}, nil)
		}
	}
}

// send only half closes the connection after the last letter: the Exchange hangs up once it has read all.
func (l letter) send(ctx context.Context) error {
	if err := l.conn.Write(l.frames); err != nil || !l.last {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, farewellTimeout)
	defer cancel()
	return l.conn.EndWrites(ctx)
}
