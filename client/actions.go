package client

import (
	"context"
	"errors"
	"fmt"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// This file has the actions on a group's jobs, which the Exchanges' leaders carry out.

// ErrTrimmed means that [Client.RewindGroup] or [Client.RewindSubscriber] has rewound, but only as far as
// messages are still stored. Asking again would bring no more, and would repeat them again.
var ErrTrimmed = errors.New("it was rewound, but retention has already deleted some of the messages that were asked for")

// PurgeGroup deletes a group's waiting jobs, but not those that are running or dead, and counts them as
// [GroupStats] does, which may be an upper bound. The messages stay for subscribers and other groups.
func (c *Client) PurgeGroup(ctx context.Context, queue, group string) (int, error) {
	return c.act(ctx, queue, group, atEveryExchange(wire.PurgeWaiting))
}

// RewindGroup makes a group go on from another point: [FromStart], [FromTime], a [Position], or now if
// to is nil. The jobs after that point run again, even those that are done or dead. If the point lies
// ahead of the group, the jobs before it that have never run are skipped. See also [ErrTrimmed].
//
// An ordered group on several Exchanges is paused meanwhile, and the call first waits for running jobs of keys that have moved.
func (c *Client) RewindGroup(ctx context.Context, queue, group string, to Start) error {
	from := originOf(to)
	if err := from.checkRewind(); err != nil {
		return groupError(queue, group, err)
	}
	trimmed := false
	_, err := c.repeatJobs(ctx, queue, group, wire.Rewind, func(view queueView) (steps []actionStep, err error) {
		trimmed = from.resumes() && from.saved.missesRemoved(view)
		for _, x := range view.queue.Exchanges {
			hello := wire.Hello{Action: wire.Rewind}
			from.fill(&hello, x.Epoch)
			steps = append(steps, actionStep{exchange: x, hello: hello, onWelcome: func(w wire.Welcome) {
				trimmed = trimmed || w.Trimmed || from.resumes() && hello.From == wire.FromOffset && w.Offset > hello.Offset
			}})
		}
		return steps, from.check(view.queue)
	})
	if err == nil && trimmed {
		return groupError(queue, group, ErrTrimmed)
	}
	return err
}

// actionStep is one request to an Exchange's leader. Its functions may be nil.
type actionStep struct {
	exchange  Exchange
	hello     wire.Hello
	onWelcome func(wire.Welcome)
	// onJob gets each job that the leader lists. The frame is valid only during the call.
	onJob func(wire.Frame) error
}

// actionPlan returns the steps of an action on a queue, or says why none may be taken.
type actionPlan func(queueView) ([]actionStep, error)

func atEveryExchange(action wire.Action) actionPlan {
	return func(view queueView) (steps []actionStep, err error) {
		for _, x := range view.queue.Exchanges {
			steps = append(steps, actionStep{exchange: x, hello: wire.Hello{Action: action}})
		}
		return steps, nil
	}
}

// act takes the steps of plan for a group, and returns the number of jobs that they have covered.
func (c *Client) act(ctx context.Context, queue, group string, plan actionPlan) (count int, err error) {
	err = c.actOnQueue(ctx, queue, group, func(view queueView) ([]actionStep, error) {
		if _, err := findGroup(view.queue, group); err != nil {
			return nil, err
		}
		steps, err := plan(view)
		if err != nil {
			return nil, groupError(queue, group, err)
		}
		return steps, nil
	}, func(served wire.ServedFrame) { count += int(served.Jobs) })
	return count, err
}

// actOnQueue takes the steps of plan in turn, and calls count with the end of each. A step may take any time,
// as long as the leader sends heartbeats. The group may be "".
func (c *Client) actOnQueue(ctx context.Context, queue, group string, plan actionPlan, count func(wire.ServedFrame)) error {
	t, err := c.newTracker(ctx, queue, wire.MonitorSubscriber)
	if err != nil {
		return err
	}
	steps, err := plan(t.view())
	if err != nil {
		return err
	}
	return c.whileOpen(ctx, func(ctx context.Context) error {
		for _, step := range steps {
			served, err := step.take(ctx, t, group)
			if err != nil && step.exchange.ID != steps[0].exchange.ID && step.hello.Action != wire.List && step.hello.Action != wire.AwaitIdle {
				return fmt.Errorf("%w; the %s is done at the Exchanges before Exchange %d", err, step.hello.Action, step.exchange.ID)
			}
			if err != nil {
				return err
			}
			count(served)
		}
		return nil
	})
}

func (s actionStep) take(ctx context.Context, t *tracker, group string) (served wire.ServedFrame, err error) {
	s.hello.Service, s.hello.Group = wire.Dead, group
	frames, err := awaitLeader(ctx, t, s.exchange, s.hello)
	if err != nil {
		return served, err
	}
	err = frames.conn.serve(ctx, func() (err error) {
		served, err = s.readAnswer(frames)
		return err
	})
	if err != nil && group != "" {
		return served, groupError(t.name, group, err)
	}
	return served, queueError(t.name, err)
}

func (s actionStep) readAnswer(frames *leaderFrames) (served wire.ServedFrame, _ error) {
	action, welcome := s.hello.Action, frames.conn.welcome
	if level.Of(welcome.Level) == level.First && action != wire.List && action != wire.Retry && action != wire.Purge {
		return served, bsonproto.Failf(ReasonConflict, "this needs level 2, and Exchange %d is led by %s, which runs a version of level 1: upgrade it",
			s.exchange.ID, frames.conn.event.Host)
	}
	if s.onWelcome != nil {
		s.onWelcome(welcome)
	}
	for {
		frame, err := frames.next()
		switch {
		case err != nil:
		case frame.Kind == wire.Served:
			return frame.Served(), nil
		case frame.Kind == wire.Job && s.onJob != nil:
			err = s.onJob(frame)
		default:
			err = frame.Kind.Unexpected()
		}
		if err != nil {
			return served, s.unfinished(err)
		}
	}
}

func (s actionStep) unfinished(cause error) error {
	if s.hello.Action == wire.List {
		return fmt.Errorf("%w: %w", bsonproto.Failf(ReasonUnavailable, "the list did not finish at Exchange %d, so ask again", s.exchange.ID), cause)
	}
	return fmt.Errorf("%w: the %s did not finish at Exchange %d, so ask again: %w", ErrOutcomeUnknown, s.hello.Action, s.exchange.ID, cause)
}
