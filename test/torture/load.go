package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"
	"sync/atomic"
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
	client  *client.Client
	writers []*writer
	readers []*reader
	// replays are the readings of those that have come and gone.
	replays        []reading
	bulkHeld       atomic.Bool
	stopPublishing context.CancelFunc
	publishing     sync.WaitGroup
}

func startLoad(ctx context.Context, c *client.Client, workers *crew, withBulk bool) (*load, error) {
	l := &load{client: c}
	ctx, l.stopPublishing = context.WithCancel(ctx)
	for i := range liveReaders {
		r, err := startReader(ctx, c, fmt.Sprint("live subscriber ", i), nil)
		if err != nil {
			return nil, errors.Join(err, l.close())
		}
		l.readers = append(l.readers, r)
	}
	writers := publisherCount
	if withBulk {
		writers++
	}
	for i := range writers {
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
		l.publishing.Go(func() { w.followConfirms(ctx) })
	}
	for _, w := range l.writers[:publisherCount] {
		l.publishing.Go(func() { w.publish(ctx) })
	}
	if withBulk {
		l.publishing.Go(func() { l.publishBulk(ctx, workers) })
	}
	return l, nil
}

// publishBulk keeps pace with the live subscribers, so that none has an excuse for a gap, and with the
// workers, whose backlog would else keep the queue full on a slow machine.
func (l *load) publishBulk(ctx context.Context, workers *crew) {
	w := l.writers[bulkPublisher]
	for pause(ctx, 100*time.Millisecond) {
		read := workers.bulkDone()
		for _, r := range l.readers {
			read = min(read, r.highestOf(w.id))
		}
		if !l.bulkHeld.Load() && w.bytesThroughNext(read) <= mostUnreadBytes {
			w.publishNext(ctx)
		}
	}
}

// replayNow reads all that the queue has retained and confirmed so far.
func (l *load) replayNow(ctx context.Context) error {
	last := l.lastConfirmed()
	r, err := startReader(ctx, l.client, fmt.Sprint("early replay ", len(l.replays)), client.FromStart)
	if err != nil {
		return err
	}
	if !r.awaitLast(ctx, last[:publisherCount]) {
		err = errors.New("a replay has stalled")
	}
	err = errors.Join(err, r.close())
	r.reading.Partial = true
	l.replays = append(l.replays, r.reading)
	return err
}

func (l *load) lastConfirmed() (last []int) {
	for _, w := range l.writers {
		_, confirmed := w.progress()
		last = append(last, confirmed)
	}
	return last
}

// awaitConfirms waits until each publisher has a confirm for a message that it has yet to publish. It
// leaves out the bulk publisher, which may be held back.
func (l *load) awaitConfirms(ctx context.Context) error {
	writers := l.writers[:publisherCount]
	var taken []int
	for _, w := range writers {
		published, _ := w.progress()
		taken = append(taken, published)
	}
	return await(ctx, "confirms flow", func(context.Context) error {
		for i, w := range writers {
			if _, confirmed := w.progress(); confirmed <= taken[i] {
				return fmt.Errorf("publisher %d gets none (its Exchange is %d)", i, w.pub.Stats().Exchange)
			}
		}
		return nil
	})
}

// takeLongestPause returns the longest that a publisher went without a confirm since the last call.
func (l *load) takeLongestPause() (longest time.Duration) {
	for _, w := range l.writers[:publisherCount] {
		longest = max(longest, w.takeLongestPause())
	}
	return longest
}

// finish stops publishing, lets the live subscribers catch up, and replays the queue twice: from its
// start, and from the position before its first message.
func (l *load) finish(ctx context.Context) (published [][]fate, readings []reading, err error) {
	flowing, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	err = l.awaitConfirms(flowing)
	l.stopPublishing()
	l.publishing.Wait()
	for _, w := range l.writers {
		err = errors.Join(err, w.finish(flowing))
		published = append(published, w.fates)
	}
	last := l.lastConfirmed()
	for name, from := range map[string]client.Start{replayName: client.FromStart, "the resumed subscriber": l.readers[0].began} {
		replay, replayErr := startReader(ctx, l.client, name, from)
		if replayErr == nil {
			l.readers = append(l.readers, replay)
		}
		err = errors.Join(err, replayErr)
	}
	var waiting sync.WaitGroup
	for _, r := range l.readers {
		waiting.Go(func() { r.awaitLast(ctx, last) })
	}
	waiting.Wait()
	err = errors.Join(err, l.close())
	for _, r := range l.readers {
		readings = append(readings, r.reading)
	}
	return published, append(readings, l.replays...), err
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
	const burst, interval = 4, 10 * time.Millisecond
	for pause(ctx, interval) {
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
	if w.pub.Publish(ctx, []byte("order"), m.payload()) != nil {
		return // it was not taken, and Flush reports why
	}
	w.mu.Lock()
	w.taken++
	w.mu.Unlock()
}

// bytesThroughNext returns the size of the next message, and of all after a number that may be stored.
func (w *writer) bytesThroughNext(after int) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	bytes := message{w.id, w.taken + 1}.size()
	for i := after; i < w.taken; i++ {
		if w.fates[i] != unsent {
			bytes += message{w.id, i + 1}.size()
		}
	}
	return bytes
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
		if time.Since(w.complained) > 2*time.Second {
			log.Printf("  publisher %d: %v", w.id, err)
			w.complained = time.Now()
		}
		w.givenUp.Add(int64(len(failed.InDoubt) + len(failed.Unsent)))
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
			return fmt.Errorf("it gave up %.48q, which was not waiting for a confirm", given.Payload)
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
