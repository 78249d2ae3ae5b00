package client

import (
	"bytes"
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
}

// RetryAfter wraps a handler's error, so that the job's next attempt comes after delay, and not after
// the usual back-off.
func RetryAfter(delay time.Duration, err error) error {
	if err == nil {
		err = errors.New("the worker asked to try again later")
	}
	return &delayedError{err, delay}
}

type delayedError struct {
	error
	delay time.Duration
}

func (e *delayedError) Unwrap() error { return e.error }

type jobHandler = func(ctx context.Context, job *Job) (result []byte, err error)

// task is a job, with what the worker needs of it whatever the handler does to the Job.
type task struct {
	job    Job
	source *source
	offset int64
	// maxResult is set if a caller waits for the result.
	maxResult int
}

func hasCaller(m Message) bool { return bytes.HasPrefix(m.Publisher, []byte(wire.CallPrefix)) }

// perform runs the handler, and stores its result if results is not nil.
func (t *task) perform(ctx context.Context, handle jobHandler, results *Publisher) (result []byte, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the handler panicked: %v", cause)
		}
	}()
	var key []byte
	if results != nil {
		key = bytes.Clone(t.job.Key) // The key itself would keep the whole job in memory.
	}
	if result, err = handle(ctx, &t.job); err != nil || len(result) == 0 {
		return nil, err
	}
	if t.maxResult > 0 && len(result) > t.maxResult {
		return nil, fmt.Errorf("a result may have %d bytes, and this has %d: see --max-message", t.maxResult, len(result))
	}
	if results != nil {
		if err := results.store(ctx, key, results.id, result); err != nil {
			return nil, fmt.Errorf("cannot store the result: %w", queueError(results.config.Queue, err))
		}
	}
	return result, nil
}

// verdict returns the frame that reports an outcome, or nil if a plain ack says it all.
func (t *task) verdict(result []byte, err error) []byte {
	h := wire.Header{Kind: wire.Result, Offset: t.offset}
	switch {
	case err != nil:
		text := err.Error()
		h.Kind, result = wire.Nack, []byte(text[:min(len(text), wire.MaxError)])
		if delayed, ok := errors.AsType[*delayedError](err); ok {
			h.Sent = max(delayed.delay.Microseconds(), 1) // 0 would ask for the back-off
		}
	case t.maxResult == 0 || len(result) == 0:
		return nil
	}
	return appendFrame(nil, h, result)
}

func appendFrame(dst []byte, h wire.Header, body []byte) []byte {
	return append(h.Append(dst, len(body)), body...)
}
