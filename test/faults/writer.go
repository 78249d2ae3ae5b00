package faults

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/notify"
)

// writer is a publisher that numbers its messages from 1, and records their fates.
type writer struct {
	load      *load
	id        int
	pub       *client.Publisher
	published notify.Signal
	// givenUp counts the messages that it was told are not confirmed.
	givenUp atomic.Int64

	mu           sync.Mutex
	fates        []fate // of all that Publish was called with
	taken        int    // by Publish
	settled      int
	confirmed    int // the highest number
	lastConfirm  time.Time
	longestPause time.Duration
	complained   time.Time
}

func (w *writer) publish(ctx context.Context) {
	const burst = 4
	for w.load.publishingPaused.wait(ctx, w.load.Pace) {
		for range burst {
			w.publishNext(ctx)
		}
	}
}

func (w *writer) publishNext(ctx context.Context) {
	w.mu.Lock()
	w.fates = append(w.fates[:w.taken], unsettled)
	m := message{w.id, len(w.fates)}
	w.mu.Unlock()
	if w.pub.Publish(ctx, []byte("order"), m.payload(w.load.Unit)) != nil {
		return // it was not taken, and Flush reports why
	}
	w.mu.Lock()
	w.taken++
	w.mu.Unlock()
	w.published.Notify()
}

// bytesThroughNext returns the size of the next message, and of all after a number that may be stored.
func (w *writer) bytesThroughNext(after int) int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	bytes := message{w.id, w.taken + 1}.size(w.load.Unit)
	for i := after; i < w.taken; i++ {
		if w.fates[i] != unsent {
			bytes += message{w.id, i + 1}.size(w.load.Unit)
		}
	}
	return bytes
}

// followConfirms runs beside publish, so that several batches are in flight when a fault strikes.
func (w *writer) followConfirms(ctx context.Context) {
	for {
		select {
		case <-w.published:
		case <-ctx.Done():
			return
		}
		if err := w.flush(ctx); err != nil && ctx.Err() == nil {
			w.load.Logf("  publisher %d: %v", w.id, err)
			return // awaitConfirms fails the run
		}
	}
}

// flush waits for the confirms, and records the fates that it learns.
func (w *writer) flush(ctx context.Context) error {
	taken, _ := w.progress()
	err := w.pub.Flush(ctx)
	w.mu.Lock()
	defer w.mu.Unlock()
	if failed, ok := errors.AsType[*client.DeliveryError](err); ok {
		if time.Since(w.complained) > 2*time.Second {
			w.load.Logf("  publisher %d: %v", w.id, err)
			w.complained = time.Now()
		}
		w.givenUp.Add(int64(len(failed.InDoubt) + len(failed.Unsent)))
		w.published.Notify() // Only the next flush that succeeds says that the others are confirmed.
		return errors.Join(w.mark(failed.InDoubt, inDoubt), w.mark(failed.Unsent, unsent))
	}
	for ; err == nil && w.settled < taken; w.settled++ {
		if w.fates[w.settled] == unsettled {
			w.fates[w.settled], w.confirmed = confirmed, w.settled+1
			w.longestPause, w.lastConfirm = max(w.longestPause, time.Since(w.lastConfirm)), time.Now()
		}
	}
	return err
}

func (w *writer) mark(messages []client.Message, f fate) error {
	for _, given := range messages {
		m := parseMessage(given.Payload, w.load.Unit)
		if m.Publisher != w.id || m.Number < 1 || m.Number > len(w.fates) || w.fates[m.Number-1] != unsettled {
			return fmt.Errorf("it gave up %.48q, which was not waiting for a confirm", given.Payload)
		}
		w.fates[m.Number-1] = f
	}
	return nil
}

func (w *writer) finish(ctx context.Context) error {
	w.fates = w.fates[:w.taken]
	return w.flush(ctx)
}

func (w *writer) progress() (taken, confirmed int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.taken, w.confirmed
}

func (w *writer) takeLongestPause() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	longest := max(w.longestPause, time.Since(w.lastConfirm))
	w.longestPause = 0
	return longest
}
