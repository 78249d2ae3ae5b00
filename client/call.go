package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// Errors of a call whose job has not run, and will not.
var (
	// ErrNoWorker means that a transient queue has no worker for a call's job, or that the call's key
	// matches no prefix or pattern of its group, or of any group.
	ErrNoWorker = errors.New("no worker takes the job")
	// ErrSeveralGroups means that a call names no group, and that more than one matches its key.
	ErrSeveralGroups = errors.New("several groups match the key, so the call must name one")
)

// CallConfig describes a call. Group is needed only if several groups match the key.
type CallConfig struct {
	Queue, Group string
	// Headers go with the job, and follow it into its stored result and its dead letter.
	Headers Headers
	// OnSent, if set, is called once key and payload are copied, so that their memory may be used again.
	OnSent func()
}

// Call publishes a job for the one group that matches its key, and returns its result, which is empty if
// the worker gave none. If several groups match, it fails with [ErrSeveralGroups]: see [Client.CallWith].
// A dead job gives [ErrJobDead] with its last error. It needs only the right to publish.
//
// On a durable queue the job waits for a worker, or for the queue's first group. On a transient queue it
// runs at most once, and the call fails at once with [ErrNoWorker] if there is no worker, or with
// [ErrNoRoom] if too many jobs wait.
//
// Give ctx a deadline. A job that has not started by then is withdrawn, and one that has is left to
// finish. Cancelling ctx sooner does not withdraw it sooner.
func (c *Client) Call(ctx context.Context, queue string, key, payload []byte) ([]byte, error) {
	return c.CallWith(ctx, CallConfig{Queue: queue}, key, payload)
}

// CallWith is [Client.Call] for a chosen group. The queue's other groups skip the job. It fails with
// [ErrNoGroup] if a durable queue has no such group, or if that is removed meanwhile.
func (c *Client) CallWith(ctx context.Context, config CallConfig, key, payload []byte) ([]byte, error) {
	k, err := c.callerOf(config.Queue)
	if err != nil {
		return nil, err
	}
	select {
	case <-k.opened:
	case <-k.done:
		return nil, k.err
	case <-ctx.Done():
		return nil, queueError(config.Queue, notSent(context.Cause(ctx)))
	}
	call := &call{caller: k, config: config, outcome: make(chan callOutcome, 1)}
	if err := call.prepare(ctx, key); err != nil {
		return nil, queueError(config.Queue, notSent(err))
	}
	call.id.Number = k.register(call.outcome)
	defer k.unregister(call.id.Number)
	receipt, err := k.publisher.publishAs(ctx, call.id.AppendID(nil), &Outgoing{Key: key, Payload: payload, Headers: config.Headers}, false)
	if err != nil {
		return nil, queueError(config.Queue, notSent(err))
	}
	if config.OnSent != nil {
		config.OnSent()
	}
	return call.await(ctx, receipt)
}

func notSent(cause error) error { return fmt.Errorf("the job was not sent: %w", cause) }

// call is one call in progress.
type call struct {
	caller *caller
	config CallConfig
	id     wire.Call
	// group is the group of a durable queue that the job is for. It is zero if there is none yet.
	group   Group
	outcome chan callOutcome
	// withdraws says that the Exchange drops the job if its call times out.
	withdraws bool
	// lane is the one that the job's key was routed to when the call began.
	lane *lane
	// epoch is that of the Exchange which has confirmed the job, or 0.
	epoch int64
}

type callOutcome struct {
	result []byte
	err    error
}

// prepare fills in the call's ID, but for its number. It first waits for an Exchange, since a job that
// waited in the publisher's buffer could start long after its call has timed out.
func (c *call) prepare(ctx context.Context, key []byte) error {
	k := c.caller
	lane, hostLevel, err := k.publisher.awaitExchange(ctx, key)
	if err != nil {
		return err
	}
	c.lane = lane
	name := c.config.Group
	if k.durable { // A transient Exchange alone knows its groups, and so chooses among them.
		if err := c.chooseGroup(ctx, key, hostLevel); err != nil {
			return err
		}
		name = c.group.Name
	}
	c.id.Caller = k.publisher.tracker.id
	if name != "" {
		c.id.Group = wire.GroupHash(name)
	}
	if deadline, ok := ctx.Deadline(); ok {
		c.id.Timeout, c.withdraws = max(time.Until(deadline), 1), hostLevel > level.First
	}
	return context.Cause(ctx)
}

// chooseGroup sets the call's group. The Monitor's notice of a change may still be on its way, so it asks
// the GCM before it finds none.
func (c *call) chooseGroup(ctx context.Context, key []byte, hostLevel int) (err error) {
	k := c.caller
	c.group, err = k.filter.groupOfCall(k.groups(), c.config.Group, key, hostLevel)
	if c.group.Name == "" {
		k.lookUp(ctx)
		c.group, err = k.filter.groupOfCall(k.groups(), c.config.Group, key, hostLevel)
	}
	return err
}

