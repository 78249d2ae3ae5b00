package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/roq-go/roq/internal/protocol/wire"
)

// ErrInDoubt is in the error of a message that has no confirm, and may arrive all the same: it was sent and then
// given up, or the wait for it has ended first. Without it, a [Receipt]'s failure means that no subscriber gets it.
var ErrInDoubt = errors.New("the message is not confirmed, and may or may not arrive")

// Place says where a message is: in which Exchange and, if it is stored, at which offset and since when.
// Offset and Time are zero on a transient queue, and for a delayed message, which gets them when it is due.
// They are also zero if a confirm was lost, and retention deleted the message before it could be looked up.
type Place struct {
	Exchange int
	Offset   int64
	Time     time.Time
	// Duplicate says that the message was not stored, because an earlier one had its key and ID. The place is that one's.
	Duplicate bool
}

// Receipt tells what becomes of a message that [Publisher.PublishAsync] has taken. It holds none of the
// message's bytes, may be copied or dropped, and stays valid after the publisher is closed.
type Receipt struct {
	outcome *batchOutcome
	// index counts the messages before this one in its batch.
	index int64
}

// Done returns a channel that is closed once the message is confirmed or given up.
func (r Receipt) Done() <-chan struct{} {
	r, isDone := r.follow()
	if isDone || !r.outcome.mayMove {
		return r.outcome.done
	}
	return r.outcome.watch(r.index)
}

// Wait returns nil once the message is confirmed. If the message is given up, the error wraps the cause,
// such as [ErrNoRoom] or [ErrDeliveryTimeout], and perhaps [ErrInDoubt]. If ctx ends first, the publisher
// keeps trying, so that error wraps [ErrInDoubt] too.
func (r Receipt) Wait(ctx context.Context) error {
	r, isDone := r.await(ctx)
	if !isDone {
		return fmt.Errorf("%w: %w", ErrInDoubt, context.Cause(ctx))
	}
	return r.outcome.err
}

// await is follow, once the outcome is known or ctx has ended.
func (r Receipt) await(ctx context.Context) (_ Receipt, isDone bool) {
	for {
		r, isDone = r.follow()
		if isDone || ctx.Err() != nil {
			return r, isDone
		}
		select {
		case <-r.outcome.done:
		case <-ctx.Done():
		}
	}
}

// follow returns the message's receipt in the batch that has it now, and whether its outcome is known.
func (r Receipt) follow() (_ Receipt, isDone bool) {
	for r.outcome.isFinished() {
		if r.outcome.moved == nil {
			return r, true
		}
		r = r.outcome.moved[r.index]
	}
	return r, false
}

// Place returns the message's place, or zero if it is not confirmed.
func (r Receipt) Place() Place {
	r, isDone := r.follow()
	if !isDone {
		return Place{}
	}
	duplicates := r.outcome.duplicates
	before, isDuplicate := slices.BinarySearchFunc(duplicates, r.index, func(d wire.Duplicate, i int64) int { return cmp.Compare(d.Index, i) })
	if isDuplicate {
		d := duplicates[before]
		return Place{Exchange: int(d.Exchange), Offset: d.Offset, Time: timeOfMicros(d.StoredMicros), Duplicate: true}
	}
	place := r.outcome.first
	if place.Offset != 0 {
		place.Offset += r.index - int64(before)
	}
	return place
}

// batchOutcome is shared by the receipts of one batch, so that a receipt costs no allocation.
type batchOutcome struct {
	done chan struct{}
	// mayMove says that the batch may be split among the Exchanges of a keyed queue.
	mayMove bool

	// These are set before done is closed. epoch is that of the Exchange which has confirmed the batch, and
	// first the place of the first message that it has stored.
	err        error
	epoch      int64
	first      Place
	duplicates []wire.Duplicate
	// moved has each message's next receipt, if the batch was split.
	moved []Receipt

	// watchers has, by index, the channels that Done has returned while the batch may move. They cannot be one
	// channel, or a message would wait for another's Exchange. mu guards it, and the closing of done.
	mu       sync.Mutex
	watchers map[int64]chan struct{}
}

func (o *batchOutcome) isFinished() bool {
	select {
	case <-o.done:
		return true
	default:
		return false
	}
}

// watch returns a channel of its own for the message at an index.
func (o *batchOutcome) watch(index int64) <-chan struct{} {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.isFinished() {
		return Receipt{o, index}.Done()
	}
	if o.watchers[index] == nil {
		o.addWatcher(index, make(chan struct{}))
	}
	return o.watchers[index]
}

func (o *batchOutcome) addWatcher(index int64, done chan struct{}) {
	if o.watchers == nil {
		o.watchers = map[int64]chan struct{}{}
	}
	o.watchers[index] = done
}

// finish resolves the receipts.
func (o *batchOutcome) finish() {
	o.mu.Lock()
	defer o.mu.Unlock()
	close(o.done)
	for _, done := range o.watchers {
		close(done)
	}
	o.watchers = nil
}

// forward has each receipt follow its message to a new batch, whose outcome nobody else can reach yet.
func (o *batchOutcome) forward(moved []Receipt) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for index, done := range o.watchers {
		moved[index].outcome.addWatcher(moved[index].index, done)
	}
	o.moved, o.watchers = moved, nil
	close(o.done)
}

// fail resolves the receipts of a batch that is given up.
func (o *batchOutcome) fail(cause error, inDoubt bool) {
	o.err = cause
	if inDoubt {
		o.err = fmt.Errorf("%w: %w", ErrInDoubt, cause)
	}
	o.finish()
}
