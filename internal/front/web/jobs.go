package web

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/memory"
)

// This file has the routes of a worker. A host keeps nothing of a job that it has handed out, so any host can answer for it.

const (
	maxFetches, maxAnswers = 128, 64
	maxFetchedJobs         = 100
	defaultWait, maxWait   = 5 * time.Second, time.Minute
	// connectTime is how much longer than its wait a fetch may take, as through an election.
	connectTime = 30 * time.Second
	// giveBackTime bounds the return of the jobs whose reader has left. The rest time out.
	giveBackTime = 5 * time.Second
)

type jobsReply struct {
	Jobs []fetchedJob `json:"jobs"`
}

// fetchedJob is the JSON of a job.
type fetchedJob struct {
	// ID is the attempt's, and hides the message's.
	ID        string `json:"id"`
	MessageID string `json:"message_id,omitempty"`
	Attempt   int    `json:"attempt"`
	// TimeoutMillis is how long the attempt lasts at least, from when the reply began.
	TimeoutMillis int64 `json:"timeout_ms"`
	messageJSON
}

func (s *Server) fetchJobs(c apiRequest, _ struct{}) (any, error) {
	query, err := c.query()
	if err != nil {
		return nil, err
	}
	most, mostErr := parseCount(query, "max", 1, maxFetchedJobs)
	wait, waitErr := parseDuration(query, "wait", defaultWait, 0, maxWait)
	if err := cmp.Or(mostErr, waitErr); err != nil {
		return nil, err
	}
	if err := awaitTurn(c.ctx, s.fetches, "other requests for jobs"); err != nil {
		return nil, err
	}
	defer s.fetches.Release(1)
	if err := c.allowReplyAfter(wait + connectTime); err != nil {
		return nil, err
	}
	ctx, cancel := s.untilStopping(c.ctx)
	defer cancel()

	room := replyRoom{lease: memory.BudgetOf(c.ctx).Pool(memory.GatewayOut).Lease()}
	defer room.lease.Release()
	jobs, err := c.FetchJobs(ctx, client.FetchConfig{
		Queue: c.name, Group: c.group(), MaxJobs: most, Wait: wait, Accept: func(m client.Message) bool { return room.add(ctx, m) },
	})
	switch {
	case err != nil:
		return nil, err
	case len(jobs) == 0 && room.size > 0:
		return nil, bsonproto.Failf(client.ReasonBusy, "this host has no memory for a job now: try again")
	case c.ctx.Err() != nil:
		s.giveBack(c, jobs)
		return nil, c.ctx.Err()
	}
	writeJobs(c, jobs)
	return replied{}, nil
}

// replyRoom bounds the jobs of one reply.
type replyRoom struct {
	lease memory.Lease
	// size counts the bytes of the jobs that were offered, with the most that their headers can have.
	size int
}

// add reports whether the reply can have a job. Only the first waits for memory, since the time of the others is running.
func (r *replyRoom) add(ctx context.Context, m client.Message) bool {
	before := r.size
	r.size += len(m.Key) + len(m.Payload) + client.MaxHeaderBytes
	if before > 0 {
		return before < maxPageBytes && r.lease.Try(r.size)
	}
	ctx, cancel := context.WithTimeout(ctx, turnTimeout)
	defer cancel()
	return r.lease.Wait(ctx, r.size) == nil
}

// giveBack returns jobs that were never sent, so that they lose no attempt.
func (s *Server) giveBack(c apiRequest, jobs []client.FetchedJob) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.ctx), giveBackTime)
	defer cancel()
	for _, job := range jobs {
		if err := c.NackJob(ctx, c.name, c.group(), job.Token, client.ErrNotStarted); err != nil {
			s.log.Warn("jobs whose HTTP reader has left will come back only after their ack timeout", "queue", c.name, "cause", err)
			return
		}
	}
}

func writeJobs(c apiRequest, jobs []client.FetchedJob) {
	w, now := c.beginReply("application/json"), time.Now()
	w.printf(`{"jobs":[`)
	for i, job := range jobs {
		if i > 0 {
			w.printf(",")
		}
		w.withPayload(fetchedJob{job.Token, job.ID(), job.Attempt, max(job.Deadline.Sub(now).Milliseconds(), 0), headOf(job.Message)}, job.Payload)
	}
	w.printf("]}\n")
	w.flush()
}

// answerJob bounds the answers that are under way.
func (s *Server) answerJob(answer handler) handler {
	return func(c apiRequest) (any, error) {
		if _, err := c.query(); err != nil {
			return nil, err
		}
		if err := awaitTurn(c.ctx, s.answers, "other answers for jobs"); err != nil {
			return nil, err
		}
		defer s.answers.Release(1)
		return answer(c)
	}
}

func (c apiRequest) job() string { return c.request.PathValue("job") }

func (s *Server) ackJob(c apiRequest) (any, error) {
	lease := memory.BudgetOf(c.ctx).Pool(memory.GatewayIn).Lease()
	defer lease.Release()
	result, err := readBody(c, "a result", s.maxMessage, &lease)
	if err != nil {
		return nil, err
	}
	if err := c.allowReplyAfter(confirmTimeout); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(c.ctx, confirmTimeout)
	defer cancel()
	return nil, c.AckJob(ctx, c.name, c.group(), c.job(), result)
}

type nackBody struct {
	Error string `json:"error"`
	// DelayMillis replaces the group's back-off.
	DelayMillis *int64 `json:"delay_ms"`
	// Permanent makes the job dead at once, and NotStarted lets it keep the attempt.
	Permanent  bool `json:"permanent"`
	NotStarted bool `json:"not_started"`
}

func nackJob(c apiRequest, body nackBody) (any, error) {
	cause := errors.New(cmp.Or(body.Error, "the worker gave no reason"))
	switch delay := body.DelayMillis; {
	case body.Permanent && (body.NotStarted || delay != nil):
		return nil, errors.New("a permanent failure has no next attempt: leave out delay_ms and not_started")
	case delay != nil && (*delay < 0 || *delay > client.MaxDelay.Milliseconds()):
		return nil, fmt.Errorf("delay_ms cannot be %d: give from 0 up to a year", *delay)
	case body.Permanent:
		cause = client.Permanent(cause)
	case body.NotStarted:
		cause = client.ErrNotStarted
	}
	if body.DelayMillis != nil {
		cause = client.RetryAfter(time.Duration(*body.DelayMillis)*time.Millisecond, cause)
	}
	ctx, cancel := context.WithTimeout(c.ctx, confirmTimeout)
	defer cancel()
	return nil, c.NackJob(ctx, c.name, c.group(), c.job(), cause)
}

func extendJob(c apiRequest, _ struct{}) (any, error) {
	ctx, cancel := context.WithTimeout(c.ctx, confirmTimeout)
	defer cancel()
	return nil, c.ExtendJob(ctx, c.name, c.group(), c.job())
}
