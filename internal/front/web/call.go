package web

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/units"
)

// This file has the route that publishes a job and waits for its result.

const (
	maxCalls                           = 128
	defaultCallTimeout, maxCallTimeout = 30 * time.Second, 5 * time.Minute
)

func (s *Server) call(c apiRequest) (any, error) {
	job, err := c.outgoing()
	if err != nil {
		return nil, err
	}
	if job.ID != "" || job.Delay != 0 || job.TTL != 0 {
		return nil, fmt.Errorf("a call takes no %s, Roq-Delay or Roq-TTL", idHeader)
	}
	query := c.request.URL.Query()
	timeout, err := parseDuration(query, "timeout", defaultCallTimeout, time.Millisecond, maxCallTimeout)
	if err != nil {
		return nil, err
	}
	if err := awaitTurn(c.ctx, s.calls, "other calls"); err != nil {
		return nil, err
	}
	defer s.calls.Release(1)
	lease := memory.BudgetOf(c.ctx).Pool(memory.GatewayIn).Lease()
	defer lease.Release()
	payload, err := readBody(c, "a payload", s.maxMessage, &lease)
	if err != nil {
		return nil, err
	}
	if err := c.allowReplyAfter(timeout); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(c.ctx, timeout)
	defer cancel()
	defer context.AfterFunc(s.stopping, cancel)()
	sent := false
	config := client.CallConfig{Queue: c.name, Group: query.Get("group"), Headers: job.Headers, OnSent: func() {
		sent = true
		lease.Release()
	}}
	result, err := c.CallWith(ctx, config, job.Key, payload)
	if errors.Is(err, context.DeadlineExceeded) {
		err = reword(err, context.DeadlineExceeded.Error(), fmt.Sprintf("the call's timeout of %s is over", units.FormatDuration(timeout)))
	}
	if err != nil && sent && !hasKnownOutcome(err) {
		return nil, unknownOutcome{err}
	}
	if err != nil {
		return nil, err
	}
	held := memory.BudgetOf(c.ctx).Pool(memory.GatewayOut).Lease()
	defer held.Release()
	held.Set(len(result))
	sendDownload(c, "result.bin", result)
	return replied{}, nil
}

// hasKnownOutcome reports whether a call that has failed with err left a job that is dead, or none.
func hasKnownOutcome(err error) bool {
	return errors.Is(err, client.ErrJobDead) || errors.Is(err, client.ErrNoWorker) || errors.Is(err, client.ErrSeveralGroups) || errors.Is(err, client.ErrNoRoom)
}

// unknownOutcome gives an error the status 504, and leaves its text alone.
type unknownOutcome struct{ error }

func (unknownOutcome) Unwrap() error { return client.ErrOutcomeUnknown }
