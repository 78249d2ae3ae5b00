package client

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/keyspace"
)

// DeliveryError lists the messages that a publisher has given up on, each list in the order of
// publishing. All earlier messages were confirmed, or are reported by an earlier DeliveryError or by
// their [Receipt]. The lists are empty if another goroutine's Flush has had them, and the publisher has
// failed again since.
//
// On a keyed queue, all this holds for each ordering key. Messages of other keys, earlier or later, may
// be confirmed or still on their way.
type DeliveryError struct {
	// InDoubt were sent and not confirmed, so subscribers may or may not have them.
	InDoubt []Message
	// Unsent never left this process, or were refused: no subscriber gets them.
	Unsent []Message
	// First is the lowest of their numbers. A publisher numbers its messages from 1, whatever their keys.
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
	e.First = min(e.First, b.number)
	list := &e.InDoubt
	if !b.isWritten() {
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
	for _, l := range slices.Backward(p.lanes) { // A key's held messages are its latest.
		if l.stream != nil {
			l.stream.checkTimeouts(view, now)
		}
		if !p.config.KeepTrying {
			p.expire(l, now)
		}
		p.releaseKeys(l)
	}
}

// expire gives up on those of a lane's messages that have waited too long. The caller holds the lock.
func (p *Publisher) expire(l *lane, now time.Time) {
	// A batch expires as a whole, so new messages must not join one that has waited long.
	l.buffer.freezeIfOlder(now.Add(-p.config.DeliveryTimeout / batchesPerTimeout))
	expired := func(b *batch) bool {
		isLate := now.Sub(latest(b.created, b.lastProgress, l.lastProgress)) > p.config.DeliveryTimeout
		return isLate && (l.stream != nil || b.number < p.oldestLeaving())
	}
	if len(l.buffer.batches) == 0 || !expired(l.buffer.batches[0]) {
		return
	}
	cause := ErrDeliveryTimeout
	if delay := p.delayCause(l); delay != nil {
		cause = fmt.Errorf("%w: %w", cause, delay)
	}
	p.giveUp(l, expired, cause)
}

func latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }

func everyBatch(*batch) bool { return true }

// giveUpUnlessKeepTrying is giveUp, except that with KeepTrying the batches stay, and count as never written.
func (p *Publisher) giveUpUnlessKeepTrying(l *lane, chosen func(*batch) bool, cause error) {
	if p.config.KeepTrying {
		l.buffer.markUnwritten(chosen)
	} else {
		p.giveUp(l, chosen, cause)
	}
}

// giveUp removes a lane's first batches for as long as they are chosen, and reports their messages as
// failed. The caller holds the lock.
func (p *Publisher) giveUp(l *lane, chosen func(*batch) bool, cause error) {
	defer p.changed.Broadcast()
	failure := &DeliveryError{First: p.next, Cause: cause}
	var failed []*batch
	for len(l.buffer.batches) > 0 && chosen(l.buffer.batches[0]) {
		b := l.buffer.removeOldest()
		b.lease.Release()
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
			b.outcome.fail(cause, b.isWritten())
		} else {
			p.failures.add(b, cause)
			p.holdBackKeys(b)
		}
	}
	// An Exchange accepts no jump in the numbers on one connection, so the rest needs a new one. A dial goes on, or
	// messages that expire one after another would keep it from ever getting past a silent host.
	if l.isConnected() {
		l.stream.interrupt(cause)
	}
}

// holdBackKeys has Publish refuse what might follow a failed batch, until Flush has reported that. It refuses whole
// routes, which bounds both their list and the messages that can fail meanwhile. The caller holds the lock.
func (p *Publisher) holdBackKeys(b *batch) {
	f := &p.failures
	if p.router == nil {
		f.heldBack = []bsonproto.KeyRange{keyspace.All()}
		return
	}
	var r message.Reader
	for r.Reset(b.messages); r.Next(); {
		if point := p.router.pointOf(r.Key()); !f.holdsBack(point) {
			f.heldBack = append(f.heldBack, p.router.routes.find(point).KeyRange)
		}
	}
}

// failureReports holds the failures that Flush has yet to report. It keeps them by goroutine, since the
// first Flush on a shared publisher would otherwise hide a failure from all the others. The publisher's
// lock guards it.
type failureReports struct {
	// unreported collects the messages that were given up since the last Flush.
	unreported *DeliveryError
	// heldBack covers their keys.
	heldBack []bsonproto.KeyRange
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
		f.unreported = &DeliveryError{First: b.number, Cause: cause}
		f.newest = &sharedFailure{f.unreported}
	}
	f.unreported.add(b)
	for _, goroutine := range b.goroutines {
		f.pending.put(goroutine.id, f.newest)
	}
	for goroutine, end := range f.flushing {
		if b.number < end {
			f.pending.put(goroutine, f.newest)
		}
	}
}

// holdsBack reports whether a message for this point must wait for a Flush. On an ordinary queue, all have the point 0.
func (f *failureReports) holdsBack(point int64) bool {
	for _, keys := range f.heldBack {
		if keys.Contains(point) {
			return true
		}
	}
	return false
}

// reportTo returns the error for a goroutine's Flush, and records that it was reported.
func (f *failureReports) reportTo(goroutine int64) error {
	own, unreported := f.pending.get(goroutine), f.unreported
	f.pending.remove(goroutine)
	f.unreported, f.heldBack = nil, nil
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
