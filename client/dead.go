package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/roq-go/roq/internal/ident"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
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
	jobs, _, err := c.askAboutDead(ctx, queue, group, wire.List)
	return jobs, err
}

// RetryDead gives a group's dead jobs a new set of attempts, and returns how many there were. With an
// error, that is the number at the Exchanges that answered.
func (c *Client) RetryDead(ctx context.Context, queue, group string) (int, error) {
	_, count, err := c.askAboutDead(ctx, queue, group, wire.Retry)
	return count, err
}

// PurgeDead deletes a group's dead jobs, and counts them as [Client.RetryDead] does.
func (c *Client) PurgeDead(ctx context.Context, queue, group string) (int, error) {
	_, count, err := c.askAboutDead(ctx, queue, group, wire.Purge)
	return count, err
}

func (c *Client) askAboutDead(ctx context.Context, queue, group string, action wire.Action) (jobs []DeadJob, count int, err error) {
	t, err := c.newTracker(ctx, queue, wire.MonitorSubscriber, ident.New())
	if err != nil {
		return nil, 0, err
	}
	known := t.latest().queue
	if _, err := findGroup(known, group); err != nil {
		return nil, 0, err
	}
	err = c.whileOpen(ctx, func(ctx context.Context) error {
		for _, x := range known.Exchanges {
			conn, welcome, err := awaitLeader(ctx, t, x, wire.Hello{Service: wire.Dead, Group: group, Action: action})
			if err != nil {
				return err
			}
			err = conn.Within(ctx, func() error {
				listed, n, err := readDead(newWorkFrames(conn, welcome), x.ID)
				jobs, count = append(jobs, listed...), count+n
				return err
			})
			conn.Close()
			if err != nil {
				return groupError(queue, group, fmt.Errorf("the %s did not finish at Exchange %d, so ask again: %w", action, x.ID, err))
			}
		}
		return nil
	})
	return jobs, count, err
}

// awaitLeader connects to an Exchange, and waits out an election.
func awaitLeader(ctx context.Context, t *tracker, x Exchange, hello wire.Hello) (*zmtp.Conn, wire.Welcome, error) {
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	var way route
	for retry := redialPace(true); ; {
		c, welcome, err := way.open(ctx, t, x, hello)
		if err == nil || isFinal(err) {
			return c, welcome, queueError(t.latest().queue.Name, err)
		}
		if !retry.Wait(ctx) {
			return nil, welcome, openingError(t.latest().queue.Name, context.Cause(ctx), err)
		}
	}
}

func readDead(frames *workFrames, exchange int) (jobs []DeadJob, count int, err error) {
	var layout zmtp.Layout
	for {
		h, body, err := frames.next(nil)
		switch {
		case err != nil:
			return nil, 0, err
		case h.Kind == wire.Served:
			return jobs, int(h.Count), nil
		case h.Kind != wire.Job:
			return nil, 0, h.Kind.Unexpected()
		case h.Count < 0 || h.Count > int64(len(body)):
			return nil, 0, errors.New("it sent a malformed dead job")
		}
		var m Message
		_, err = m.cut(&layout, bytes.Clone(body[h.Count:]), sentTime(h))
		if err != nil {
			return nil, 0, err
		}
		jobs = append(jobs, DeadJob{Message: m, Exchange: exchange, Offset: h.Offset, Attempts: int(h.Seq), Error: string(body[:h.Count])})
	}
}
