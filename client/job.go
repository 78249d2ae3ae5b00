package client

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/roq-go/roq/internal/protocol/wire"
)

// Job is a message that one worker of a group has been given.
type Job struct {
	Message
	// Attempt counts from 1.
	Attempt int
	// Exchange and Offset name the job within its queue, in all its attempts.
	Exchange int
	Offset   int64
	// AckTimeout is the group's.
	AckTimeout time.Duration
	// MaxResult is the size of the largest result that a caller can get: the queue's message limit.
	MaxResult int
	// Values are the queue's shared values when the job arrived. They must not be changed.
	Values map[string][]byte

	task *task
}

// Nack gives the job back at once, as if its handler had returned err. The job's deadline is no longer
// extended, and what the handler returns is ignored. The handler still counts against the worker's
// Concurrency until it returns, so a worker that is stuck in one job is not sent another in its place.
// Nack does nothing to a job that is answered already.
func (j *Job) Nack(err error) {
	t := j.task
	if t == nil { // The program has made this Job itself, as in a test of its handler.
		return
	}
	frame := t.answerFrame(nil, cmp.Or(err, errTryLater))
	t.worker.mu.Lock()
	defer t.worker.mu.Unlock()
	t.worker.answer(t, frame)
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

type jobHandler = func(ctx context.Context, job *Job) (result []byte, err error)

// task is a job, with the worker's own record of it, which the handler cannot change.
type task struct {
	job    Job
	worker *worker
	// outbox is that of the Exchange which sent the job.
	outbox *outbox
	offset int64
	// maxResult is 0 unless a caller waits for the result.
	maxResult int
	// answered is set once an ack, a nack or a result is queued. The worker's lock guards it.
	answered bool
}

// runHandler runs the handler on a task, and stores its result if the group has a queue for results.
func (w *worker) runHandler(t *task) (result []byte, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the handler panicked: %v", cause)
		}
	}()
	var key []byte
	if w.results != nil {
		key = bytes.Clone(t.job.Key) // The key itself would keep the whole job in memory.
	}
	result, err = w.handler(w.ctx, &t.job)
	if err != nil || len(result) == 0 {
		return nil, err
	}
	if t.maxResult > 0 && len(result) > t.maxResult {
		return nil, fmt.Errorf("a result may have %d bytes, and this has %d: see --max-message", t.maxResult, len(result))
	}
	if w.results != nil && !t.isAnswered() {
		if err := w.results.publishAndWait(w.ctx, key, w.results.id, result); err != nil {
			return nil, fmt.Errorf("cannot store the result: %w", queueError(w.group.Results, err))
		}
	}
	return result, nil
}

func (t *task) isAnswered() bool {
	t.worker.mu.Lock()
	defer t.worker.mu.Unlock()
	return t.answered
}

// answerFrame returns the Nack or Result frame for what a handler has returned, or nil if a plain ack will do.
func (t *task) answerFrame(result []byte, err error) []byte {
	if err != nil {
		text := err.Error()
		nack := wire.NackFrame{Offset: t.offset, Reason: []byte(text[:min(len(text), wire.MaxError)])}
		if delayed, ok := errors.AsType[*delayedError](err); ok {
			nack.DelayMicros = max(delayed.delay.Microseconds(), 1) // A delay of 0 would ask for the usual back-off.
		}
		if _, ok := errors.AsType[*permanentError](err); ok {
			nack.Kind = wire.Fatal
		} else if errors.Is(err, ErrNotStarted) {
			nack.Kind = wire.NotStarted
		}
		return nack.Frame().Append(nil)
	}
	if t.maxResult == 0 || len(result) == 0 {
		return nil
	}
	return wire.ResultFrame{Offset: t.offset, Result: result}.Frame().Append(nil)
}
