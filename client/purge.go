package client

import (
	"context"
	"fmt"
	"time"

	"github.com/roq-go/roq/internal/backoff"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// PurgeResult counts the stored and the delayed messages that a purge has deleted.
type PurgeResult struct {
	Messages int64 `json:"messages"`
	Delayed  int64 `json:"delayed"`
	// LastValues counts the keys that have lost their last values, in a queue with [Keyed.KeepLast].
	LastValues int64 `json:"last_values,omitempty"`
}

// PurgeQueue deletes the messages that a durable queue stored before a time. With the zero time it deletes
// all, and the delayed ones too. The groups' waiting jobs among them go too, while running jobs finish and
// dead ones stay. A subscriber that had not read them gets a [Gap]. Last values go by the time at which
// their messages were stored.
func (c *Client) PurgeQueue(ctx context.Context, queue string, before time.Time) (PurgeResult, error) {
	return c.purge(ctx, queue, wire.PurgeMessages, before)
}

// PreviewPurge counts what [Client.PurgeQueue] would delete now, and changes nothing.
func (c *Client) PreviewPurge(ctx context.Context, queue string, before time.Time) (PurgeResult, error) {
	return c.purge(ctx, queue, wire.PreviewPurge, before)
}

func (c *Client) purge(ctx context.Context, queue string, action wire.Action, before time.Time) (result PurgeResult, err error) {
	hello := wire.Hello{Action: action}
	if !before.IsZero() {
		hello.From, hello.Time = wire.FromTime, before.UnixMicro()
	}
	count := func(served wire.ServedFrame) {
		result.Messages += served.Jobs
		result.Delayed += served.Delayed
		result.LastValues += served.Values
	}
	var planned Queue
	plan := func(view queueView) (steps []actionStep, _ error) {
		planned = view.queue
		if view.queue.Storage == nil {
			return nil, queueError(queue, fmt.Errorf("%w, and stores nothing to purge", ErrTransient))
		}
		for _, x := range view.queue.Exchanges {
			steps = append(steps, actionStep{exchange: x, hello: hello})
		}
		return steps, c.checkLevel(ctx)
	}
	// A move can take delayed messages and last values from an Exchange that is not purged yet to one that is. So a
	// purge counts only if no keys have moved during it.
	for retry, began := backoff.Reconnect(), time.Now(); ; retry.Wait(ctx) {
		err := c.actOnQueue(ctx, queue, "", plan, count)
		if err != nil || planned.Keyed == nil || action == wire.PreviewPurge {
			return result, err
		}
		now, err := c.Queue(ctx, queue)
		if err != nil || now.ID != planned.ID || now.Keys.Version == planned.Keys.Version && now.Keys.Move == nil {
			return result, err
		}
		if time.Since(began) > openTimeout {
			return result, queueError(queue, fmt.Errorf("%w: its keys kept moving, so the purge may have missed some: ask again", ErrOutcomeUnknown))
		}
	}
}
