package client

import (
	"context"
	"errors"
	"fmt"

	"github.com/roq-go/roq/internal/protocol/wire"
)

// CommitPosition stores a position under a name, for a program that learns only after its subscriber has closed how much
// was handled. Unlike [Client.RewindSubscriber] it needs only the right to subscribe, and so it never moves the name back, and
// waits like a standby while a subscriber reads under the name, until ctx ends.
func (c *Client) CommitPosition(ctx context.Context, queue, name string, position Position) error {
	if position.queue == "" {
		return subscriberError(queue, name, errors.New("the position is empty"))
	}
	t, err := c.newTracker(ctx, queue, wire.MonitorSubscriber)
	if err != nil {
		return err
	}
	if err := position.origin().check(t.view().queue); err != nil {
		return queueError(queue, err)
	}
	found, err := findSubscriber(t.view().queue, name)
	if err != nil {
		return err
	}
	defer t.start()()
	lease := startLease(t, found.ID, false)
	stored, err := lease.acquire(ctx, func() {})
	if err == nil {
		lease.store(stored.join(position))
	}
	if storeErr := lease.release(); err == nil && storeErr != nil {
		err = fmt.Errorf("%w: the position may not be stored, so commit it again: %w", ErrOutcomeUnknown, storeErr)
	}
	return subscriberError(queue, name, err)
}
