package client

import (
	"errors"
	"fmt"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client/internal/gcmconn"
)

// Errors to test for with [errors.Is]. Any other request that a GCM turns down gives a [*Failure].
var (
	// ErrNoQueue means that no queue has that name, or that it was removed.
	ErrNoQueue = errors.New("the queue does not exist")
	// ErrQueueExists means that the name of a new queue is taken.
	ErrQueueExists = errors.New("the queue already exists")
	// ErrQueueStopped means that the queue exists, and is not running.
	ErrQueueStopped = errors.New("the queue is stopped")
	// ErrTransient means that the call needs a durable queue.
	ErrTransient = bsonproto.ErrTransient
	// ErrNotKeyed means that the call needs a keyed queue.
	ErrNotKeyed = bsonproto.ErrNotKeyed
	// ErrNoGroup means that the queue has no group of that name, or that it was removed.
	ErrNoGroup = errors.New("the group does not exist")
	// ErrJobDead means that a call's job has used up its attempts. On a transient queue it has one.
	ErrJobDead = errors.New("the job is dead")
	// ErrNotStarted is for a handler to return, or to pass to [Job.Nack], if it has done nothing with its
	// job. The job goes back at once, and keeps its attempt.
	ErrNotStarted = errors.New("the job was not started")
	// ErrAcksLost means that a worker has stopped before it could deliver all its acks and nacks, so
	// their jobs may run again.
	ErrAcksLost = errors.New("the worker could not deliver all its acks")
	// ErrNoGCM means that none of the GCMs answered. Nothing was changed.
	ErrNoGCM = gcmconn.ErrNoGCM
	// ErrOutcomeUnknown means that a change was sent and no reply came. It may have been made.
	ErrOutcomeUnknown = gcmconn.ErrOutcomeUnknown
	// ErrRefused means that the cluster does not know the caller, or that it lacks the right. It is
	// final, unlike a timeout, which the client answers by trying again.
	ErrRefused = bsonproto.ErrRefused
	// ErrClosed means that Close was called.
	ErrClosed = errors.New("the client is closed")
	// ErrTooLarge means that a message is over a limit, and was not taken.
	ErrTooLarge = errors.New("the message is too large")
	// ErrNoRoom is the cause of a [DeliveryError] for messages that a durable queue has no room for.
	// None of them was stored, and the publisher can go on once Flush has reported them. It is also the
	// error of a call that a transient queue's group has no room for.
	ErrNoRoom = errors.New("the queue refused the messages")
	// ErrDeliveryTimeout is the cause of a [DeliveryError] for messages that waited too long.
	ErrDeliveryTimeout = errors.New("the delivery timeout has passed")
)

var (
	errTransient       = fmt.Errorf("%w, and stored groups need a durable queue: create it with --durable", ErrTransient)
	errExchangeRemoved = errors.New("the queue no longer has this Exchange")
)

// queueError names the queue in err, and turns a GCM's [bsonproto.CodeNoQueue] into [ErrNoQueue].
func queueError(queue string, err error) error {
	if err == nil {
		return nil
	}
	if bsonproto.CodeOf(err) == bsonproto.CodeNoQueue {
		err = ErrNoQueue
	}
	return &namedError{queue, err}
}

// namedError is an error about a queue.
type namedError struct {
	queue string
	err   error
}

func (e *namedError) Error() string { return fmt.Sprintf("queue %q: %v", e.queue, e.err) }
func (e *namedError) Unwrap() error { return e.err }

// Queue lets roqctl advise on the right queue, which may be the one for a worker's results.
func (e *namedError) Queue() string { return e.queue }

// openingError explains why a publisher, subscriber or worker did not open in time.
func openingError(queue string, waitErr, lastErr error) error {
	if lastErr == nil {
		return queueError(queue, fmt.Errorf("no Exchange answered: %w", waitErr))
	}
	return queueError(queue, fmt.Errorf("%w: %w", waitErr, lastErr))
}

// isHostAnswer reports whether err is a host's answer, and not a fault of the network.
func isHostAnswer(err error) bool {
	_, ok := errors.AsType[*Failure](err)
	return ok
}

// isFinal reports whether err is an answer that trying again cannot change.
func isFinal(err error) bool {
	return errors.Is(err, ErrRefused) || bsonproto.ReasonOf(err) == ReasonInvalid
}
