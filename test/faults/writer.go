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

// burst is how many messages a small publisher sends at each step of the run's pace.
const burst = 4

// writer is a publisher that numbers its messages from 1, and records their statuses.
type writer struct {
	load      *load
	id        int
	pub       *client.Publisher
	published notify.Signal

	mu           sync.Mutex
	statuses     []status // of all messages that Publish was called with
	accepted     int      // how many Publish has accepted
	resolved     int      // how many, from the first on, have their final status
	confirmed    int      // the highest number that is confirmed
	lastConfirm  time.Time
	longestPause time.Duration
	lastLogged   time.Time
	// If it asks for receipts, unresolved has those of the messages after resolved, and receipts has an item for each accepted one.
	unresolved []client.Receipt
	receipts   []receipt
}

func (l *load) addWriter(id int) {
	config := client.PublisherConfig{Queue: queueName, Compress: id == 1}
	switch id { // With these, some messages end in doubt.
	case 0:
		config.DeliveryTimeout = 2 * time.Second
	case timedPublisher:
		config.DeliveryTimeout = 4 * time.Second
	}
	pub, err := l.client.PublisherWith(l.scope.Context(), config)
	l.must(err)
	l.scope.Cleanup(func() { _ = pub.Abort() }) // What was given up is recorded already, if it is to be checked.
	l.writers = append(l.writers, &writer{load: l, published: notify.NewSignal(), id: id, pub: pub, lastConfirm: time.Now()})
}

func (w *writer) run(ctx context.Context) {
	var following sync.WaitGroup
	defer following.Wait()
	following.Go(func() { w.followConfirms(ctx) })
	if w.id == bulkPublisher {
		w.publishBulk(ctx)
		return
	}
	count := burst
	if w.id == timedPublisher {
		count = 1
	}
	for w.load.publishingPaused.wait(ctx, w.load.Pace) {
		for range count {
			w.publishNext(ctx)
		}
	}
}

// publishBulk keeps pace with the live subscribers, so that retention cannot cause them a gap, and with
// the workers, whose backlog would otherwise keep the queue full on a slow machine.
func (w *writer) publishBulk(ctx context.Context) {
	l := w.load
	for l.bulkPaused.wait(ctx, 100*time.Millisecond) && l.publishingPaused.wait(ctx, 0) {
		read := min(int(l.packers.highestBulk.Load()), l.named.highestBulk())
		for _, r := range l.readers {
			read = min(read, r.highestOf(w.id))
		}
		if w.bytesThroughNext(read) <= l.Unit.mostUnread() {
			w.publishNext(ctx)
		}
	}
}

func (w *writer) publishNext(ctx context.Context) {
	w.mu.Lock()
	w.statuses = append(w.statuses[:w.accepted], pending)
	m := message{w.id, len(w.statuses)}
	w.mu.Unlock()
	began, outgoing := w.load.now(), m.outgoing(w.load.Unit)
	var r client.Receipt
	var err error
	if w.asksForReceipts() {
		r, err = w.pub.PublishAsync(ctx, outgoing)
	} else {
		err = w.pub.PublishWith(ctx, outgoing)
	}
	if err != nil {
		return // The message was not accepted. If that lasts, awaitConfirms fails the run.
	}
	w.mu.Lock()
	w.accepted++
	if w.asksForReceipts() {
		w.unresolved, w.receipts = append(w.unresolved, r), append(w.receipts, receipt{span: span{began, forever}})
	}
	w.mu.Unlock()
	w.published.Notify()
}

func (w *writer) asksForReceipts() bool { return w.id == receiptPublisher || w.id == timedPublisher }

// bytesThroughNext returns the size of the next message, and of all after a number that may be stored.
func (w *writer) bytesThroughNext(after int) int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	bytes := message{w.id, w.accepted + 1}.size(w.load.Unit)
	for i := after; i < w.accepted; i++ {
		if w.statuses[i] != unsent {
			bytes += message{w.id, i + 1}.size(w.load.Unit)
		}
	}
	return bytes
}

// followConfirms runs beside the publishing, so that several batches are in flight when a fault strikes.
func (w *writer) followConfirms(ctx context.Context) {
	for {
		select {
		case <-w.published:
		case <-ctx.Done():
			return
		}
		if err := w.flush(ctx); err != nil && ctx.Err() == nil {
			w.load.Logf("  publisher %d: %v", w.id, err)
			return // awaitConfirms will fail the run.
		}
	}
}

// flush waits for the confirms, and records the statuses that it learns.
func (w *writer) flush(ctx context.Context) error {
	accepted, _ := w.progress()
	err := w.pub.Flush(ctx)
	w.mu.Lock()
	defer w.mu.Unlock()
	if failed, ok := errors.AsType[*client.DeliveryError](err); ok {
		if time.Since(w.lastLogged) > 2*time.Second {
			w.load.Logf("  publisher %d: %v", w.id, err)
			w.lastLogged = time.Now()
		}
		w.load.givenUp.Add(int64(len(failed.InDoubt) + len(failed.Unsent)))
		w.published.Notify() // Only the next flush that succeeds says that the others are confirmed.
		return errors.Join(w.mark(failed.InDoubt, inDoubt), w.mark(failed.Unsent, unsent))
	}
	for ; err == nil && w.resolved < accepted; w.resolved++ {
		if w.asksForReceipts() {
			w.resolveReceipt(ctx)
		}
		if w.statuses[w.resolved] == pending {
			w.statuses[w.resolved], w.confirmed = confirmed, w.resolved+1
			w.longestPause, w.lastConfirm = max(w.longestPause, time.Since(w.lastConfirm)), time.Now()
		}
	}
	return err
}

// resolveReceipt records the receipt of the next message, which Flush has waited for. The caller holds the lock.
func (w *writer) resolveReceipt(ctx context.Context) {
	next, r := w.unresolved[0], &w.receipts[w.resolved]
	w.unresolved = w.unresolved[1:]
	switch err := next.Wait(context.WithoutCancel(ctx)); {
	case errors.Is(err, client.ErrInDoubt):
		w.statuses[w.resolved] = inDoubt
	case err != nil:
		w.statuses[w.resolved] = unsent
	}
	at := next.Place()
	r.Ended, r.place, r.Stored = w.load.now(), place{int64(at.Exchange), at.Offset}, at.Time.UnixMicro()
}

func (w *writer) receiptOf(number int) receipt {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.receipts[number-1]
}

func (w *writer) mark(messages []client.Message, f status) error {
	for _, given := range messages {
		m := w.load.identify(given)
		if m.Publisher != w.id || m.Number < 1 || m.Number > len(w.statuses) || w.statuses[m.Number-1] != pending {
			return fmt.Errorf("it gave up %.48q, which was not waiting for a confirm", given.Payload)
		}
		w.statuses[m.Number-1] = f
	}
	return nil
}

func (w *writer) statusOf(number int) status {
	w.mu.Lock()
	defer w.mu.Unlock()
	if number > w.accepted {
		return pending
	}
	return w.statuses[number-1]
}

func (w *writer) progress() (accepted, confirmed int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.accepted, w.confirmed
}
