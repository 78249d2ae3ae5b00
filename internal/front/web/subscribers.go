package web

import (
	"context"
	"errors"
	"fmt"
	"time"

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

func (s *Server) commitSubscriber(c apiRequest, body commitBody) (any, error) {
	var position client.Position
	if err := position.UnmarshalText([]byte(body.Position)); err != nil {
		return nil, fmt.Errorf("position: %w", err)
	}
	if err := awaitTurn(c.ctx, s.answers, "other commits and answers for jobs"); err != nil {
		return nil, err
	}
	defer s.answers.Release(1)
	return nil, c.commit(c.ctx, c.request.PathValue("subscriber"), position, turnTimeout)
}

// commit stores a name's position, once no subscriber reads under the name.
func (c apiRequest) commit(ctx context.Context, name string, position client.Position, wait time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	err := c.CommitPosition(ctx, c.name, name, position)
	if err != nil && ctx.Err() != nil && !errors.Is(err, client.ErrOutcomeUnknown) {
		return errNameInUse
	}
	return err
}
