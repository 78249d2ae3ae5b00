package faults

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/notify"
)

const (
	publisherCount = 4
	liveReaders    = 2
	replayName     = "the replay"
)

// load is the traffic on the durable queue.
type load struct {
	*cluster
	writers []*writer
	readers []*reader
	// replays are the readings of those that have come and gone.
	replays []reading
	// The admins pause with the publishers.
	publishingPaused, bulkPaused, workersPaused pause
	stopPublishing                              context.CancelFunc
	publishing                                  sync.WaitGroup
}

func (l *load) start(ctx context.Context, workers *workers, withBulk bool) error {
	ctx, l.stopPublishing = context.WithCancel(ctx)
	for i := range liveReaders {
		r, err := l.startReader(ctx, fmt.Sprint("live subscriber ", i), nil)
		if err != nil {
			return errors.Join(err, l.close())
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
		pub, err := l.client.PublisherWith(ctx, config)
		if err != nil {
			return errors.Join(err, l.close())
		}
		w := &writer{load: l, published: notify.NewSignal(), id: i, pub: pub, lastConfirm: time.Now()}
		l.writers = append(l.writers, w)
		l.publishing.Go(func() { w.followConfirms(ctx) })
	}
	for _, w := range l.writers[:publisherCount] {
		l.publishing.Go(func() { w.publish(ctx) })
	}
	if withBulk {
		l.publishing.Go(func() { l.publishBulk(ctx, workers) })
	}
	return nil
}

// publishBulk keeps pace with the live subscribers, so that none has an excuse for a gap, and with the
// workers, whose backlog would else keep the queue full on a slow machine.
func (l *load) publishBulk(ctx context.Context, workers *workers) {
	w := l.writers[bulkPublisher]
	for l.bulkPaused.wait(ctx, 100*time.Millisecond) && l.publishingPaused.wait(ctx, 0) {
		read := workers.bulkDone()
		for _, r := range l.readers {
			read = min(read, r.highestOf(w.id))
		}
		if w.bytesThroughNext(read) <= l.Unit.mostUnread() {
			w.publishNext(ctx)
		}
	}
}

// replayNow reads all that the queue has retained and confirmed so far.
func (l *load) replayNow(ctx context.Context) error {
	last := l.lastConfirmed()
	r, err := l.startReader(ctx, fmt.Sprint("early replay ", len(l.replays)), client.FromStart)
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
		replay, replayErr := l.startReader(ctx, name, from)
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

// awaitRefusal is for when no Exchange has a majority with room.
func (l *load) awaitRefusal(ctx context.Context) error {
	before := l.givenUp()
	return await(ctx, "a publisher is told that its messages are not stored", func(context.Context) error {
		if l.givenUp() == before {
			return errors.New("none is")
		}
		return nil
	})
}

func (l *load) givenUp() (count int64) {
	for _, w := range l.writers {
		count += w.givenUp.Load()
	}
	return count
}
