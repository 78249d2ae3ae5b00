package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// JobID names a job of a queue by the place of its message.
type JobID struct {
	Exchange int
	Offset   int64
}

// String returns "EXCHANGE:OFFSET".
func (id JobID) String() string { return fmt.Sprintf("%d:%d", id.Exchange, id.Offset) }

// ParseJobID reads what [JobID.String] writes.
func ParseJobID(text string) (JobID, error) {
	before, after, _ := strings.Cut(text, ":")
	exchange, exchangeErr := strconv.ParseUint(before, 10, 31)
	offset, offsetErr := strconv.ParseUint(after, 10, 63)
	if exchangeErr != nil || offsetErr != nil {
		return JobID{}, fmt.Errorf("%.80q is not a job's ID: write EXCHANGE:OFFSET, such as 1:42", text)
	}
	return JobID{Exchange: int(exchange), Offset: int64(offset)}, nil
}

// DeadJob is a job that has used up its attempts, or has failed for good.
type DeadJob struct {
	Message
	Exchange int
	Offset   int64
	Attempts int
	// Error is that of the last attempt.
	Error string
}

// ID returns the name by which the job is chosen.
func (j DeadJob) ID() JobID { return JobID{Exchange: j.Exchange, Offset: j.Offset} }

// DeadJobs lists a group's dead jobs, Exchange by Exchange. It holds them all in memory, which
// [Client.DeadJobsAfter] does not.
func (c *Client) DeadJobs(ctx context.Context, queue, group string) (jobs []DeadJob, err error) {
	for job, err := range c.DeadJobsAfter(ctx, queue, group, JobID{}, 0) {
		if err != nil {
			return jobs, err
		}
		jobs = append(jobs, job)
	}
	return jobs, nil
}

// errListEnded ends a list of dead jobs whose reader has had enough. Since it is a cancellation, the
// connection does not count as lost.
var errListEnded = fmt.Errorf("no more jobs are wanted: %w", context.Canceled)

// DeadJobsAfter yields a group's dead jobs as they arrive, in the order of their IDs. It begins after
// the given ID, or with the zero JobID at the first job. It ends after limit jobs, unless that is 0, or
// after an error.
func (c *Client) DeadJobsAfter(ctx context.Context, queue, group string, after JobID, limit int) iter.Seq2[DeadJob, error] {
	return func(yield func(DeadJob, error) bool) {
		if limit < 0 {
			yield(DeadJob{}, errors.New("the limit of a list of dead jobs cannot be negative"))
			return
		}
		yielded, ended := 0, false
		_, err := c.act(ctx, queue, group, listDead(after, limit, func(job DeadJob) bool {
			yielded++
			ended = !yield(job, nil) || yielded == limit
			return !ended
		}))
		if err != nil && !ended {
			yield(DeadJob{}, err)
		}
	}
}

// listDead plans to give the dead jobs after an ID to more, until that returns false.
func listDead(after JobID, limit int, more func(DeadJob) bool) actionPlan {
	return func(view queueView) (steps []actionStep, err error) {
		var reader message.Reader
		for _, x := range view.queue.Exchanges {
			hello := wire.Hello{Action: wire.List, Limit: limit}
			if x.ID < after.Exchange {
				continue
			}
			if x.ID == after.Exchange {
				hello.Offset = after.Offset
			}
			steps = append(steps, actionStep{exchange: x, hello: hello, onJob: func(frame wire.Frame) error {
				frame.Body = bytes.Clone(frame.Body)
				var m Message
				job, err := m.setJob(&reader, frame, x.ID)
				if err != nil || job.Offset <= hello.Offset { // A leader of level 1 lists from the first job.
					return err
				}
				if !more(DeadJob{Message: m, Exchange: x.ID, Offset: job.Offset, Attempts: int(job.Attempt), Error: job.Error}) {
					return errListEnded
				}
				return nil
			}})
		}
		return steps, nil
	}
}

// RetryDead gives a group's dead jobs a new set of attempts, and returns how many there were. With an
// error, that is the number at the Exchanges that answered. An ordered group without HoldOnDead is paused
// meanwhile, as for [Client.RewindGroup].
func (c *Client) RetryDead(ctx context.Context, queue, group string) (int, error) {
	return c.repeatJobs(ctx, queue, group, wire.Retry, atEveryExchange(wire.Retry))
}

// PurgeDead deletes a group's dead jobs, and counts them as [Client.RetryDead] does.
func (c *Client) PurgeDead(ctx context.Context, queue, group string) (int, error) {
	return c.act(ctx, queue, group, atEveryExchange(wire.Purge))
}

// RetryDeadJobs is [Client.RetryDead] for the chosen jobs. One that is not dead is left alone, and not
// counted. If an ID names an Exchange that the queue lacks, nothing is done.
func (c *Client) RetryDeadJobs(ctx context.Context, queue, group string, chosen []JobID) (int, error) {
	return c.repeatJobs(ctx, queue, group, wire.RetryChosen, onChosen(wire.RetryChosen, chosen))
}

// PurgeDeadJobs is [Client.PurgeDead] for the jobs that are chosen as in [Client.RetryDeadJobs].
func (c *Client) PurgeDeadJobs(ctx context.Context, queue, group string, chosen []JobID) (int, error) {
	return c.act(ctx, queue, group, onChosen(wire.PurgeChosen, chosen))
}

func onChosen(action wire.Action, chosen []JobID) actionPlan {
	return func(view queueView) (steps []actionStep, err error) {
		offsets := map[int][]int64{}
		for _, id := range chosen {
			if !slices.ContainsFunc(view.queue.Exchanges, func(x Exchange) bool { return x.ID == id.Exchange }) {
				return nil, fmt.Errorf("there is no job %v, since the queue has no Exchange %d: nothing was changed", id, id.Exchange)
			}
			offsets[id.Exchange] = append(offsets[id.Exchange], id.Offset)
		}
		for _, x := range view.queue.Exchanges {
			slices.Sort(offsets[x.ID])
			for chunk := range slices.Chunk(slices.Compact(offsets[x.ID]), wire.MaxChosen) {
				steps = append(steps, actionStep{exchange: x, hello: wire.Hello{Action: action, Offsets: chunk}})
			}
		}
		return steps, nil
	}
}
