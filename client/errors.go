package client

import (
	"errors"
	"fmt"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client/internal/gcmconn"
)

// Errors to test for with [errors.Is]. Any other refusal by a GCM wraps a [*Failure].
var (
	// ErrNoQueue means that no queue has that name, or that it was removed.
	ErrNoQueue = errors.New("the queue does not exist")
	// ErrQueueExists means that the name of a new queue is taken.
	ErrQueueExists = errors.New("the queue already exists")
	// ErrQueueStopped means that the queue exists, and is not running.
	ErrQueueStopped = errors.New("the queue is stopped")
	// ErrNoGroup means that the queue has no group of that name, or that it was removed.
	ErrNoGroup = errors.New("the group does not exist")
	// ErrJobDead means that a call's job has used up its attempts.
	ErrJobDead = errors.New("the job is dead")
	// ErrNoGCM means that none of the GCMs answered. Nothing was changed.
	ErrNoGCM = gcmconn.ErrNoGCM
	// ErrOutcomeUnknown means that a change was sent and no reply came. It may have been made.
	ErrOutcomeUnknown = gcmconn.ErrOutcomeUnknown
	// ErrRefused means that the cluster does not know the caller, or that it lacks the right. It is
	// final, unlike a timeout, which the client answers by trying again.
	ErrRefused = bsonproto.ErrRefused
	// ErrClosed means that Close was called.
	ErrClosed = errors.New("the client is closed")
)

// queueError names the queue in err, and turns a GCM's "does not exist" into [ErrNoQueue].
func queueError(queue string, err error) error {
	if err == nil {
		return nil
	}
	if bsonproto.CodeOf(err) == CodeNoQueue {
		err = ErrNoQueue
	}
	return fmt.Errorf("queue %q: %w", queue, err)
}
