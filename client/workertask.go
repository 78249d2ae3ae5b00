package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/roq-go/roq/internal/protocol/wire"
)

type jobHandler = func(ctx context.Context, job *Job) (result []byte, err error)

// task is a job, with the worker's own record of it, which the handler cannot change.
type task struct {
	job    Job
	worker *worker
	// outbox is that of the Exchange which sent the job.
	outbox          *outbox
	offset, attempt int64
	// maxResult is 0 unless a caller waits for the result.
	maxResult int
	// lastError is nil unless the job is dead, and is to be reported instead of run.
	lastError *string
	// answered is set once an answer is queued, and counts is that answer's. The worker's lock guards both.
	answered, counts bool
	// ahead is set while the Exchange does not know that the job has begun. Such a job has come on conn, with a message of
	// size bytes, and goes back unless it has a slot at the time startBy.
	ahead   bool
	conn    *connection
	size    int
	startBy time.Duration
	// The rest is for an ordered group. runner is set once the task has begun. heldNack is the answer of an early
	// [Job.Nack], which waits for the handler to return.
	leaseEnd time.Duration
	runner   *runnerContext
	heldNack *answer
}

// answer is what a worker tells an Exchange about a job.
type answer struct {
	// frame is an encoded Nack or Result frame, or nil for a plain ack.
	frame []byte
	// counts says that the job has run, and so counts toward [WorkerConfig.MaxJobs].
	counts bool
}

// runHandler runs the handler on a task, and stores its result if the group has a queue for results.
func (w *worker) runHandler(t *task, outputs *outputs) (result []byte, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the handler panicked: %v", cause)
		}
	}()
	var stored Outgoing
	if outputs.results != nil {
		// These are copies, since the handler may change the job, or let go of its memory.
		stored.Key, stored.Headers = bytes.Clone(t.job.Key), t.job.Headers()
	}
	ctx := t.context()
	result, err = w.handler(ctx, &t.job)
	switch {
	case err != nil:
		return nil, err
	case t.maxResult > 0 && len(result) > t.maxResult:
		return nil, fmt.Errorf("a result may have %d bytes, and this has %d: see --max-message", t.maxResult, len(result))
	case outputs.results != nil && t.runner != nil && ctx.Err() != nil: // The result might follow that of the key's next job.
		return nil, context.Cause(ctx)
	case outputs.results != nil && !t.isAnswered():
		stored.Payload = result
		err = outputs.storeResult(ctx, stored)
		if errors.Is(err, ErrRefused) { // Any other error is seen as that of the job.
			w.stopWith(err)
		}
	}
	return result, err
}

// reportDead publishes a dead job where the group wants it. The answer names the queue that it went to,
// since the Exchange must not delete the job if it knows a newer setting than this worker.
func (w *worker) reportDead(t *task, outputs *outputs) answer {
	defer w.readLimiter.Done(len(t.job.Payload))
	if outputs.deadTo == nil && !outputs.allResults {
		return answer{frame: t.nack(wire.Failed, "the worker has not seen the group's settings yet", 0)}
	}
	if err := outputs.storeDead(w.ctx, deadLetter(w.config.GroupConfig, &t.job, *t.lastError), *t.lastError); err != nil {
		w.checkOutput(err)
		return answer{frame: t.nack(wire.Failed, err.Error(), 0)}
	}
	deadTo := ""
	if outputs.deadTo != nil {
		deadTo = outputs.deadTo.queue
	}
	return answer{frame: t.nack(wire.Reported, deadTo, 0)}
}

// extend queues an extension of the job's deadline, which also says that it has begun. The caller holds the lock.
func (t *task) extend() {
	t.ahead = false
	if !t.answered && t.outbox.conn != nil {
		t.outbox.extensions = wire.AppendOffset(t.outbox.extensions, t.offset)
	}
}

func (t *task) isAnswered() bool {
	t.worker.mu.Lock()
	defer t.worker.mu.Unlock()
	return t.answered
}

// answerTo returns the answer for what a handler has returned.
func (t *task) answerTo(result []byte, err error) answer {
	if err == nil {
		return answer{frame: t.ack(result), counts: true}
	}
	kind := wire.Failed
	if _, ok := errors.AsType[*permanentError](err); ok {
		kind = wire.Fatal
	} else if errors.Is(err, ErrNotStarted) {
		kind = wire.NotStarted
	}
	var delayMicros int64
	if delayed, ok := errors.AsType[*delayedError](err); ok {
		delayMicros = max(delayed.delay.Microseconds(), 1) // A delay of 0 would ask for the usual back-off.
	}
	return answer{frame: t.nack(kind, err.Error(), delayMicros), counts: kind != wire.NotStarted}
}

// ack returns a Result frame, or nil if a plain ack says as much.
func (t *task) ack(result []byte) []byte {
	f := wire.ResultFrame{Offset: t.offset}
	if t.maxResult > 0 {
		f.Result = result
	}
	if t.runner != nil {
		f.Attempt = t.attempt
	}
	if len(f.Result) == 0 && f.Attempt <= 1 {
		return nil
	}
	return f.Frame().Append(nil)
}

func (t *task) nack(kind wire.NackKind, reason string, delayMicros int64) []byte {
	return wire.NackFrame{
		Offset: t.offset, Attempt: t.attempt, Kind: kind, DelayMicros: delayMicros, Reason: []byte(reason[:min(len(reason), wire.MaxError)]),
	}.Frame().Append(nil)
}
