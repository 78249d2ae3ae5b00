package web

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/front/notation"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/units"
)

// This file has the route that publishes a message.

const (
	maxPublishes = 64
	// confirmTimeout is how long a request waits for its message's confirm.
	confirmTimeout = 30 * time.Second
	headerPrefix   = "Roq-Header-"
	idHeader       = "Idempotency-Key"
)

// placeReply says where a message is. One that is delayed, or of a transient queue, has no offset.
type placeReply struct {
	Exchange int       `json:"exchange"`
	Offset   int64     `json:"offset,omitempty"`
	Time     time.Time `json:"time,omitzero"`
	// Duplicate says that the place is that of an earlier message with this key and ID.
	Duplicate bool `json:"duplicate"`
}

// publish has a publisher for each request, so that it can tell what has become of just this message.
func (s *Server) publish(c apiRequest) (any, error) {
	query, err := c.query("key")
	if err != nil {
		return nil, err
	}
	out, err := parseOutgoing(c.request.Header)
	if err != nil {
		return nil, err
	}
	out.Key = []byte(query.Get("key"))
	if err := awaitTurn(c.ctx, s.publishes, "other messages"); err != nil {
		return nil, err
	}
	defer s.publishes.Release(1)

	publisher, err := c.Publisher(c.ctx, c.name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = publisher.Close() }() // The receipt reports the outcome.
	lease := memory.BudgetOf(c.ctx).Pool(memory.GatewayIn).Lease()
	defer lease.Release()
	if out.Payload, err = readPayload(c, publisher.MaxPayload(), &lease); err != nil {
		return nil, err
	}
	if err := c.response.SetWriteDeadline(time.Now().Add(confirmTimeout + transferTime(0))); err != nil {
		return nil, err
	}
	place, err := publishOrGiveUp(c.ctx, publisher, out)
	if errors.Is(err, client.ErrNotKeyed) {
		return nil, fmt.Errorf("the header %s: %w", idHeader, err)
	}
	return created{placeReply{place.Exchange, place.Offset, place.Time.UTC(), place.Duplicate}}, err
}

// publishOrGiveUp never leaves the message to be sent later, so that its error is final.
func publishOrGiveUp(ctx context.Context, publisher *client.Publisher, out client.Outgoing) (client.Place, error) {
	ctx, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	receipt, err := publisher.PublishAsync(ctx, out)
	if err != nil {
		return client.Place{}, err
	}
	late := publisher.Flush(ctx)
	if late != nil {
		_ = publisher.Abort() // The receipt reports the outcome.
	}
	switch err := receipt.Wait(ctx); {
	case err == nil:
		return receipt.Place(), nil
	case late == nil:
		return client.Place{}, err
	case errors.Is(err, client.ErrInDoubt):
		return client.Place{}, fmt.Errorf("%w: no confirm came within %v", client.ErrInDoubt, confirmTimeout)
	default:
		return client.Place{}, bsonproto.Failf(client.ReasonUnavailable, "the message was not published: no Exchange took it within %v", confirmTimeout)
	}
}

// parseOutgoing reads a message's headers, ID, delay and TTL from those of a request.
func parseOutgoing(header http.Header) (client.Outgoing, error) {
	out := client.Outgoing{Headers: client.Headers{}}
	for _, name := range slices.Sorted(maps.Keys(header)) {
		var err error
		switch value := header.Get(name); {
		case name != idHeader && !strings.HasPrefix(name, "Roq-"):
		case len(header[name]) > 1:
			err = errors.New("it can have only one value")
		case name == idHeader && value == "":
			err = errors.New("it is empty, so a repeat would be stored again: give an ID, or leave the header out")
		case name == idHeader:
			out.ID, err = value, message.CheckID([]byte(value))
		case strings.HasPrefix(name, headerPrefix):
			err = notation.AddHeader(out.Headers, strings.TrimPrefix(name, headerPrefix), value)
		case name == "Roq-Delay":
			out.Delay, err = units.ParseDuration(value)
		case name == "Roq-Ttl":
			name = "Roq-TTL"
			out.TTL, err = notation.ParseTTL(value)
		default:
			err = errors.New("it is not known: give Roq-Header-NAME, Roq-Delay or Roq-TTL")
		}
		if err != nil {
			return out, fmt.Errorf("the header %.100s: %w", name, err)
		}
	}
	return out, out.Headers.Check()
}

// readPayload reads the request's body once lease covers it.
func readPayload(c apiRequest, most int, lease *memory.Lease) ([]byte, error) {
	tooLarge := fmt.Errorf("%w: a payload may have %d bytes", client.ErrTooLarge, most)
	if c.request.ContentLength > int64(most) {
		return nil, tooLarge
	}
	size := int(c.request.ContentLength)
	if size < 0 {
		size = most
	}
	wait, cancel := context.WithTimeout(c.ctx, turnTimeout)
	defer cancel()
	if lease.Wait(wait, size) != nil {
		return nil, bsonproto.Failf(client.ReasonBusy, "this host has no memory for the message now: try again")
	}
	deadline := time.Now().Add(transferTime(size))
	if err := errors.Join(c.response.SetReadDeadline(deadline), c.response.SetWriteDeadline(deadline.Add(transferTime(0)))); err != nil {
		return nil, err
	}
	payload := bytes.NewBuffer(make([]byte, 0, max(c.request.ContentLength, 0)+bytes.MinRead))
	if _, err := payload.ReadFrom(io.LimitReader(c.request.Body, int64(most)+1)); err != nil {
		return nil, fmt.Errorf("cannot read the body, so nothing was published: %w", err)
	}
	if payload.Len() > most {
		return nil, tooLarge
	}
	return payload.Bytes(), c.response.SetReadDeadline(time.Time{})
}
