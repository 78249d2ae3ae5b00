package client

import (
	"bytes"
	"context"
	"fmt"

	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// DeadJob is a job that has used up its attempts.
type DeadJob struct {
	Message
	Exchange int
	Offset   int64
	Attempts int
	// Error is that of the last attempt.
	Error string
}

// DeadJobs lists a group's dead jobs, Exchange by Exchange.
func (c *Client) DeadJobs(ctx context.Context, queue, group string) ([]DeadJob, error) {
	jobs, _, err := c.onDeadJobs(ctx, queue, group, wire.List)
	return jobs, err
}

// RetryDead gives a group's dead jobs a new set of attempts, and returns how many there were. With an
// error, that is the number at the Exchanges that answered.
func (c *Client) RetryDead(ctx context.Context, queue, group string) (int, error) {
	_, count, err := c.onDeadJobs(ctx, queue, group, wire.Retry)
	return count, err
}

// PurgeDead deletes a group's dead jobs, and counts them as [Client.RetryDead] does.
func (c *Client) PurgeDead(ctx context.Context, queue, group string) (int, error) {
	_, count, err := c.onDeadJobs(ctx, queue, group, wire.Purge)
	return count, err
}

// onDeadJobs has each Exchange in turn carry out an action on a group's dead jobs.
func (c *Client) onDeadJobs(ctx context.Context, queue, group string, action wire.Action) (jobs []DeadJob, count int, err error) {
	t, err := c.newTracker(ctx, queue, wire.MonitorSubscriber)
	if err != nil {
		return nil, 0, err
	}
	described := t.view().queue
	if _, err := findGroup(described, group); err != nil {
		return nil, 0, err
	}
	err = c.whileOpen(ctx, func(ctx context.Context) error {
		for _, x := range described.Exchanges {
			frames, err := awaitLeader(ctx, t, x, wire.Hello{Service: wire.Dead, Group: group, Action: action})
			if err != nil {
				return err
			}
			err = frames.conn.serve(ctx, func() error {
				listed, n, err := readDeadJobs(frames, x.ID)
				jobs, count = append(jobs, listed...), count+n
				return err
			})
			if err != nil {
				return groupError(queue, group, fmt.Errorf("the %s did not finish at Exchange %d, so ask again: %w", action, x.ID, err))
			}
		}
		return nil
	})
	return jobs, count, err
}

// awaitLeader connects to an Exchange's leader, and waits for one to be elected if need be.
func awaitLeader(ctx context.Context, t *tracker, x Exchange, hello wire.Hello) (*leaderFrames, error) {
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	connector, retry := t.kind.newConnector(t), t.kind.reconnect
	for {
		switch c, err := connector.connect(ctx, x, hello); {
		case err == nil:
			return newLeaderFrames(connector, c), nil
		case isFinal(err):
			return nil, queueError(t.name, err)
		case !retry.Wait(ctx):
			return nil, openingError(t.name, context.Cause(ctx), err)
		}
	}
}

// readDeadJobs returns the jobs that a leader lists, and the number that its action has covered.
func readDeadJobs(frames *leaderFrames, exchange int) (jobs []DeadJob, count int, err error) {
	var reader message.Reader
	for {
		frame, err := frames.next()
		switch {
		case err != nil:
			return nil, 0, err
		case frame.Kind == wire.Served:
			return jobs, int(frame.Served().Jobs), nil
		case frame.Kind != wire.Job:
			return nil, 0, frame.Kind.Unexpected()
		}
		frame.Body = bytes.Clone(frame.Body)
		job, m, err := decodeJob(&reader, frame)
		if err != nil {
			return nil, 0, err
		}
		jobs = append(jobs, DeadJob{Message: m, Exchange: exchange, Offset: job.Offset, Attempts: int(job.Attempt), Error: job.Error})
	}
}
