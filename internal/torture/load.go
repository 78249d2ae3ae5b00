package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"
	"time"

	"github.com/roq-go/roq/client"
)

const (
	publisherCount = 4
	liveReaders    = 2
	replayName     = "the replay"
)

// load is the traffic on the durable queue.
type load struct {
	client         *client.Client
	writers        []*writer
	readers        []*reader
	stopPublishing context.CancelFunc
	publishing     sync.WaitGroup
}

func startLoad(ctx context.Context, c *client.Client) (*load, error) {
	l := &load{client: c}
	ctx, l.stopPublishing = context.WithCancel(ctx)
	for i := range liveReaders {
		r, err := startReader(ctx, c, fmt.Sprint("live subscriber ", i), nil)
		if err != nil {
			return nil, errors.Join(err, l.close())
		}
		l.readers = append(l.readers, r)
	}
	for i := range publisherCount {
		config := client.PublisherConfig{Queue: queueName, Compress: i == 1}
		if i == 0 {
			config.DeliveryTimeout = 2 * time.Second // so that some messages end in doubt
		}
		pub, err := c.PublisherWith(ctx, config)
		if err != nil {
			return nil, errors.Join(err, l.close())
		}
		w := &writer{id: i, pub: pub, lastConfirm: time.Now()}
		l.writers = append(l.writers, w)
		l.publishing.Go(func() { w.publish(ctx) })
		l.publishing.Go(func() { w.followConfirms(ctx) })
	}
	return l, nil
}

// awaitConfirms waits until each publisher has a confirm for a message that it has yet to publish.
func (l *load) awaitConfirms(ctx context.Context) error {
	var taken []int
	for _, w := range l.writers {
		published, _ := w.progress()
		taken = append(taken, published)
	}
	return await(ctx, "confirms flow", func(context.Context) error {
		for i, w := range l.writers {
			if _, confirmed := w.progress(); confirmed <= taken[i] {
				return fmt.Errorf("publisher %d gets none (its Exchange is %d)", i, w.pub.Stats().Exchange)
			}
		}
		return nil
	})
}

// takeLongestPause returns the longest that a publisher went without a confirm since the last call.
func (l *load) takeLongestPause() (longest time.Duration) {
	for _, w := range l.writers {
		longest = max(longest, w.takeLongestPause())
	}
	return longest
}

// finish stops publishing, lets the live subscribers catch up, and replays the queue from its start.
func (l *load) finish(ctx context.Context) (published [][]fate, readings []reading, err error) {
	flowing, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	err = l.awaitConfirms(flowing)
	l.stopPublishing()
	l.publishing.Wait()
	var last []int
	for _, w := range l.writers {
		err = errors.Join(err, w.finish(flowing))
		_, confirmed := w.progress()
		published, last = append(published, w.fates), append(last, confirmed)
	}
	replay, replayErr := startReader(ctx, l.client, replayName, client.FromStart)
	if replayErr == nil {
		l.readers = append(l.readers, replay)
	}
	var waiting sync.WaitGroup
	for _, r := range l.readers {
		waiting.Go(func() { r.awaitLast(ctx, last) })
	}
	waiting.Wait()
	err = errors.Join(err, replayErr, l.close())
	for _, r := range l.readers {
		readings = append(readings, r.reading)
	}
	return published, readings, err
}

func (l *load) close() (err error) {
	l.stopPublishing()
	l.publishing.Wait()
	for _, w := range l.writers {
		_ = w.pub.Abort() // finish has recorded what was given up, if anything is to be checked
	}
	for _, r := range l.readers {
		err = errors.Join(err, r.close())
	}
	return err
}

// writer is a publisher that numbers its messages from 1, and records their fates.
type writer struct {
	id  int
	pub *client.Publisher

	mu           sync.Mutex
	fates        []fate // of all that Publish was called with
	taken        int    // by Publish
	settled      int
	confirmed    int // the highest number
	lastConfirm  time.Time
	longestPause time.Duration
}

func (w *writer) publish(ctx context.Context) {
	const burst, interval = 4, 10 * time.Millisecond
	for pause(ctx, interval) {
		for range burst {
			w.mu.Lock()
			w.fates = append(w.fates[:w.taken], unsettled)
			m := message{w.id, len(w.fates)}
			w.mu.Unlock()
			if w.pub.Publish(ctx, []byte("order"), m.payload()) != nil {
				break // it was not taken, and Flush reports why
			}
			w.mu.Lock()
			w.taken++
			w.mu.Unlock()
		}
	}
}

// followConfirms runs beside publish, so that several batches are in flight when a fault strikes.
func (w *writer) followConfirms(ctx context.Context) {
	for pause(ctx, 5*time.Millisecond) {
		if err := w.settle(func() error { return w.pub.Flush(ctx) }); err != nil && ctx.Err() == nil {
			log.Printf("  publisher %d: %v", w.id, err)
			return // awaitConfirms fails the run
		}
	}
}

// settle records the outcome of a flush.
func (w *writer) settle(flush func() error) error {
	taken, _ := w.progress()
	err := flush()
	w.mu.Lock()
	defer w.mu.Unlock()
	if failed, ok := errors.AsType[*client.DeliveryError](err); ok {
		log.Printf("  publisher %d: %v", w.id, err)
		// Only the next flush that succeeds says that the others are confirmed.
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
		m := parseMessage(given.Payload)
		if m.Publisher != w.id || m.Number < 1 || m.Number > len(w.fates) || w.fates[m.Number-1] != unsettled {
			return fmt.Errorf("it gave up %q, which was not waiting for a confirm", given.Payload)
		}
		w.fates[m.Number-1] = f
	}
	return nil
}

func (w *writer) finish(ctx context.Context) error {
	w.fates = w.fates[:w.taken]
	return w.settle(func() error { return w.pub.Flush(ctx) })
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
