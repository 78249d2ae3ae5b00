package client

import (
	"context"
	"errors"
	"fmt"
	"time"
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
func (r Receipt) Done() <-chan struct{} { return r.outcome.done }

// Wait returns nil once the message is confirmed. If the message is given up, the error wraps the cause,
// such as [ErrNoRoom] or [ErrDeliveryTimeout], and perhaps [ErrInDoubt]. If ctx ends first, the publisher
// keeps trying, so that error wraps [ErrInDoubt] too.
func (r Receipt) Wait(ctx context.Context) error {
	if !r.await(ctx) {
		return fmt.Errorf("%w: %w", ErrInDoubt, context.Cause(ctx))
	}
	return r.outcome.err
}

// await reports whether the outcome is known, once it is or ctx has ended.
func (r Receipt) await(ctx context.Context) bool {
	select {
	case <-r.outcome.done:
	case <-ctx.Done():
	}
	return r.isDone()
}

func (r Receipt) isDone() bool {
	select {
	case <-r.outcome.done:
		return true
	default:
		return false
	}
}

// Place returns the message's place, or zero if it is not confirmed.
func (r Receipt) Place() Place {
	if !r.isDone() {
		return Place{}
	}
	place := r.outcome.first
	if place.Offset != 0 {
		place.Offset += r.index
	}
	return place
}

// batchOutcome is shared by the receipts of one batch, so that a receipt costs no allocation.
type batchOutcome struct {
	done chan struct{}
	// These are set before done is closed. epoch is that of the Exchange which has confirmed the batch, and
	// first the place of the batch's first message.
	err   error
	epoch int64
	first Place
}

// fail resolves the receipts of a batch that is given up.
func (o *batchOutcome) fail(cause error, inDoubt bool) {
	o.err = cause
	if inDoubt {
		o.err = fmt.Errorf("%w: %w", ErrInDoubt, cause)
	}
	close(o.done)
}
