package web

import (
	"errors"

	"github.com/roq-go/roq/client"
)

// This file has the routes of a keyed queue's last values.

// key returns the request's only parameter, which may be empty but not missing.
func (c apiRequest) key() ([]byte, error) {
	query, err := c.query()
	if err != nil {
		return nil, err
	}
	if !query.Has("key") {
		return nil, errors.New("say which key with ?key=")
	}
	return []byte(query.Get("key")), nil
}

// withLast reads the last value of the key in the request's query, and has write reply with it.
func (s *Server) withLast(write func(apiRequest, client.Message)) handler {
	return func(c apiRequest) (any, error) {
		key, err := c.key()
		if err != nil {
			return nil, err
		}
		if err := awaitTurn(c.ctx, s.pages, "pages of messages and other last values"); err != nil {
			return nil, err
		}
		defer s.pages.Release(1)
		m, err := c.Last(c.ctx, c.name, key)
		if err != nil {
			return nil, err
		}
		write(c, m)
		return replied{}, nil
	}
}

func forgetLast(c apiRequest) (any, error) {
	key, err := c.key()
	if err != nil {
		return nil, err
	}
	return nil, c.Forget(c.ctx, c.name, key)
}
