package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/front/relay"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// secondJobDelay is how long after its first answer a socket gets no job. Many a worker takes one job
// and closes. A job that is written to it meanwhile must lose an attempt, because that looks just like
// a worker which the job has crashed.
const secondJobDelay = 250 * time.Millisecond

var (
	errWorkerLeft     = errors.New("the worker has left the gateway")
	errGatewayStopped = errors.New("the worker's gateway has shut down before the job was finished")
)

// handle sends a job to the socket, and returns its answer. Ctx ends if the client's worker fails, or loses the job.
func (w *worker) handle(ctx context.Context, job *client.Job) ([]byte, error) {
	w.sendReady()
	id, inFlight, err := w.deliver(job)
	if err != nil {
		job.Nack(client.ErrNotStarted)
		w.awaitSocket(ctx)
		return nil, client.ErrNotStarted
	}
	if cause := w.awaitAnswer(ctx, job, id, inFlight); cause != nil {
		isUnanswered := w.d.jobs.finish(id, outcome{err: cause}) == nil // If the socket's own answer came first, that one holds.
		if isUnanswered && errors.Is(cause, errGatewayStopped) {
			w.detach(job, id)
		}
	}
	o := inFlight.outcome
	if w.mayLeave {
		w.mayLeave, w.holdUntil = false, time.Now().Add(secondJobDelay)
	}
	if !errors.Is(o.err, client.ErrNotStarted) {
		w.countJob()
	}
	return o.result, o.err
}

func (w *worker) countJob() {
	taken := w.taken.Add(1)
	if taken == int64(w.config.MaxJobs) {
		w.endExpected.Store(true)
	}
}

func (w *worker) timeout() time.Duration { return time.Duration(w.ackTimeout.Load()) }

// deliver writes a job to the socket. If it fails, the socket cannot get the job.
func (w *worker) deliver(job *client.Job) (id string, _ *jobInFlight, _ error) {
	defer w.releasePayload(job)
	if hold := time.Until(w.holdUntil); hold > 0 {
		select {
		case <-time.After(hold):
		case <-w.taking.Done():
		}
	}
	ctx, cancel := context.WithTimeout(w.taking, w.timeout())
	defer cancel()
	if err := w.d.conn.CatchUpHolding(ctx); err != nil {
		return "", nil, err
	}
	var out relay.Batch
	defer out.Reset()
	if err := w.d.g.relay.Reserve(ctx, &out, job.Payload, func() {}); err != nil {
		return "", nil, err
	}
	if err := cmp.Or(w.reading.Err(), w.taking.Err()); err != nil {
		return "", nil, err
	}
	id, inFlight := w.d.jobs.add(w.to.idSuffix(w.config.GroupConfig, job), w.ordered.Load())
	w.to.addJob(&out, w.config.Queue, id, job)
	if err := write(w.d.conn, &out); err != nil {
		return "", nil, errors.Join(err, w.d.jobs.finish(id, outcome{}))
	}
	w.d.g.relay.Out.Add(1)
	return id, inFlight, nil
}

// releasePayload frees a job's payload, which the gateway would otherwise hold for as long as the job runs.
// The whole message goes, since its key and its headers share the payload's memory.
func (w *worker) releasePayload(job *client.Job) {
	w.readLimiter.Done(len(job.Payload))
	job.Message = client.Message{}
}

// awaitSocket keeps a slot taken until the socket reads again, so that the job which has just gone back
// goes to another worker.
func (w *worker) awaitSocket(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(w.taking, cancel)()
	if w.d.conn.CatchUp(ctx) != nil {
		<-ctx.Done()
	}
}

// awaitAnswer returns nil once the socket has answered a job, or else why it waits no longer. It enforces
// the ack timeout itself, because the client extends a job for as long as its handler runs.
func (w *worker) awaitAnswer(ctx context.Context, job *client.Job, id string, inFlight *jobInFlight) error {
	deadline := time.NewTimer(w.timeout())
	defer deadline.Stop()
	var stopped <-chan struct{}
	for {
		select {
		case <-inFlight.finished:
			return nil
		case <-inFlight.extended:
			deadline.Reset(w.timeout())
		case <-deadline.C:
			if w.d.jobs.timeOut(id) {
				// The job goes back now. The handler keeps its slot until the socket answers after all, or
				// stops, so that other jobs do not time out behind this one.
				job.Nack(fmt.Errorf("the worker did not answer within %v", w.timeout()))
				w.to.jobLost(w.reading, id)
				stopped = w.taking.Done()
			}
		case <-stopped:
			return errWorkerLeft
		case <-ctx.Done():
			w.to.jobLost(w.reading, id)
			return context.Cause(ctx)
		case <-w.reading.Done():
			return w.giveUp(ctx, inFlight)
		}
	}
}

// giveUp returns the error of a job whose socket has gone. Its program may live and still run the job, so an ordered group's
// key stays taken until it can have noticed.
func (w *worker) giveUp(ctx context.Context, job *jobInFlight) error {
	if job.ordered {
		grace := min(wire.HangUpGrace, w.timeout())
		ctx, cancel := context.WithTimeout(ctx, grace)
		defer cancel()
		select {
		case <-job.finished:
		case <-ctx.Done():
		case <-w.d.g.stopping.Done():
			return client.RetryAfter(grace, errGatewayStopped)
		}
	}
	if w.d.g.stopping.Err() != nil {
		return errGatewayStopped
	}
	return errWorkerLeft
}
