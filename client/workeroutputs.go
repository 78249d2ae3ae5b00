package client

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
)

// DeadJobPublisher is the [Message.Publisher] of a dead job's last error in the Results queue of a group
// that has AllResults. It tells such a message from a result.
const DeadJobPublisher = "roq:dead"

const (
	// reopenDelay is the least time between two attempts to open an [output].
	reopenDelay = 100 * time.Millisecond
	// A dead job holds a slot while it is published. So that may take only deadJobTimeout, and a second for each
	// MiB. After such a timeout, dead jobs are given back at once for deadJobPause.
	deadJobTimeout, deadJobPause = 5 * time.Second, 30 * time.Second
)

// outputs are the queues that a worker publishes to, by one version of its group's settings. A job uses
// those that held when it began.
type outputs struct {
	// results and deadTo are nil unless the group has that queue.
	results, deadTo *output
	allResults      bool
	// deadTimedOut is when the publishing of a dead job last timed out, or nil.
	deadTimedOut atomic.Pointer[time.Time]
	// users counts the running jobs that use them, and the worker until it replaces them. The worker's
	// lock guards it.
	users int
}

func newOutputs(c *Client, group Group) *outputs {
	newOutput := func(queue, what string) *output {
		if queue == "" {
			return nil
		}
		return &output{client: c, queue: queue, purpose: fmt.Sprintf("the %s of group %q", what, group.Name), lock: make(chan struct{}, 1)}
	}
	return &outputs{
		results: newOutput(group.Results, "results"), deadTo: newOutput(group.DeadTo, "dead jobs"), allResults: group.AllResults, users: 1,
	}
}

func sameOutputs(a, b Group) bool {
	return a.Results == b.Results && a.DeadTo == b.DeadTo && a.AllResults == b.AllResults
}

// storeResult publishes a job's result, if the group keeps it.
func (o *outputs) storeResult(ctx context.Context, result Outgoing) error {
	if len(result.Payload) == 0 && !o.allResults {
		return nil
	}
	return o.results.publish(ctx, nil, result)
}

// storeDead publishes a dead job and its last error, where the group wants them. After a failure both are
// published again, so the job comes last: a second copy of it might be run twice.
func (o *outputs) storeDead(ctx context.Context, job Outgoing, lastError string) error {
	if last := o.deadTimedOut.Load(); last != nil && time.Since(*last) < deadJobPause {
		return errors.New("the queue for dead jobs does not answer")
	}
	ctx, cancel := context.WithTimeout(ctx, deadJobTimeout+time.Duration(len(job.Payload)>>20)*time.Second)
	defer cancel()
	defer func() {
		if ctx.Err() != nil {
			o.deadTimedOut.Store(new(time.Now()))
		}
	}()
	if o.allResults {
		if err := o.results.publish(ctx, []byte(DeadJobPublisher), Outgoing{Key: job.Key, Payload: []byte(lastError), Headers: job.Headers}); err != nil {
			return err
		}
	}
	return o.deadTo.publish(ctx, nil, job)
}

func (o *outputs) close() {
	o.results.close()
	o.deadTo.close()
}

// output is a queue that a worker publishes to. A nil output discards what it is given.
type output struct {
	client         *Client
	queue, purpose string

	// lock guards the rest. It is a channel, because it is held while the publisher opens.
	lock      chan struct{}
	publisher *Publisher
	// err says why publisher is nil, and stands until retryAt, so that waiting jobs share one attempt.
	err     error
	retryAt time.Time
}

// open returns the publisher. It opens a new one if there is none, or if the queue was removed meanwhile.
func (o *output) open(ctx context.Context) (*Publisher, error) {
	if o == nil {
		return nil, nil
	}
	o.lock <- struct{}{}
	defer func() { <-o.lock }()
	if o.publisher == nil && !time.Now().Before(o.retryAt) || o.publisher != nil && o.publisher.tracker.view().ended != nil {
		o.close()
		o.publisher, o.err = o.client.Publisher(ctx, o.queue)
		o.retryAt = time.Now().Add(reopenDelay)
	}
	return o.publisher, o.explain(o.err)
}

// publish returns nil once the message is confirmed. A nil id stands for the publisher's own.
func (o *output) publish(ctx context.Context, id []byte, m Outgoing) error {
	p, err := o.open(ctx)
	if p == nil {
		return err
	}
	if id == nil {
		id = p.id
	}
	_, err = p.publishAndWait(ctx, id, m)
	return o.explain(queueError(o.queue, err))
}

func (o *output) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, ErrRefused):
		return fmt.Errorf("a worker needs the right to publish to queue %q, which takes %s: %w", o.queue, o.purpose, err)
	}
	return fmt.Errorf("cannot store %s: %w", o.purpose, err)
}

// close must not run beside a call of open.
func (o *output) close() {
	if o != nil && o.publisher != nil {
		_ = o.publisher.Abort() // A message that was not stored has failed its job.
	}
}
