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
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/server"
)

const maxConcurrency = 4096

var errWorkerLeft = errors.New("the worker has left the gateway")

// worker stands in for a socket that has sent WORK: each handler waits for the socket's verdict.
type worker struct {
	d     *dealer
	to    replier
	queue string
	// greet sends READY, which comes first whichever of the client's callbacks does.
	greet func()
	// window counts the jobs that are not yet written to the socket.
	window *memory.Window
}

func (d *dealer) work(ctx context.Context, to replier, args [][]byte) error {
	if len(args) < 1 || len(args) > 2 {
		return errors.New("WORK takes queue/group, and perhaps a concurrency")
	}
	queue, group, err := splitTopic(args[0])
	if err != nil {
		return err
	}
	if err := d.g.admit(d.conn, auth.Subscribe, string(queue)); err != nil {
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
	c, err := w.d.g.cluster.connect(ctx)
	if err != nil {
		return err
	}
	if err := w.admitResults(ctx, c, config.GroupConfig); err != nil {
		return err
	}
	// A failed write needs no handling here: the reader meets the broken connection too, and ends ctx.
	w.greet = sync.OnceFunc(func() { _ = w.to.send(ctx, "READY") })
	config.Ready = w.greet
	config.OnValues = func(values map[string][]byte) {
		var frames [][]byte
		for _, name := range slices.Sorted(maps.Keys(values)) {
			frames = append(frames, []byte(name), values[name])
		}
		w.greet()
		_ = w.to.send(ctx, "VALUES", frames...)
	}
	w.window = w.d.g.config.Server.Memory().Pool(memory.GatewaySubscribe).Window()
	defer w.window.Close()
	return c.Work(memory.WithWindow(ctx, w.window), config, func(_ context.Context, job *client.Job) ([]byte, error) { return w.handle(ctx, job) })
}

// admitResults keeps a worker from publishing, by its results, where its user may not. A new group is
// created first, so that nobody can slip in another between the check and the work.
func (w *worker) admitResults(ctx context.Context, c *client.Client, config client.GroupConfig) error {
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
			return w.d.g.admit(w.d.conn, auth.Publish, queue.Groups[i].Results)
		case created:
			return client.ErrNoGroup
		}
		if err := c.CreateGroup(ctx, config); err != nil {
			return err
		}
	}
}

// handle keeps the job's deadline itself, since the client extends it for as long as this runs.
func (w *worker) handle(ctx context.Context, job *client.Job) ([]byte, error) {
	w.greet()
	id, l := w.d.jobs.lend()
	cause := w.deliver(ctx, id, job)
	deadline := time.NewTimer(job.AckTimeout)
	defer deadline.Stop()
	for cause == nil {
		select {
		case v := <-l.verdict:
			return v.result, v.err
		case <-l.extended:
			deadline.Reset(job.AckTimeout)
		case <-deadline.C:
			if over, overdue := w.d.jobs.recall(ctx, id); overdue {
				return nil, &wire.Overrun{Cause: fmt.Errorf("the worker did not answer within %v", job.AckTimeout), Over: over}
			}
		case <-ctx.Done():
			cause = errWorkerLeft
		}
	}
	_ = w.d.jobs.decide(id, verdict{err: cause}) // fails if the socket's own verdict came first, which then holds
	v := <-l.verdict
	return v.result, v.err
}

func (w *worker) deliver(ctx context.Context, id string, job *client.Job) error {
	ctx, cancel := context.WithTimeout(ctx, job.AckTimeout)
	defer cancel()
	defer w.letGo(job)
	out := batch{conn: w.to.conn}
	err := out.conn.AwaitRoom(ctx, w.d.g.pendingLimit())
	if err == nil {
		err = w.d.g.makeRoom(ctx, &out, job.Payload, func() {})
	}
	if err != nil {
		return fmt.Errorf("the worker did not take the job from the gateway: %w", err)
	}
	w.to.begin(&out, "JOB", true)
	out.addFrame([]byte(id))
	out.addMessage(w.queue, job.Key, job.Payload, true)
	out.add([]byte(strconv.Itoa(job.Attempt)))
	if err := out.write(); err != nil {
		return fmt.Errorf("the worker did not take the job from the gateway: %w", err)
	}
	w.d.g.counts.out.Add(1)
	return nil
}

// letGo frees a job's payload, which the gateway would otherwise hold for as long as the job runs.
func (w *worker) letGo(job *client.Job) {
	w.window.Done(len(job.Payload))
	job.Key, job.Publisher, job.Payload = bytes.Clone(job.Key), bytes.Clone(job.Publisher), nil
}
