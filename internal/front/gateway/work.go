package gateway

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/front/relay"
	"github.com/roq-go/roq/internal/ident"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/message/framing"
	"github.com/roq-go/roq/internal/notify"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/server"
)

const maxConcurrency = 4096

var errWorkerLeft = errors.New("the worker has left the gateway")

// worker stands in for a socket that has sent WORK: each handler waits for the socket's ACK or NACK.
type worker struct {
	d     *dealer
	to    replier
	queue string
	// sendReady sends READY once. Every callback of the client calls it, since READY must be the first reply.
	sendReady func()
	// readLimiter counts the jobs that are not yet written to the socket.
	readLimiter *memory.ReadLimiter
}

func (d *dealer) work(ctx context.Context, to replier, args [][]byte) error {
	if len(args) < 1 || len(args) > 2 {
		return errors.New("WORK takes queue/group, and perhaps a concurrency")
	}
	queue, group, err := splitTopic(args[0])
	if err != nil {
		return err
	}
	if err := d.g.checkRight(d.conn, auth.Subscribe, string(queue)); err != nil {
		return err
	}
	config := client.WorkerConfig{GroupConfig: client.GroupConfig{Queue: string(queue), Name: string(group)}}
	if len(args) == 2 {
		n, err := strconv.Atoi(string(args[1]))
		if err != nil || n < 1 || n > maxConcurrency {
			return fmt.Errorf("the concurrency must be from 1 to %d, not %.32q", maxConcurrency, args[1])
		}
		config.Concurrency = n
	}
	w := &worker{d: d, to: to, queue: config.Queue}
	return d.start(ctx, to, "WORK", &d.working, func() error { return w.run(ctx, config) })
}

// run works until ctx ends, which it does when the socket leaves.
func (w *worker) run(ctx context.Context, config client.WorkerConfig) error {
	c, err := w.d.g.relay.Client(ctx)
	if err != nil {
		return err
	}
	if err := w.checkResultsRight(ctx, c, config.GroupConfig); err != nil {
		return err
	}
	// A failed write needs no handling here: the reader finds the connection broken too, and ends ctx.
	w.sendReady = sync.OnceFunc(func() { _ = w.to.send(ctx, "READY") })
	config.Ready = w.sendReady
	config.OnValues = func(values map[string][]byte) {
		var frames [][]byte
		for _, name := range slices.Sorted(maps.Keys(values)) {
			frames = append(frames, []byte(name), values[name])
		}
		w.sendReady()
		_ = w.to.send(ctx, "VALUES", frames...)
	}
	w.readLimiter = w.d.g.config.Server.Memory().Pool(memory.GatewaySubscribe).ReadLimiter()
	defer w.readLimiter.Close()
	return c.Work(memory.WithReadLimiter(ctx, w.readLimiter), config, func(handlerCtx context.Context, job *client.Job) ([]byte, error) {
		return w.handle(ctx, handlerCtx, job)
	})
}

// checkResultsRight checks that the worker's user may publish to the group's results queue. It creates
// a missing group first, so that nobody can create one with another results queue after the check.
func (w *worker) checkResultsRight(ctx context.Context, c *client.Client, config client.GroupConfig) error {
	if server.Caller(w.d.conn).May(auth.Publish, auth.WholeCluster) {
		return nil
	}
	for created := false; ; created = true {
		queue, err := c.Queue(ctx, config.Queue)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(queue.Groups, func(g client.Group) bool { return g.Name == config.Name })
		switch {
		case i >= 0 && queue.Groups[i].Results == "":
			return nil
		case i >= 0:
			return w.d.g.checkRight(w.d.conn, auth.Publish, queue.Groups[i].Results)
		case created:
			return client.ErrNoGroup
		}
		if err := c.CreateGroup(ctx, config); err != nil {
			return err
		}
	}
}

// handle sends a job to the socket, and waits for the answer. It enforces the ack timeout itself,
// because the client extends a job for as long as its handler runs. Ctx ends when the socket leaves,
// and handlerCtx is the one that the client gives the handler.
func (w *worker) handle(ctx, handlerCtx context.Context, job *client.Job) ([]byte, error) {
	w.sendReady()
	id, inFlight := w.d.jobs.add()
	cause := w.deliver(ctx, id, job)
	if cause != nil {
		cause = fmt.Errorf("the worker did not take the job from the gateway: %w", cause)
	}
	deadline := time.NewTimer(job.AckTimeout)
	defer deadline.Stop()
	var workEnded <-chan struct{}
	for cause == nil {
		select {
		case o := <-inFlight.outcome:
			return o.result, o.err
		case <-inFlight.extended:
			deadline.Reset(job.AckTimeout)
		case <-deadline.C:
			if w.d.jobs.timeOut(id) {
				// The job goes back now. The handler keeps its slot until the socket answers after all,
				// so that other jobs do not time out behind this one.
				job.Nack(fmt.Errorf("the worker did not answer within %v", job.AckTimeout))
				workEnded = handlerCtx.Done()
			}
		case <-workEnded:
			cause = errWorkerLeft
		case <-ctx.Done():
			cause = errWorkerLeft
		}
	}
	_ = w.d.jobs.finish(id, outcome{err: cause}) // If the socket's own answer came first, that one holds.
	o := <-inFlight.outcome
	return o.result, o.err
}

