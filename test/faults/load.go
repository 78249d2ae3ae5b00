package faults

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/notify"
)

const (
	publisherCount = 4
	liveReaders    = 2
	replayName     = "the replay"
)

// These number the random streams of a seed. The plan and the admins have the lower ones.
const packersStream, auditorsStream, steererStream = 10, 20, 30

// load is the traffic on the durable queue.
type load struct {
	*cluster
	writers           []*writer
	readers           []*reader
	packers, auditors *workers
	steerer           *steerer
	// replays are the readerLogs of the subscribers that have come and gone.
	replays []readerLog
	// givenUp counts the messages that the publishers were told are not confirmed.
	givenUp atomic.Int64
	// The admins pause with the publishers.
	publishingPaused, bulkPaused, workersPaused pause
	stopPublishing                              func()
}

func (c *cluster) startLoad(withBulk bool) *load {
	l := &load{cluster: c}
	l.packers, l.auditors = l.startWorkers(packersName, 3, packersStream), l.startWorkers(auditorsName, 1, auditorsStream)
	l.auditors.followMoved()
	for i := range liveReaders {
		l.readers = append(l.readers, l.startReader(fmt.Sprint("live subscriber ", i), nil))
	}
	for i := range publisherCount {
		l.addWriter(i)
	}
	if withBulk {
		l.addWriter(bulkPublisher)
	}
	l.stopPublishing = l.startEach(len(l.writers), func(ctx context.Context, i int) { l.writers[i].run(ctx) })
	l.steerer = l.newSteerer()
	l.steerer.start()
	return l
}

// replayNow reads all that the queue has retained and confirmed so far.
func (l *load) replayNow() {
	last := l.lastConfirmed()
	r := l.startReader(fmt.Sprint("early replay ", len(l.replays)), client.FromStart)
	if !r.awaitLast(last[:publisherCount]) {
		l.scope.Fatalf("a replay has stalled")
	}
	r.close()
	r.readerLog.Partial = true
	l.replays = append(l.replays, r.readerLog)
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
func (l *load) awaitConfirms(limit time.Duration) error {
	writers := l.writers[:publisherCount]
	var accepted []int
	for _, w := range writers {
		published, _ := w.progress()
		accepted = append(accepted, published)
	}
	return l.poll(limit, "confirms flow", func(context.Context) error {
		for i, w := range writers {
			if _, confirmed := w.progress(); confirmed <= accepted[i] {
				return fmt.Errorf("publisher %d gets none (its Exchange is %d)", i, w.pub.Stats().Exchange)
			}
		}
		return nil
	})
}

// resetLongestPause returns the longest that a publisher went without a confirm since the last call.
func (l *load) resetLongestPause() (longest time.Duration) {
	for _, w := range l.writers[:publisherCount] {
		w.mu.Lock()
		longest = max(longest, w.longestPause, time.Since(w.lastConfirm))
		w.longestPause = 0
		w.mu.Unlock()
	}
	return longest
}

// finish stops publishing, lets the live subscribers catch up, and replays the queue twice: from its
// start, and from the position before its first message.
func (l *load) finish() (published [][]status, readerLogs []readerLog) {
	const limit = 15 * time.Second
	ctx, cancel := context.WithTimeout(l.scope.Context(), limit)
	defer cancel()
	l.report(l.awaitConfirms(limit))
	l.stopPublishing()
	for _, w := range l.writers {
		w.statuses = w.statuses[:w.accepted]
		l.report(w.flush(ctx))
		published = append(published, w.statuses)
	}
	last := l.lastConfirmed()
	replay, resumed := l.startReader(replayName, client.FromStart), l.startReader("the resumed subscriber", l.readers[0].began)
	for _, r := range append(l.readers, replay, resumed) {
		r.awaitLast(last) // The checker reports what is missing.
		r.close()
		readerLogs = append(readerLogs, r.readerLog)
	}
	return published, append(readerLogs, l.replays...)
}

// awaitRefusal waits until a publisher gives up a message, as it must when no Exchange has a majority with room.
func (l *load) awaitRefusal() {
	before := l.givenUp.Load()
	l.await("a publisher is told that its messages are not stored", func(context.Context) error {
		if l.givenUp.Load() == before {
			return errors.New("none is")
		}
		return nil
	})
}

// pause lets a fault hold clients back. The zero value holds nobody.
type pause struct {
	mu      sync.Mutex
	held    bool
	changed notify.Cond
}

func (p *pause) set(held bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.held = held
	p.changed.Broadcast()
}

func (p *pause) hold() (release func()) {
	p.set(true)
	return func() { p.set(false) }
}

// wait sleeps for d, and then for as long as the pause is held. It returns false if ctx ends first.
func (p *pause) wait(ctx context.Context, d time.Duration) bool {
	if clock.Sleep(ctx, d) != nil {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.changed.Until(ctx, &p.mu, func() bool { return !p.held }) == nil && ctx.Err() == nil
}
