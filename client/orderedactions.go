package client

import (
	"context"
	"errors"
	"fmt"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// repeatJobs is [Client.act] for an action that makes ended jobs run again. That reaches the Exchanges one after another,
// so an ordered group is paused meanwhile. Each Exchange then asks its keys' former homes anew what has ended there.
func (c *Client) repeatJobs(ctx context.Context, queue, name string, action wire.Action, plan actionPlan) (count int, err error) {
	t, err := c.newTracker(ctx, queue, wire.MonitorSubscriber)
	if err != nil {
		return 0, err
	}
	group, err := findGroup(t.view().queue, name)
	if err != nil || !action.NeedsPause(t.view().queue, group) {
		return c.act(ctx, queue, name, plan)
	}
	if _, err := plan(t.view()); err != nil { // Bad input should pause nothing.
		return 0, groupError(queue, name, err)
	}
	// A lookup may still show the pause of the last such action.
	latest, err := readQueue[bsonproto.QueueReply](ctx, c, queue, bsonproto.QueueRequest{Cmd: bsonproto.CmdQueue, Queue: queue})
	if err == nil {
		group, err = findGroup(latest.Queue, name)
	}
	if err != nil {
		return 0, err
	}
	err = c.PauseGroup(ctx, queue, name)
	if errors.Is(err, ErrRefused) {
		return 0, err
	}
	if isStored(err) { // Each leader waits until it knows of the pause.
		_, err = c.act(ctx, queue, name, atEveryExchange(wire.AwaitIdle))
	}
	isHalfRewound := false
	if err != nil {
		err = fmt.Errorf("no job is repeated, since the group could not be paused until its running jobs had ended: %w", err)
	} else {
		count, err = c.act(ctx, queue, name, plan)
		isHalfRewound = err != nil && action == wire.Rewind
	}
	switch {
	case group.Paused:
		return count, err
	case isHalfRewound:
		return count, fmt.Errorf("%w; the group stays paused, to keep its order: rewind it again, and then run 'roqctl group resume %s %s'", err, queue, name)
	}
	resuming, cancel := context.WithTimeout(context.WithoutCancel(ctx), openTimeout)
	defer cancel()
	if failure := c.ResumeGroup(resuming, queue, name); !isStored(failure) {
		err = errors.Join(err, fmt.Errorf("the group may still be paused, so run 'roqctl group resume %s %s': %w", queue, name, failure))
	}
	return count, err
}

// isStored reports whether a change was made, though perhaps some host that is down has yet to hear of it.
func isStored(err error) bool { return err == nil || bsonproto.ReasonOf(err) == ReasonPending }