func (w *worker) deliver(ctx context.Context, id string, job *client.Job) error {
	ctx, cancel := context.WithTimeout(ctx, job.AckTimeout)
	defer cancel()
	defer w.releasePayload(job)
	if err := w.d.conn.CatchUpHolding(ctx); err != nil {
		return err
	}
	var out relay.Batch
	if err := w.d.g.relay.Reserve(ctx, &out, job.Payload, func() {}); err != nil {
		return err
	}
	w.to.begin(&out, "JOB", true)
	out.Bytes = framing.AppendFrame(out.Bytes, []byte(id), true)
	out.AddMessage(w.queue, job.Key, job.Payload, true)
	out.Add([]byte(strconv.Itoa(job.Attempt)))
	if err := write(w.d.conn, &out); err != nil {
		return err
	}
	w.d.g.relay.Out.Add(1)
	return nil
}

// releasePayload frees a job's payload, which the gateway would otherwise hold for as long as the job runs.
func (w *worker) releasePayload(job *client.Job) {
	w.readLimiter.Done(len(job.Payload))
	job.Key, job.Publisher, job.Payload = bytes.Clone(job.Key), bytes.Clone(job.Publisher), nil
}

// jobs holds the jobs that one socket has been sent, and has not answered. The zero value has none.
type jobs struct {
	mu sync.Mutex
	// idPrefix is random, because a socket that has reconnected may still answer a job of its old connection.
	idPrefix string
	count    int64
	inFlight map[string]*jobInFlight // by ID
}

// jobInFlight carries a socket's answers to the handler of one job.
type jobInFlight struct {
	outcome  chan outcome
	extended notify.Signal
	timedOut bool
}

// outcome is what a job's handler returns.
type outcome struct {
	result []byte
	err    error
}

func (j *jobs) add() (id string, job *jobInFlight) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.inFlight == nil {
		j.idPrefix, j.inFlight = ident.New(), map[string]*jobInFlight{}
	}
	j.count++
	id = j.idPrefix + "-" + strconv.FormatInt(j.count, 10)
	j.inFlight[id] = &jobInFlight{outcome: make(chan outcome, 1), extended: notify.NewSignal()}
	return id, j.inFlight[id]
}

// finish passes a job's first outcome to its handler. It fails for a later one, and for a job that has timed out.
func (j *jobs) finish(id string, o outcome) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	job, ok := j.inFlight[id]
	if ok {
		delete(j.inFlight, id)
		job.outcome <- o
	}
	if !ok || job.timedOut {
		return unknownJob(id)
	}
	return nil
}

// timeOut marks a job as timed out. It reports false if the job has just been finished.
func (j *jobs) timeOut(id string) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	job, ok := j.inFlight[id]
	if ok {
		job.timedOut = true
	}
	return ok
}

func unknownJob(id string) error {
	return fmt.Errorf("this connection has no job %.64q: it was answered already, or has timed out and is sent again", id)
}

func (j *jobs) ack(args [][]byte) error {
	if len(args) < 1 || len(args) > 2 {
		return errors.New("ACK takes a job's ID, and perhaps a result")
	}
	var o outcome
	if len(args) == 2 {
		o.result = bytes.Clone(args[1])
	}
	return j.finish(string(args[0]), o)
}

func (j *jobs) nack(args [][]byte) error {
	if len(args) < 1 || len(args) > 3 {
		return errors.New("NACK takes a job's ID, and perhaps an error and a delay in milliseconds")
	}
	cause := errors.New("the worker gave no reason")
	if len(args) > 1 && len(args[1]) > 0 {
		cause = errors.New(string(args[1]))
	}
	if len(args) == 3 {
		millis, err := strconv.ParseUint(string(args[2]), 10, 32)
		if err != nil {
			return fmt.Errorf("the delay must be a number of milliseconds, under 49 days, not %.32q", args[2])
		}
		cause = client.RetryAfter(time.Duration(millis)*time.Millisecond, cause)
	}
	return j.finish(string(args[0]), outcome{err: cause})
}

func (j *jobs) extend(args [][]byte) error {
	if len(args) != 1 {
		return errors.New("EXTEND takes a job's ID")
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	job, ok := j.inFlight[string(args[0])]
	if !ok || job.timedOut {
		return unknownJob(string(args[0]))
	}
	job.extended.Notify()
	return nil
}
