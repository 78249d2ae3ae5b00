package client

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// This file answers for the jobs of [Client.FetchJobs] and [Job.Detach].

// ErrNotInFlight means that the attempt which a token names is over: it was answered already, or has timed out.
var ErrNotInFlight = errors.New("the job is no longer in flight under this ID: it was answered already, or its time ran out")

// jobToken names one attempt. It has the IDs of the group and the queue, so that it means nothing to others of their names.
// It also has the ID of the worker that fetched the job, since an attempt's number is used again after a rewind or a release.
type jobToken struct {
	job              JobID
	attempt, groupID int64
	queueID, fetcher string
}

const jobTokenFormat = "%d-%d-%d-%d-%16s-%s"

func (t jobToken) String() string {
	return fmt.Sprintf(jobTokenFormat, t.job.Exchange, t.job.Offset, t.attempt, t.groupID, t.fetcher, t.queueID)
}

func parseJobToken(text string) (t jobToken, _ error) {
	_, err := fmt.Sscanf(text, jobTokenFormat, &t.job.Exchange, &t.job.Offset, &t.attempt, &t.groupID, &t.fetcher, &t.queueID)
	if err != nil || t.String() != text {
		return t, bsonproto.Failf(ReasonInvalid, "%.100q is not the ID of a fetched job", text)
	}
	return t, nil
}

// Token returns what [Client.AckJob] and its like take once the job is detached. It is empty on a transient queue.
func (j *Job) Token() string {
	t := j.task
	if t == nil || t.worker.transient {
		return ""
	}
	tracker := t.worker.leaders.tracker
	return jobToken{JobID{Exchange: j.Exchange, Offset: t.offset}, t.attempt, t.worker.groupID, tracker.view().queue.ID, tracker.id}.String()
}

// Detach leaves a durable queue's job in flight without its worker, as [Client.FetchJobs] does, and starts its ack timeout
// anew. What the handler returns is then ignored. [Job.Token] is sure to work once [Client.Work] has returned nil.
func (j *Job) Detach() error {
	t := j.task
	if t == nil {
		return ErrNotInFlight
	}
	w := t.worker
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.transient:
		return queueError(w.config.Queue, errTransient)
	case t.outbox.level == level.First:
		return queueError(w.config.Queue, errors.New("the job's Exchange is too old to keep it without its worker: upgrade that host"))
	case t.answered:
		return ErrNotInFlight
	}
	t.answer(answer{frame: t.nack(wire.Detached, "", 0), counts: true})
	w.needSend.Notify()
	return nil
}

// detachedJob is a fetched job, with the Exchange that has it.
type detachedJob struct {
	jobToken
	tracker  *tracker
	group    Group
	exchange Exchange
}

func (c *Client) findDetached(ctx context.Context, queue, group, token string) (j detachedJob, err error) {
	if j.jobToken, err = parseJobToken(token); err != nil {
		return j, err
	}
	if j.tracker, err = c.newTracker(ctx, queue, wire.MonitorSubscriber); err != nil {
		return j, err
	}
	j.tracker.id = j.fetcher
	q := j.tracker.view().queue
	if j.group, err = findGroup(q, group); err != nil {
		return j, err
	}
	i := slices.IndexFunc(q.Exchanges, func(x Exchange) bool { return x.ID == j.job.Exchange })
	if i < 0 || q.ID != j.queueID || j.group.ID != j.groupID {
		return j, groupError(queue, group, ErrNotInFlight)
	}
	j.exchange = q.Exchanges[i]
	return j, nil
}

// AckJob ends a fetched job, and returns once that is replicated. The result goes where a handler's does in [Client.Work].
// It fails with [ErrNotInFlight] if the attempt is over. After [ErrOutcomeUnknown] it is safe to call it again.
func (c *Client) AckJob(ctx context.Context, queue, group, token string, result []byte) error {
	j, err := c.findDetached(ctx, queue, group, token)
	if err != nil {
		return err
	}
	if j.group.Results != "" && (len(result) > 0 || j.group.AllResults) {
		if err := j.storeResult(ctx, result); err != nil {
			return err
		}
	}
	return j.ask(ctx, wire.EndDetached, func(frames *leaderFrames) error {
		if err := checkResult(frames, result); err != nil {
			return err
		}
		return wire.ResultFrame{Offset: j.job.Offset, Attempt: j.attempt, Result: result}.Frame().Write(frames.conn.Conn)
	})
}

