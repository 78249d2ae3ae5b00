package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/roq-go/roq/internal/protocol/wire"
)

// Errors of a call that no worker has seen.
var (
	// ErrNoWorker means that no worker can take a call's job.
	ErrNoWorker = errors.New("no worker takes the job")
	// ErrSeveralGroups means that a call names no group, and that more than one matches its key.
	ErrSeveralGroups = errors.New("several groups match the key, so the call must name one")
)

// CallConfig says where a call goes. Group is needed only if several groups match the key.
type CallConfig struct {
	Queue, Group string
	// OnSent, if set, is called once key and payload are copied, so that their memory may be used again.
	OnSent func()
}

// caller is the publisher and the connections for results that all calls to one queue share.
type caller struct {
	// opened is closed once publisher is set, and done once err is.
	opened, done chan struct{}
	publisher    *Publisher
	err          error

	mu         sync.Mutex
	lastNumber int64
	waiting    map[int64]chan<- callOutcome // by the number of the call
}

type callOutcome struct {
	result []byte
	err    error
}

// Call publishes a job and returns its result, which is empty if the worker gave none. With several
// groups, the first to finish counts. A dead job gives [ErrJobDead] with its last error. It needs
// only the right to publish.
//
// Give ctx a deadline: a job waits for as long as no group or worker takes it, and a result can be
// lost with the host that holds it. Giving up on a call does not withdraw its job.
func (c *Client) Call(ctx context.Context, queue string, key, payload []byte) ([]byte, error) {
	return c.CallWith(ctx, CallConfig{Queue: queue}, key, payload)
}

// CallWith is [Client.Call] for a chosen group.
func (c *Client) CallWith(ctx context.Context, config CallConfig, key, payload []byte) ([]byte, error) {
	queue := config.Queue
	k, err := c.callerOf(queue)
	if err != nil {
		return nil, err
	}
	select {
	case <-k.opened:
	case <-k.done:
		return nil, k.err
	case <-ctx.Done():
		return nil, queueError(queue, context.Cause(ctx))
	}
	outcome := make(chan callOutcome, 1)
	n := k.register(outcome)
	defer k.unregister(n)
	if err := k.publisher.publishAndWait(ctx, key, fmt.Appendf(nil, "%s%s:%d", wire.CallPrefix, k.publisher.id, n), payload); err != nil {
		return nil, queueError(queue, err)
	}
	select {
	case o := <-outcome:
		return o.result, queueError(queue, o.err)
	case <-k.done:
		return nil, k.err
	case <-ctx.Done():
		return nil, queueError(queue, fmt.Errorf("the job is stored, and no worker has answered: %w", context.Cause(ctx)))
	}
}

// callerOf returns a queue's caller, and starts one if need be. A caller lasts until it fails, or the client closes.
func (c *Client) callerOf(queue string) (*caller, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closing {
		return nil, ErrClosed
	}
	if k := c.callers[queue]; k != nil {
		return k, nil
	}
	k := &caller{opened: make(chan struct{}), done: make(chan struct{}), waiting: map[int64]chan<- callOutcome{}}
	ctx, stop := context.WithCancelCause(c.ctx)
	closer := func() error { //nolint:unparam // Every closer returns an error.
		stop(ErrClosed)
		<-k.done
		return nil
	}
	c.callers[queue], c.closers[&closer] = k, struct{}{}
	go func() {
		defer close(k.done)
		defer stop(nil)
		k.err = k.run(ctx, c, queue)
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.callers, queue)
		delete(c.closers, &closer)
	}()
	return k, nil
}

// run opens the publisher, and receives results until the caller cannot go on.
func (k *caller) run(ctx context.Context, c *Client, queue string) (err error) {
	k.publisher, err = c.Publisher(ctx, queue)
	if err != nil {
		return err
	}
	defer func() {
		k.publisher.end(err)
		_ = k.publisher.Close() // Each call's receipt reports on its message.
	}()
	if !k.publisher.Durable() {
		return queueError(queue, errTransient)
	}
	close(k.opened)
	results := leaderConns{
		// A tracker of its own would count as a second publisher, or need the right to subscribe.
		tracker: k.publisher.tracker, hello: wire.Hello{Service: wire.Results},
		serve: k.receiveResults, checkQueue: func(Queue) error { return nil },
	}
	return results.run(ctx)
}

func (k *caller) receiveResults(_ Exchange, frames *leaderFrames) error {
	for {
		frame, err := frames.next()
		if err != nil {
			return err
		}
		if frame.Kind != wire.Result {
			return frame.Kind.Unexpected()
		}
		result := frame.Outcome()
		outcome := k.unregister(result.Call)
		switch {
		case outcome == nil: // The call was answered before, or has given up.
		case result.Dead:
			outcome <- callOutcome{err: fmt.Errorf("%w: %s", ErrJobDead, result.Body)}
		default:
			outcome <- callOutcome{result: bytes.Clone(result.Body)}
		}
	}
}

// register returns the number of a new call, whose result is to be sent to outcome.
func (k *caller) register(outcome chan<- callOutcome) int64 {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.lastNumber++
	k.waiting[k.lastNumber] = outcome
	return k.lastNumber
}

// unregister returns the channel of call n, or nil if that no longer waits.
func (k *caller) unregister(n int64) chan<- callOutcome {
	k.mu.Lock()
	defer k.mu.Unlock()
	outcome := k.waiting[n]
	delete(k.waiting, n)
	return outcome
}
