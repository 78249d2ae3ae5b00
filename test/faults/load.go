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
	replayName     = "the replay"
)

// These number the random streams of a seed. The plan and the admins have the lower ones.
const packersStream, auditorsStream, steererStream, namedStream = 10, 20, 30, 40

// load is the traffic on the durable queue.
type load struct {
	*cluster
	// longestLife is that of a worker. A named subscriber's is twice as long.
	longestLife time.Duration
	writers     []*writer
	// readers are the live subscribers. The first gets all keys.
	readers           []*reader
	named             *named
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

// startLoad leaves out the bulk and the timed publisher unless withBulk is set.
func (c *cluster) startLoad(withBulk bool) *load {
	l := &load{cluster: c, longestLife: 4 * time.Second}
	l.packers, l.auditors = l.startWorkers(packersName, 3, packersStream), l.startWorkers(auditorsName, 1, auditorsStream)
	l.auditors.followMoved()
	l.readers = []*reader{
		l.startReader("the live subscriber", client.SubscriberConfig{}),
		l.startReader("the filtered subscriber", client.SubscriberConfig{Prefixes: watchedPrefixes, Patterns: watchedPatterns}),
	}
	l.named = l.startNamed()
	for i := range publisherCount {
		l.addWriter(i)
	}
	if withBulk {
		l.addWriter(bulkPublisher)
		l.addWriter(timedPublisher)
	}
	l.stopPublishing = l.startEach(len(l.writers), func(ctx context.Context, i int) { l.writers[i].run(ctx) })
	l.steerer = l.newSteerer()
	l.steerer.start()
	return l
}

// replayNow reads all that the queue has retained and confirmed so far.
func (l *load) replayNow() {
	last := l.lastConfirmed()
	r := l.startReader(fmt.Sprint("early replay ", len(l.replays)), client.SubscriberConfig{From: client.FromStart})
	if !r.awaitLast(last[:publisherCount]) {
		l.scope.Fatalf("a replay has stalled")
	}
	r.close()
	r.readerLog.Partial = true
	l.replays = append(l.replays, r.readerLog)
}

// lastConfirmed leaves out the timed publisher, whose messages do not come in order.
func (l *load) lastConfirmed() (last []int) {
	for _, w := range l.writers[:min(len(l.writers), timedPublisher)] {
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
func (l *load) finish(h *history) {
	const limit = 15 * time.Second
	ctx, cancel := context.WithTimeout(l.scope.Context(), limit)
	defer cancel()
	l.report(l.awaitConfirms(limit))
	l.stopPublishing()
	h.Receipts = map[int][]receipt{}
	for _, w := range l.writers {
		w.statuses = w.statuses[:w.accepted]
		l.report(w.flush(ctx))
		h.Published, h.Receipts[w.id] = append(h.Published, w.statuses), w.receipts
	}
	live := l.readers[0]
	replay := l.startReader(replayName, client.SubscriberConfig{From: client.FromStart}) // It meets TTLs that are about to pass.
	l.report(l.awaitDelayed())
	resumed := l.startReader("the resumed subscriber", client.SubscriberConfig{From: live.began})
	live.awaitLast(l.lastConfirmed()) // The checker reports what is missing.
	live.close()
	h.ReaderLogs = append(h.ReaderLogs, live.readerLog)
	for _, r := range []*reader{l.readers[1], replay, resumed} {
		ends := live.readerLog.endsFor(readerLog{Filtered: r == l.readers[1]})
		r.await(func() bool { return reaches(r.offsets, ends) })
		r.close()
		h.ReaderLogs = append(h.ReaderLogs, r.readerLog)
	}
	h.ReaderLogs, h.Named = append(h.ReaderLogs, l.replays...), new(l.named.finish(live.readerLog.endsFor(readerLog{})))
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
