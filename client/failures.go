package client

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/roq-go/roq/internal/message"
)

// DeliveryError lists the messages that a publisher has given up on, each list in the order of
// publishing. All earlier messages were confirmed, or are reported by an earlier DeliveryError or by
// their [Receipt]. The lists are empty if another goroutine's Flush has had them, and the publisher has
// failed again since.
type DeliveryError struct {
	// InDoubt were sent and not confirmed, so subscribers may or may not have them.
	InDoubt []Message
	// Unsent never left this process, or were refused: no subscriber gets them.
	Unsent []Message
	// First is the number of the first of them. A publisher numbers its messages from 1.
	First int64
	Cause error
}

func (e *DeliveryError) Error() string { return e.summary().Error() }

// summary returns an error with the text and the cause of e, which holds none of its messages.
func (e *DeliveryError) summary() error {
	if len(e.InDoubt)+len(e.Unsent) == 0 {
		return fmt.Errorf("messages from %d on were given up: %w", e.First, e.Cause)
	}
	return fmt.Errorf("from message %d on, %d are in doubt and %d were not sent: %w", e.First, len(e.InDoubt), len(e.Unsent), e.Cause)
}

func (e *DeliveryError) Unwrap() error { return e.Cause }

func (e *DeliveryError) add(b *batch) {
	list := &e.InDoubt
	if b.writtenTo == 0 {
		list = &e.Unsent
	}
	var r message.Reader
	for r.Reset(b.messages); r.Next(); {
		var m Message
		m.set(&r, b.created)
		*list = append(*list, m)
	}
}

const (
	timeoutCheckPeriod = 100 * time.Millisecond
	// batchesPerTimeout is how many batches a slow trickle of messages forms in one DeliveryTimeout.
	batchesPerTimeout = 100
)

// checkTimeouts ends a connection that is stuck, and gives up on the messages that have waited too long.
func (p *Publisher) checkTimeouts() {
	view, now := p.tracker.view(), time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stream != nil {
		p.stream.checkTimeouts(view, now)
	}
	if p.config.KeepTrying {
		return
	}
	// A batch expires as a whole, so new messages must not join one that has waited long.
	p.buffer.freezeIfOlder(now.Add(-p.config.DeliveryTimeout / batchesPerTimeout))
	expired := func(b *batch) bool { return now.Sub(latest(b.created, p.lastProgress)) > p.config.DeliveryTimeout }
	if len(p.buffer.batches) == 0 || !expired(p.buffer.batches[0]) {
		return
	}
	cause := ErrDeliveryTimeout
	if delay := p.delayCause(); delay != nil {
		cause = fmt.Errorf("%w: %w", cause, delay)
	}
	p.giveUp(expired, cause)
}

func latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }

// delayCause says what keeps the publisher from an Exchange, or returns nil. The caller holds the lock.
func (p *Publisher) delayCause() error {
	if !p.tracker.view().queue.Running {
		return ErrQueueStopped
	}
	return p.lastErr
}

func everyBatch(*batch) bool { return true }

// giveUpUnlessKeepTrying is giveUp, except that with KeepTrying the batches stay, and count as never written.
func (p *Publisher) giveUpUnlessKeepTrying(chosen func(*batch) bool, cause error) {
	if p.config.KeepTrying {
		p.buffer.markUnwritten(chosen)
	} else {
		p.giveUp(chosen, cause)
	}
}

// giveUp removes the oldest batches for as long as they are chosen, and reports their messages as
// failed. The caller holds the lock.
func (p *Publisher) giveUp(chosen func(*batch) bool, cause error) {
	defer p.changed.Broadcast()
	failure := &DeliveryError{First: p.buffer.firstUnconfirmed(), Cause: cause}
	var failed []*batch
	for len(p.buffer.batches) > 0 && chosen(p.buffer.batches[0]) {
		b := p.buffer.removeOldest()
		failure.add(b)
		failed = append(failed, b)
	}
	if len(failed) == 0 {
		return
	}
	p.tracker.client.log.Warn("gave up on messages", "queue", p.config.Queue, "cause", failure.summary())
	if p.config.OnFailure != nil {
		p.config.OnFailure(failure)
	}
	for _, b := range failed {
		if b.outcome != nil {
			b.outcome.fail(cause, b.writtenTo != 0)
		} else {
			p.failures.add(b, cause)
		}
	}
	// An Exchange accepts no jump in the numbers on one connection, so the rest needs a new one.
	if p.stream != nil {
		p.stream.interrupt(cause)
	}
}

// failureReports holds the failures that Flush has yet to report. It keeps them by goroutine, since the
// first Flush on a shared publisher would otherwise hide a failure from all the others. The publisher's
// lock guards it.
type failureReports struct {
	// unreported collects the messages that were given up since the last Flush.
	unreported *DeliveryError
	// flushing has, for each goroutine in Flush, the number of the first message that it does not wait for.
	flushing map[int64]int64
	// pending has the failure that each goroutine's next Flush returns. Some goroutines never flush.
	pending recentMap[int64, *sharedFailure]
	// newest is the only failure that keeps its lists of messages, which bounds their memory.
	newest *sharedFailure
}

// sharedFailure lets the error that is pending for many goroutines be replaced for all at once.
type sharedFailure struct{ err *DeliveryError }

func (f *failureReports) add(b *batch, cause error) {
	if f.unreported == nil {
		if old := f.newest; old != nil {
			old.err = &DeliveryError{First: old.err.First, Cause: old.err.Cause}
		}
		f.unreported = &DeliveryError{First: b.first, Cause: cause}
		f.newest = &sharedFailure{f.unreported}
	}
	f.unreported.add(b)
	for _, goroutine := range b.goroutines {
		f.pending.put(goroutine, f.newest)
	}
	for goroutine, end := range f.flushing {
		if b.first < end {
			f.pending.put(goroutine, f.newest)
		}
	}
}

// reportTo returns the error for a goroutine's Flush, and records that it was reported.
func (f *failureReports) reportTo(goroutine int64) error {
	own, unreported := f.pending.get(goroutine), f.unreported
	f.pending.remove(goroutine)
	f.unreported = nil
	switch {
	case own != nil && unreported != nil && own.err != unreported:
		return errors.Join(own.err, unreported)
	case own != nil:
		return own.err
	case unreported != nil:
		return unreported
	}
	return nil
}
