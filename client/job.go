package client

import (
	"cmp"
	"errors"
	"time"
)

// Job is a message that one worker of a group has been given. Its headers follow it into its stored
// result and its dead letter.
type Job struct {
	Message
	// Attempt counts from 1.
	Attempt int
	// Exchange and Offset name the job within its queue, in all its attempts.
	Exchange int
	Offset   int64
	// AckTimeout is the group's when the job began.
	AckTimeout time.Duration
	// MaxResult is the size of the largest result that a caller can get: the queue's message limit.
	MaxResult int
	// Values are the queue's shared values when the job arrived. They must not be changed.
	Values map[string][]byte

	task *task
}

// HasCaller reports whether the job came from [Client.Call], which waits for its result.
func (j *Job) HasCaller() bool { return j.task != nil && j.task.maxResult > 0 }

// Nack gives the job back at once, as if its handler had returned err. The job's deadline is no longer
// extended, and what the handler returns is ignored. The handler still counts against the worker's
// Concurrency until it returns, so a worker that is stuck in one job is not sent another in its place.
// Nack does nothing to a job that is answered already.
//
// In an ordered group the key stays taken until the handler returns, or the job's deadline passes, unless err
// is [ErrNotStarted].
func (j *Job) Nack(err error) {
	t := j.task
	if t == nil { // The program has made this Job itself, as in a test of its handler.
		return
	}
	a := t.answerTo(nil, cmp.Or(err, errTryLater))
	t.worker.mu.Lock()
	defer t.worker.mu.Unlock()
	if t.runner != nil && a.counts && !t.answered {
		t.answered, t.heldNack = true, new(a)
	}
	t.answer(a)
	t.worker.needSend.Notify()
}

var errTryLater = errors.New("the worker asked to try again later")

// RetryAfter wraps a handler's error, so that the job's next attempt comes after delay, and not after
// the usual back-off.
func RetryAfter(delay time.Duration, err error) error {
	return &delayedError{cmp.Or(err, errTryLater), delay}
}

type delayedError struct {
	error
	delay time.Duration
}

func (e *delayedError) Unwrap() error { return e.error }

// Permanent wraps a handler's error, so that the job is dead at once, whatever attempts it has left.
func Permanent(err error) error {
	return &permanentError{cmp.Or(err, errPermanent)}
}

var errPermanent = errors.New("the worker said that the job cannot succeed")

type permanentError struct{ error }

func (e *permanentError) Unwrap() error { return e.error }
