package main

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/sequence"
)

const (
	flowPayload = 1000
	// flowBuffer is small, so that publishers which are held back save up little, and a rate shows what is offered now.
	flowBuffer = 512 << 10
	flowStep   = 10 * time.Millisecond
)

// flow is a steady load on one queue, and a subscriber that checks each message.
type flow struct {
	*rig
	queue string
	// keys is how many keys each publisher uses. It numbers the messages of each key apart.
	keys   int
	filler []byte
	sent   atomic.Int64
	stops  []func()

	mu     sync.Mutex
	ledger sequence.Ledger
	// counted sums the gaps of known size, and unknown counts the others.
	counted, unknown int64
	lastAt           time.Time
	longestPause     time.Duration
}

// startFlow has so many publishers offer a total of payload bytes a second. One that is held back does not catch up.
func (r *rig) startFlow(queue string, publishers, keys, rate int) *flow {
	f := &flow{rig: r, queue: queue, keys: keys, filler: make([]byte, flowPayload-sequence.StampSize), lastAt: time.Now()}
	for i := range f.filler {
		f.filler[i] = byte(i)
	}
	sub := r.subscriber(queue)
	r.Go(func() {
		if err := sub.Handle(r.Context(), f.note); r.Context().Err() == nil {
			r.Must(err)
		}
	})
	for id := range publishers {
		pub, err := r.client.PublisherWith(r.Context(), client.PublisherConfig{Queue: queue, BufferBytes: flowBuffer})
		r.Must(err)
		f.stops = append(f.stops, r.Background(func(ctx context.Context) { f.publish(ctx, pub, id, float64(rate)/flowPayload/float64(publishers)) }))
	}
	return f
}

func (f *flow) publish(ctx context.Context, pub *client.Publisher, id int, perSecond float64) {
	const mostLate = 10 * flowStep
	random, numbers := rand.New(rand.NewPCG(1, uint64(id))), make([]int64, f.keys)
	payload := append(make([]byte, sequence.StampSize), f.filler...)
	due, last := 0.0, time.Now()
	clock.Every(ctx, flowStep, func() {
		due, last = due+perSecond*min(time.Since(last), mostLate).Seconds(), time.Now()
		for ; due >= 1; due-- {
			key := random.IntN(f.keys)
			numbers[key]++
			sequence.Stamp(payload, int64(id*f.keys+key), numbers[key])
			f.Must(pub.Publish(f.Context(), strconv.AppendInt(nil, int64(key), 10), payload))
			f.sent.Add(1)
		}
	})
	f.Must(pub.Close())
}

func (f *flow) note(m client.Message, gap *client.Gap) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case gap != nil && gap.Unknown:
		f.unknown++
	case gap != nil:
		f.counted += gap.Dropped
	case len(m.Payload) != flowPayload || !bytes.HasSuffix(m.Payload, f.filler):
		return fmt.Errorf("a message of the key %q has changed", m.Key)
	default:
		f.ledger.Note(m.Payload)
		f.longestPause, f.lastAt = max(f.longestPause, time.Since(f.lastAt)), time.Now()
	}
	return nil
}

func (f *flow) received() int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.ledger.Received
}

// finish stops the publishers, and fails unless every message has come once and in order. After crashes, each may have
// left one gap of unknown size. A gap of known size would say that a new Exchange had not waited for the subscriber.
func (f *flow) finish(crashes int64) (longestPause time.Duration) {
	var waits []func()
	for _, stop := range f.stops {
		waits = append(waits, f.Go(stop))
	}
	for _, wait := range waits {
		wait()
	}
	f.awaitCount("the last messages arrive", int(f.sent.Load()), func() int {
		f.mu.Lock()
		defer f.mu.Unlock()
		return int(f.ledger.Received + f.ledger.Skipped)
	})
	f.mu.Lock()
	defer f.mu.Unlock()
	if l := f.ledger; l.OutOfOrder > 0 || f.counted > 0 || f.unknown > crashes || l.Skipped > 0 && f.unknown == 0 {
		f.Errorf("of %d messages, the subscriber got %+v, gaps of %d messages, and %d of unknown size", f.sent.Load(), l.Counts, f.counted, f.unknown)
	}
	return f.longestPause
}
