package client

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// newOutputsWait is how long a change of the group waits for the queues that it names.
const newOutputsWait = 2 * time.Second

// joinGroup returns the worker's group, which it creates if need be, and the hello for its Exchanges.
func joinGroup(ctx context.Context, t *tracker, config WorkerConfig) (Group, wire.Hello, error) {
	if err := message.CheckPatterns(config.Patterns); err != nil {
		return Group{}, wire.Hello{}, groupError(config.Queue, config.Name, err)
	}
	queue := t.view().queue
	if queue.Storage == nil {
		return transientGroup(config)
	}
	if _, err := findGroup(queue, config.Name); errors.Is(err, ErrNoGroup) && !config.NoCreate {
		queue, err = t.client.createGroup(ctx, config.GroupConfig)
		if err != nil {
			return Group{}, wire.Hello{}, err
		}
		t.apply(wire.Notice{Queue: &queue})
	}
	group, err := findGroup(queue, config.Name)
	if err != nil {
		return Group{}, wire.Hello{}, err
	}
	err = config.checkMatches(group)
	if err != nil && group.Edited { // Otherwise each worker that restarts after an operator's change would fail.
		t.client.log.Warn("an operator has changed the group, so the worker goes by that", "cause", err)
		err = GroupConfig{Queue: config.Queue, Name: config.Name, Prefixes: config.Prefixes, Patterns: config.Patterns, Ordered: config.Ordered}.checkMatches(group)
	}
	return group, wire.Hello{Service: wire.Work, Group: group.Name}, err
}

// openOutputs opens the queues of a worker that is starting. Jobs can be done while the queue for dead
// jobs is unavailable, so that one need only exist and let the worker in.
func (w *worker) openOutputs(ctx context.Context) error {
	if _, err := w.outputs.results.open(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, newOutputsWait)
	defer cancel()
	_, err := w.outputs.deadTo.open(ctx)
	if errors.Is(err, ErrRefused) || errors.Is(err, ErrNoQueue) {
		return err
	}
	w.checkOutput(err)
	return nil
}

// checkOutput stops a worker that may not publish to an output, since it would fail job after job. Any
// other error may pass, and is logged.
func (w *worker) checkOutput(err error) {
	if errors.Is(err, ErrRefused) {
		w.stopWith(err)
	} else if err != nil {
		w.client.log.Warn("a worker cannot publish", "queue", w.config.Queue, "cause", err)
	}
}

// checkQueue follows the worker's group and fails if that was removed. It also drops the outboxes of
// Exchanges that were removed.
func (w *worker) checkQueue(queue Queue) error {
	if !w.transient {
		group, err := findGroup(queue, w.group.Name)
		if err != nil || group.ID != w.group.ID {
			return queueError(queue.Name, fmt.Errorf("group %q was removed: %w", w.group.Name, ErrNoGroup))
		}
		if !reflect.DeepEqual(group, w.group) {
			w.changeGroup(group)
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.DeleteFunc(w.outboxes, func(epoch int64, _ *outbox) bool {
		return !slices.ContainsFunc(queue.Exchanges, func(x Exchange) bool { return x.Epoch == epoch })
	})
	w.changed.Broadcast()
	return nil
}

// changeGroup puts changed settings into effect. A worker that is stopping follows only the ack timeout,
// which its running jobs need.
func (w *worker) changeGroup(group Group) {
	if w.config.OnGroup != nil && !w.isStopping() {
		if err := w.config.OnGroup(group); err != nil {
			w.stopWith(err)
		}
	}
	if !sameOutputs(group, w.group) && !w.isStopping() {
		w.replaceOutputs(group)
	}
	w.group = group
	w.mu.Lock()
	defer w.mu.Unlock()
	if group.Paused {
		w.returnAhead()
	}
	if timeout := ackTimeoutOf(group); timeout != w.ackTimeout {
		w.ackTimeout = timeout
		w.needKeepAlive.Notify()
		if w.leases != nil {
			w.shortenLeases()
		}
	}
}

// replaceOutputs tries the new queues first, so that a worker without the right to publish there stops
// before it has failed a job. A queue that does not open now is tried again at its first use.
func (w *worker) replaceOutputs(group Group) {
	ctx, cancel := context.WithTimeout(w.ctx, newOutputsWait)
	defer cancel()
	next := newOutputs(w.client, group)
	for _, o := range []*output{next.results, next.deadTo} {
		_, err := o.open(ctx)
		w.checkOutput(err)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.releaseOutputs(w.outputs)
	w.outputs = next
}

// releaseOutputs closes outputs when their last user has finished. The caller holds the lock.
func (w *worker) releaseOutputs(o *outputs) {
	o.users--
	if o.users == 0 {
		w.goroutines.Go(o.close)
	}
}