func checkResult(frames *leaderFrames, result []byte) error {
	if most := frames.conn.welcome.MaxPayload; len(result) > most {
		return fmt.Errorf("%w: a result may have %d bytes, and this has %d", ErrTooLarge, most, len(result))
	}
	return nil
}

// storeResult publishes a result with the job's key and headers. It gives up before the attempt can time out, so that
// the result cannot follow that of the key's next job.
func (j *detachedJob) storeResult(ctx context.Context, result []byte) error {
	ctx, cancel := context.WithTimeout(ctx, leaseOf(ackTimeoutOf(j.group)))
	defer cancel()
	var job Message
	err := j.ask(ctx, wire.ReadDetached, func(frames *leaderFrames) error {
		if err := checkResult(frames, result); err != nil {
			return err
		}
		frame, err := frames.next()
		if err != nil {
			return err
		}
		if frame.Kind != wire.Job {
			return ErrNotInFlight
		}
		_, err = job.setJob(new(message.Reader), frame, j.exchange.ID)
		job = Message{Key: bytes.Clone(job.Key), block: bytes.Clone(job.block)}
		return err
	})
	if err != nil {
		return err
	}
	outputs := newOutputs(j.tracker.client, j.group)
	defer outputs.close()
	return outputs.storeResult(ctx, Outgoing{Key: job.Key, Headers: job.Headers(), Payload: result})
}

// NackJob gives a fetched job back, as if a handler of [Client.Work] had returned cause. It fails as [Client.AckJob] does.
func (c *Client) NackJob(ctx context.Context, queue, group, token string, cause error) error {
	j, err := c.findDetached(ctx, queue, group, token)
	if err != nil {
		return err
	}
	nack := (&task{offset: j.job.Offset, attempt: j.attempt}).answerTo(nil, cmp.Or(cause, errTryLater))
	return j.ask(ctx, wire.EndDetached, func(frames *leaderFrames) error { return frames.conn.Write(nack.frame) })
}

// ExtendJob restarts the ack timeout of a fetched job. It fails as [Client.AckJob] does.
func (c *Client) ExtendJob(ctx context.Context, queue, group, token string) error {
	j, err := c.findDetached(ctx, queue, group, token)
	if err != nil {
		return err
	}
	return j.ask(ctx, wire.ExtendDetached, func(*leaderFrames) error { return nil })
}

// ask has the leader carry out an action. converse sends or reads what comes before the leader's last frame.
func (j *detachedJob) ask(ctx context.Context, action wire.Action, converse func(*leaderFrames) error) error {
	hello := wire.Hello{Service: wire.Work, Action: action, Group: j.group.Name, GroupID: j.groupID, Offset: j.job.Offset, Attempt: j.attempt}
	var connected bool
	var outcome error
	err := j.tracker.askLeader(ctx, j.exchange, hello, func(frames *leaderFrames) error {
		connected = true
		err := converse(frames)
		if errors.Is(err, ErrTooLarge) || errors.Is(err, ErrNotInFlight) {
			outcome = err
			return nil
		}
		if err != nil {
			return err
		}
		frame, err := frames.next()
		switch {
		case err != nil:
			return err
		case frame.Kind != wire.Served:
			return frame.Kind.Unexpected()
		case frame.Served().Jobs == 0:
			outcome = ErrNotInFlight
		}
		return nil
	})
	switch {
	case errors.Is(err, errExchangeRemoved):
		outcome = ErrNotInFlight
	case err != nil && connected:
		outcome = fmt.Errorf("%w: the Exchange did not confirm the answer, so send it again: %w", ErrOutcomeUnknown, err)
	case err != nil || outcome == nil:
		return err
	}
	return groupError(j.tracker.name, j.group.Name, outcome)
}
