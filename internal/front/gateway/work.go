package gateway

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/security/auth"
)

const maxConcurrency = 4096

// worker stands in for a socket from its WORK to the STOPPED or ERROR that ends that.
type worker struct {
	d      *dealer
	to     workReplier
	config client.WorkerConfig
	// reading ends when the socket can no longer answer. Taking ends with it, or before, at stopTaking.
	reading, taking context.Context
	stopTaking      context.CancelFunc
	// endExpected is set once the socket has sent STOP, or has finished its max-jobs, which taken counts toward.
	endExpected atomic.Bool
	taken       atomic.Int64
	// ackTimeout is the group's present one.
	ackTimeout atomic.Int64
	// ordered is the group's setting, which never changes.
	ordered atomic.Bool
	// refusal is set if the group needs a right that the socket's user lacks.
	refusal error
	// sendReady sends READY once. Every callback of the client calls it, since READY must be the first reply.
	sendReady func()
	// readLimiter counts the jobs that are not yet written to the socket.
	readLimiter *memory.ReadLimiter
	// mayLeave is set until the first answer of a socket that may close after one job. Its next job waits
	// until holdUntil. Such a worker runs one handler at a time, so the two need no lock.
	mayLeave  bool
	holdUntil time.Time
}

func (d *dealer) work(ctx context.Context, to replier, args [][]byte) error {
	config, err := parseWork(args)
	if err != nil {
		return err
	}
	return d.startWorker(ctx, &worker{to: plainWork{to}, config: config, mayLeave: config.Concurrency == 1 && config.MaxJobs == 0})
}

var errWorking = errors.New("this socket has sent WORK already: send STOP and wait for STOPPED, or use another socket")

// startWorker runs w, of which the caller has set to, config and mayLeave.
func (d *dealer) startWorker(ctx context.Context, w *worker) error {
	if err := d.g.checkRight(d.conn, auth.Subscribe, w.config.Queue); err != nil {
		return err
	}
	if d.worker.Load() != nil {
		return errWorking
	}
	w.d, w.reading = d, ctx
	w.taking, w.stopTaking = context.WithCancel(d.g.stopping)
	d.worker.Store(w)
	d.goActive(func() { w.reportEnd(w.run()) })
	return nil
}

func parseWork(args [][]byte) (config client.WorkerConfig, err error) {
	if len(args) == 0 {
		return config, errors.New("WORK takes queue/group, and perhaps a concurrency and options")
	}
	queue, group, err := splitTopic(args[0])
	if err != nil {
		return config, err
	}
	config.Queue, config.Name, config.Concurrency = string(queue), string(group), 1
	for i, arg := range args[1:] {
		switch name, value, hasValue := bytes.Cut(arg, []byte("=")); {
		case string(arg) == "no-create":
			config.NoCreate = true
		case string(arg) == "ordered":
			config.Ordered = true
		case string(arg) == "hold-on-dead":
			config.HoldOnDead = true
		case string(name) == "max-jobs":
			config.MaxJobs, err = parseCount("max-jobs", value, math.MaxInt32)
		case i == 0 && !hasValue:
			config.Concurrency, err = parseCount("the concurrency", arg, maxConcurrency)
		default:
			err = fmt.Errorf("unknown option %.32q: WORK has max-jobs=N, no-create, ordered and hold-on-dead", arg)
		}
		if err != nil {
			return config, err
		}
	}
	return config, nil
}

func (d *dealer) stop(args [][]byte) error {
	if len(args) != 0 {
		return errors.New("STOP takes no further frames")
	}
	w := d.worker.Load()
	if w == nil {
		return errors.New("this connection is not a worker: its WORK has ended, or was sent on an earlier connection")
	}
	w.endExpected.Store(true)
	w.stopTaking()
	return nil
}

// run returns nil once the worker takes no more jobs, and the answers to those that it took are stored.
func (w *worker) run() error {
	defer w.stopTaking()
	defer context.AfterFunc(w.reading, w.stopTaking)()
	c, err := w.d.g.relay.Client(w.taking)
	if w.taking.Err() != nil {
		return nil //nolint:nilerr // The worker was told to stop before it had begun.
	}
	if err != nil {
		return err
	}
	w.sendReady = sync.OnceFunc(func() { w.to.ready(w.reading) })
	config := w.config
	config.Ready, config.OnValues, config.OnGroup = w.sendReady, w.sendValues, w.followGroup
	w.readLimiter = w.d.g.config.Server.Memory().Pool(memory.GatewaySubscribe).ReadLimiter()
	defer w.readLimiter.Close()
	err = c.Work(memory.WithReadLimiter(w.taking, w.readLimiter), config, w.handle)
	return cmp.Or(err, w.refusal)
}

// reportEnd tells the socket how its WORK has ended. A socket that a shutdown has stopped is told
// nothing, so that it goes on working when it has reconnected.
func (w *worker) reportEnd(err error) {
	if errors.Is(err, client.ErrAcksLost) {
		w.d.g.config.Log.Warn("jobs of a gateway's worker may run again", "peer", w.d.conn.RemoteAddr(), "cause", err)
	}
	if err == nil {
		w.to.reportDetached()
	}
	if w.reading.Err() != nil || w.d.g.stopping.Err() != nil && !w.endExpected.Load() {
		return
	}
	w.d.worker.Store(nil)
	w.to.ended(w.reading, err)
}

func (w *worker) sendValues(values map[string][]byte) {
	var frames [][]byte
	for _, name := range slices.Sorted(maps.Keys(values)) {
		frames = append(frames, []byte(name), values[name])
	}
	w.sendReady()
	w.to.values(w.reading, frames)
}

// followGroup takes on a group's settings, if the socket's user may publish wherever they make a worker publish.
func (w *worker) followGroup(group client.Group) error {
	for _, queue := range []string{group.Results, group.DeadTo} {
		if queue == "" {
			continue
		}
		if err := w.d.g.checkRight(w.d.conn, auth.Publish, queue); err != nil {
			w.refusal = err
			w.stopTaking() // Otherwise a job that has timed out would hold the refusal up.
			return err
		}
	}
	w.ordered.Store(group.Ordered)
	timeout := group.AckTimeoutMillis * int64(time.Millisecond)
	before := w.ackTimeout.Swap(timeout)
	if before != timeout {
		w.d.jobs.extendAll()
	}
	w.to.groupChanged(group)
	return nil
}
