package web

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
)

// This file has the routes that steer a queue's named subscribers.

func listSubscribers(c apiRequest) (any, error) { return list(c.Subscribers(c.ctx, c.name)) }

func rewindSubscriber(c apiRequest, body rewindBody) (any, error) {
	to, err := parseStartOrPosition("to", body.To)
	if err != nil {
		return nil, err
	}
	return rewound(c.RewindSubscriber(c.ctx, c.name, c.request.PathValue("subscriber"), to))
}

func removeSubscriber(c apiRequest) (any, error) {
	return nil, c.RemoveSubscriber(c.ctx, c.name, c.request.PathValue("subscriber"))
}

var errNameInUse = bsonproto.Failf(client.ReasonConflict, "the name did not come free in time: close the stream that reads under it, and commit again")

type commitBody struct {
	Position string `json:"position"`
}

// commitSubscriber takes the name for a moment, as a stream does that resumes from the position.
func (s *Server) commitSubscriber(c apiRequest, body commitBody) (any, error) {
	handled, err := client.ParseBookmark(body.Position)
	if err != nil || !hasName(handled) {
		return nil, fmt.Errorf("position is %.100q, which is not the id of an event of a named stream", body.Position)
	}
	if err := awaitTurn(c.ctx, s.answers, "other commits and answers for jobs"); err != nil {
		return nil, err
	}
	defer s.answers.Release(1)
	config := client.SubscriberConfig{Queue: c.name, Name: c.request.PathValue("subscriber"), Remote: &client.Remote{Resume: handled}}
	var stoodBy atomic.Bool
	config.OnStandby = func() { stoodBy.Store(true) }
	sub, err := c.SubscribeWith(c.ctx, config)
	if err != nil {
		return nil, err
	}
	defer func() { _ = sub.Close() }() // CommitHandled has reported the outcome.
	ctx, cancel := context.WithTimeout(c.ctx, turnTimeout)
	defer cancel()
	err = sub.CommitHandled(ctx)
	if errors.Is(err, context.DeadlineExceeded) && stoodBy.Load() {
		return nil, errNameInUse
	}
	return nil, err
}
