package web

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
)

// This file has the routes that read and purge a durable queue's messages.

const (
	defaultPageMessages, maxPageMessages = 100, 1000
	// maxPageBytes ends a page once its keys and payloads have so much, and pageTime once it has taken so long.
	maxPageBytes = 4 << 20
	pageTime     = 5 * time.Second
	maxPages     = 16
)

// messagePage is what listMessages writes in pieces.
type messagePage struct {
	Messages []messageJSON `json:"messages"`
	pageEnd
}

// pageEnd is what follows the messages of a page.
type pageEnd struct {
	// Next is the "from" of the next page.
	Next string `json:"next"`
	// More is false if the page has reached the end of what was stored.
	More bool      `json:"more"`
	Gaps []gapJSON `json:"gaps,omitempty"`
}

// listMessages writes each message as it is read, so that a page holds no more memory than a subscriber does.
func (s *Server) listMessages(c apiRequest) (any, error) {
	query, err := c.query()
	if err != nil {
		return nil, err
	}
	from, fromErr := parseStartOrPosition("from", cmp.Or(query.Get("from"), "start"))
	prefixes, patterns, keysErr := parseKeys(query)
	limit, limitErr := parseCount(query, "limit", defaultPageMessages, maxPageMessages)
	if err := cmp.Or(fromErr, keysErr, limitErr); err != nil {
		return nil, err
	}
	if err := awaitTurn(c.ctx, s.pages, "other pages of messages"); err != nil {
		return nil, err
	}
	defer s.pages.Release(1)
	sub, err := c.SubscribeWith(c.ctx, client.SubscriberConfig{Queue: c.name, Prefixes: prefixes, Patterns: patterns, From: from, UntilEnd: true})
	if err != nil {
		return nil, err
	}
	defer func() { _ = sub.Close() }() // Only a named subscriber can fail to close.

	w := c.beginReply("application/json")
	w.printf(`{"messages":[`)
	ctx, cancel := context.WithTimeout(c.ctx, pageTime)
	defer cancel()
	var end pageEnd
	count, size := 0, 0
	err = sub.Handle(ctx, func(m client.Message, gap *client.Gap) error {
		if gap != nil {
			end.Gaps = append(end.Gaps, gapJSON(*gap))
		} else {
			if count > 0 {
				w.printf(",")
			}
			w.message(m)
			count, size = count+1, size+len(m.Key)+len(m.Payload)
		}
		if count == limit || size >= maxPageBytes || len(end.Gaps) == maxPageMessages || w.err != nil {
			return errEnough
		}
		return nil
	})
	if err != nil && count == 0 && !errors.Is(err, errEnough) {
		return nil, err // Nothing has left the buffer yet. After a message, the next page meets the error.
	}
	end.More, end.Next = err != nil || ctx.Err() != nil, sub.Position().String()
	w.allow(0)
	w.printf("],%s\n", bytes.TrimPrefix(w.marshal(end), []byte("{")))
	w.flush()
	return replied{}, nil
}

// withMessage reads the stored message at the place in the request's path, and has write reply with it.
func (s *Server) withMessage(write func(apiRequest, client.Message)) handler {
	return func(c apiRequest) (any, error) {
		exchange, offset, err := parsePlace(c.request.PathValue("place"))
		if err != nil {
			return nil, err
		}
		if err := awaitTurn(c.ctx, s.wholeMessages, "other whole messages"); err != nil {
			return nil, err
		}
		defer s.wholeMessages.Release(1)
		m, err := c.StoredMessage(c.ctx, c.name, exchange, offset)
		if err != nil {
			return nil, err
		}
		write(c, m)
		return replied{}, nil
	}
}

func showMessage(c apiRequest, m client.Message) {
	w := c.beginReply("application/json")
	w.message(m)
	w.printf("\n")
	w.flush()
}

func downloadPayload(c apiRequest, m client.Message) {
	sendDownload(c, fmt.Sprintf("%s-%d-%d.bin", c.name, m.Exchange, m.Offset), m.Payload)
}

// purgeBody chooses messages. All of them must be asked for by name, so that no slip of a script means that.
type purgeBody struct {
	Before string `json:"before"`
	All    bool   `json:"all"`
}

func purgeQueue(c apiRequest, body purgeBody) (any, error) {
	query, err := c.query()
	if err != nil {
		return nil, err
	}
	if body.All == (body.Before != "") {
		return nil, errors.New(`give either "before", a time such as "2026-03-01T12:00:00Z" or "90m", or "all": true`)
	}
	var before time.Time
	if !body.All {
		if _, before, err = parseStart("before", body.Before); err != nil || before.IsZero() {
			return nil, fmt.Errorf("before cannot be %.100q: give a time such as 2026-03-01T12:00:00Z, or how long ago, such as 90m", body.Before)
		}
	}
	if query.Has("id") {
		queue, err := c.Queue(c.ctx, c.name)
		if err != nil {
			return nil, err
		}
		if queue.ID != query.Get("id") {
			return nil, bsonproto.Failf(client.ReasonConflict, "the queue %s was created anew meanwhile, so nothing was purged", c.name)
		}
	}
	return c.PurgeQueue(c.ctx, c.name, before)
}