// groupOfCall returns the group that a call is for, which is zero if there are no groups and it names none.
func (f *groupFilter) groupOfCall(groups []Group, name string, key []byte, hostLevel int) (Group, error) {
	matching := f.matching(groups, key)
	var chosen Group
	for _, g := range groups {
		if g.Name == name || name == "" && slices.Contains(matching, g.Name) {
			chosen = g
		}
	}
	switch {
	case name != "" && chosen.Name == "":
		return Group{}, fmt.Errorf("group %q: %w", name, ErrNoGroup)
	case name != "" && !slices.Contains(matching, name):
		return Group{}, fmt.Errorf("%w: the key matches none of the prefixes of group %q, and none of its patterns", ErrNoWorker, name)
	case len(groups) > 0 && len(matching) == 0:
		return Group{}, fmt.Errorf("%w: the key matches no group's prefix or pattern", ErrNoWorker)
	case len(matching) > 1 && name == "":
		return Group{}, fmt.Errorf("%w: %q", ErrSeveralGroups, matching)
	case len(matching) > 1 && hostLevel == level.First:
		return Group{}, fmt.Errorf("the groups %q match the key, and the Exchange's host would give the job to all of them: "+
			"upgrade the hosts that 'roqctl cluster status' names", matching)
	}
	return chosen, nil
}

// await returns the outcome of a job that is published, or why none will come.
func (c *call) await(ctx context.Context, receipt Receipt) ([]byte, error) {
	for confirmed := receipt.Done(); ; {
		changed, err := c.check()
		if err != nil {
			return c.fail(queueError(c.config.Queue, err))
		}
		select {
		case o := <-c.outcome:
			return o.result, queueError(c.config.Queue, o.err)
		case <-confirmed:
			receipt, _ = receipt.follow()
			if err := unconfirmed(receipt.outcome.err); err != nil {
				return c.fail(queueError(c.config.Queue, err))
			}
			confirmed, c.epoch = nil, receipt.outcome.epoch
		case <-changed:
		case <-c.caller.done:
			return c.fail(c.caller.err)
		case <-ctx.Done():
			return c.fail(queueError(c.config.Queue, c.abandoned(ctx)))
		}
	}
}

// fail returns err, unless the outcome has come meanwhile.
func (c *call) fail(err error) ([]byte, error) {
	select {
	case o := <-c.outcome:
		return o.result, queueError(c.config.Queue, o.err)
	default:
		return nil, err
	}
}

// check fails if no outcome can come any more. The channel is closed when that may have changed.
func (c *call) check() (changed <-chan struct{}, _ error) {
	k := c.caller
	changed, lostUpTo := k.watch(c.epoch)
	view := k.publisher.tracker.view()
	_, listed := view.exchange(c.epoch)
	switch {
	case view.ended != nil: // The caller is about to end, and says why.
	case c.group.Name != "" && !slices.ContainsFunc(view.queue.Groups, func(g Group) bool { return g.ID == c.group.ID }):
		return nil, fmt.Errorf("group %q was removed, and the job may or may not have run: %w", c.group.Name, ErrNoGroup)
	case !k.durable && c.epoch != 0 && (!listed || c.id.Number <= lostUpTo):
		return nil, errors.New("the job may or may not have run: the connection to its Exchange was lost")
	}
	return changed, nil
}

// unconfirmed returns the error of a call whose job the publisher has given up, or nil.
func unconfirmed(err error) error {
	switch {
	case err == nil || errors.Is(err, ErrNoRoom):
		return err
	case errors.Is(err, ErrInDoubt):
		return fmt.Errorf("the job may or may not run: %w", err)
	}
	return notSent(err)
}

// abandoned returns the error of a call whose context has ended.
func (c *call) abandoned(ctx context.Context) error {
	if p := c.caller.publisher; c.epoch == 0 {
		p.mu.Lock()
		defer p.mu.Unlock()
		return fmt.Errorf("the job is not confirmed yet, and may still run: %w", errors.Join(context.Cause(ctx), p.delayCause(c.lane)))
	}
	if c.withdraws && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("no worker has answered, and the job is withdrawn unless it has started: %w", context.Cause(ctx))
	}
	return fmt.Errorf("no worker has answered, and the job may still run: %w", context.Cause(ctx))
}

// outcomeOf decodes a frame from an Exchange, and returns the number of the call that it ends.
func outcomeOf(frame wire.Frame) (int64, callOutcome, error) {
	switch frame.Kind {
	case wire.Result:
		result := frame.Outcome()
		if result.Dead {
			return result.Call, callOutcome{err: fmt.Errorf("%w: %s", ErrJobDead, result.Body)}, nil
		}
		return result.Call, callOutcome{result: bytes.Clone(result.Body)}, nil
	case wire.Rejected:
		rejected := frame.Rejected()
		if cause, known := rejections[rejected.Why]; known {
			return rejected.Call, callOutcome{err: fmt.Errorf("%w: %s", cause, rejected.Detail)}, nil
		}
	default:
	}
	return 0, callOutcome{}, frame.Kind.Unexpected()
}

var rejections = map[wire.Rejection]error{
	wire.NoWorker:      fmt.Errorf("the job has not run: %w", ErrNoWorker),
	wire.SeveralGroups: fmt.Errorf("the job has not run: %w", ErrSeveralGroups),
	wire.NoRoom:        fmt.Errorf("the job has not run: %w", ErrNoRoom),
	wire.TimedOut:      fmt.Errorf("the job is withdrawn, and has not run: %w", context.DeadlineExceeded),
	wire.InDoubt:       errors.New("the job may or may not have run"),
}
