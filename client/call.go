package client

import (
	"bytes"
	"context"
	"fmt"
	"sync"

	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// caller is the publisher and the connections for results that all calls to one queue share.
type caller struct {
	// opened is closed once id and publisher are set, and done once err is.
	opened, done chan struct{}
	id           string
	publisher    *Publisher
	err          error

	mu      sync.Mutex
	last    int64
	waiting map[int64]chan<- callOutcome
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
	n := k.expect(outcome)
	defer k.forget(n)
	if err := k.publisher.store(ctx, key, fmt.Appendf(nil, "%s%s:%d", wire.CallPrefix, k.id, n), payload); err != nil {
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

// callerOf starts a queue's caller if it has none. That lasts until it fails, or the client closes.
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
	closer := func() error { //nolint:unparam // Close wants an error of each closer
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

func (k *caller) run(ctx context.Context, c *Client, queue string) (err error) {
	if k.publisher, err = c.Publisher(ctx, queue); err != nil {
		return err
	}
	defer k.publisher.Abort() //nolint:errcheck // each call reports on its own message
	// A tracker of its own would count as a second publisher, or need the right to subscribe.
	t := k.publisher.tracker
	if !t.durable {
		return queueError(queue, errTransient)
	}
	k.id = t.id
	close(k.opened)
	a := attendant{
		tracker: t, changed: t.echo, hello: wire.Hello{Service: wire.Results},
		serve: k.receive, review: func(Queue) error { return nil },
	}
	return a.run(ctx)
}

func (k *caller) receive(_ Exchange, c *zmtp.Conn, welcome wire.Welcome) error {
	for frames := newWorkFrames(c, welcome); ; {
		h, body, err := frames.next(nil)
		if err != nil {
			return err
		}
		if h.Kind != wire.Result {
			return h.Kind.Unexpected()
		}
		switch outcome := k.forget(h.Seq); {
		case outcome == nil: // answered before, or given up
		case h.Count != 0:
			outcome <- callOutcome{err: fmt.Errorf("%w: %s", ErrJobDead, body)}
		default:
			outcome <- callOutcome{result: bytes.Clone(body)}
		}
	}
}

// expect returns the number of a new call.
func (k *caller) expect(outcome chan<- callOutcome) int64 {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.last++
	k.waiting[k.last] = outcome
	return k.last
}

// forget returns where call n waits, if it still does.
func (k *caller) forget(n int64) chan<- callOutcome {
	k.mu.Lock()
	defer k.mu.Unlock()
	outcome := k.waiting[n]
	delete(k.waiting, n)
	return outcome
}
