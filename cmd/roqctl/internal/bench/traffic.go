package bench

import (
	"context"
	"encoding/binary"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/sequence"
)

const (
	// MinSize is the smallest payload: a sequence stamp, and the send time since the run's start.
	MinSize = sequence.StampSize + 8
	// fillerSpan is how many bytes pass before the payloads repeat.
	fillerSpan = 4 << 20
)

// newFiller makes text to cut payloads from. Zeros, or one payload repeated, would flatter compression.
func newFiller(size int) []byte {
	words := strings.Fields("order customer price amount paris tokyo shipped pending 0 1 2 3 4 5 6 7 8 9")
	random := rand.New(rand.NewPCG(1, 2))
	filler := make([]byte, 0, fillerSpan+size)
	for len(filler) < fillerSpan+size {
		filler = append(filler, words[random.IntN(len(words))]...)
	}
	return filler
}

// sendTime returns the time from which a message's latency is measured. Its turn is its number, counted
// from 0 over all publishers. At a set rate the time is the scheduled one, so that a stall counts against
// every message that it delays. Once the run is over, ok is false.
func (c Config) sendTime(turn int64, now time.Duration) (at time.Duration, ok bool) {
	at = now
	if c.Rate > 0 {
		at = time.Duration(float64(turn) * float64(time.Second) / float64(c.Rate))
	}
	if c.Messages > 0 {
		return at, turn < c.Messages
	}
	return at, max(at, now) < c.Duration || turn == 0
}

type sender struct {
	publisher *client.Publisher
	id        int64
	sent      atomic.Int64
}

func (s *sender) send(ctx context.Context, r *run) error {
	payload, keys := make([]byte, r.Size), int64(len(r.keys))
	// A keyed queue keeps a publisher's order only within a key, so each key's messages have their own numbers.
	var key, round int64
	for turn := s.id; ctx.Err() == nil; turn += int64(r.Publishers) {
		now := time.Since(r.start)
		at, ok := r.sendTime(turn, now)
		if !ok {
			return s.publisher.Flush(ctx)
		}
		if at > now {
			if err := clock.Sleep(ctx, at-now); err != nil {
				return err
			}
		}
		copy(payload[MinSize:], r.filler[turn*int64(r.Size)%fillerSpan:])
		s.sent.Add(1)
		sequence.Stamp(payload, s.id*keys+key, round+1)
		binary.BigEndian.PutUint64(payload[sequence.StampSize:], uint64(at))
		if err := s.publisher.Publish(ctx, r.keys[key], payload); err != nil {
			return err
		}
		key++
		if key == keys {
			key, round = 0, round+1
		}
	}
	return context.Cause(ctx)
}

type receiver struct {
	subscriber *client.Subscriber
	received   atomic.Int64 // Only received may be read while the receiver runs.
	ledger     sequence.Ledger
	latencies  *hdrhistogram.Histogram
	last       time.Duration
}

func (s *receiver) receive(ctx context.Context, start time.Time) error {
	return s.subscriber.Handle(ctx, func(msg client.Message, gap *client.Gap) error {
		if gap != nil {
			return nil // The ledger tells exactly what is missing.
		}
		return s.note(msg.Payload, time.Since(start))
	})
}

func (s *receiver) note(payload []byte, now time.Duration) error {
	s.ledger.Note(payload)
	s.received.Store(s.ledger.Received)
	s.last = now
	if len(payload) < MinSize {
		return nil
	}
	latency := now - time.Duration(binary.BigEndian.Uint64(payload[sequence.StampSize:]))
	return s.latencies.RecordValue(min(max(latency, 0), maxLatency).Microseconds())
}
