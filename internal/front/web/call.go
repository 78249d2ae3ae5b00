package web

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/front/relay"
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
	ctx, stop := s.untilStopping(c.ctx)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	sent := false
	config := client.CallConfig{Queue: c.name, Group: query.Get("group"), Headers: job.Headers, OnSent: func() {
		sent = true
		lease.Release()
	}}
	result, err := c.CallWith(ctx, config, job.Key, payload)
	if errors.Is(err, context.DeadlineExceeded) {
		err = reword(err, context.DeadlineExceeded.Error(), fmt.Sprintf("the call's timeout of %s is over", units.FormatDuration(timeout)))
	}
	if err != nil && sent && !relay.SettlesCall(err) {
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

// unknownOutcome gives an error the status 504, and leaves its text alone.
type unknownOutcome struct{ error }

func (unknownOutcome) Unwrap() error { return client.ErrOutcomeUnknown }
