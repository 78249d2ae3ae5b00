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
	// confirmTimeout is when a publisher gives a message up. outcomeTimeout lets a request hear of that.
	confirmTimeout = 30 * time.Second
	outcomeTimeout = confirmTimeout + 2*time.Second
	// slowConfirm is when a request looks up whether its queue is stopped.
	slowConfirm  = 250 * time.Millisecond
	headerPrefix = "Roq-Header-"
	idHeader     = "Idempotency-Key"
)

// placeReply says where a message is. One that is delayed, or of a transient queue, has no offset.
type placeReply struct {
	Exchange int       `json:"exchange"`
	Offset   int64     `json:"offset,omitempty"`
	Time     time.Time `json:"time,omitzero"`
	// Duplicate says that the place is that of an earlier message with this key and ID.
	Duplicate bool `json:"duplicate"`
}

func (s *Server) publish(c apiRequest) (any, error) {
	out, err := c.outgoing()
	if err != nil {
		return nil, err
	}
	if err := awaitTurn(c.ctx, s.publishes, "other messages"); err != nil {
		return nil, err
	}
	defer s.publishes.Release(1)
	p, err := c.publishers.acquire(c.ctx, c.name)
	if err != nil {
		return nil, err
	}
	defer c.publishers.release(p)
	lease := memory.BudgetOf(c.ctx).Pool(memory.GatewayIn).Lease()
	defer lease.Release()
	if out.Payload, err = readBody(c, "a payload", p.MaxPayload(), &lease); err != nil {
		return nil, err
	}
	if err := c.allowReplyAfter(outcomeTimeout); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(c.ctx, outcomeTimeout)
	defer cancel()
	place, err := c.publishThrough(ctx, p, out)
	if isStale(err) {
		c.publishers.replace(p)
		place, err = c.publishAgain(ctx, out)
	}
	if errors.Is(err, client.ErrNotKeyed) {
		return nil, fmt.Errorf("the header %s: %w", idHeader, err)
	}
	return created{placeReply{place.Exchange, place.Offset, place.Time.UTC(), place.Duplicate}}, err
}

// isStale reports whether a message is certainly not published, for a cause that may have passed since its publisher
// opened: the queue may have been created anew, or the right given back.
func isStale(err error) bool {
	causes := []error{client.ErrNoQueue, client.ErrNotKeyed, client.ErrTransient, client.ErrRefused, client.ErrClosed}
	return !errors.Is(err, client.ErrInDoubt) && slices.ContainsFunc(causes, func(cause error) bool { return errors.Is(err, cause) })
}

func (c apiRequest) publishAgain(ctx context.Context, out client.Outgoing) (client.Place, error) {
	p, err := c.publishers.acquire(ctx, c.name)
	if err != nil {
		return client.Place{}, err
	}
	defer c.publishers.release(p)
	return c.publishThrough(ctx, p, out)
}

// publishThrough returns an error that is final, unless it wraps [client.ErrInDoubt].
func (c apiRequest) publishThrough(ctx context.Context, p *sharedPublisher, out client.Outgoing) (client.Place, error) {
	receipt, err := p.PublishAsync(ctx, out)
	if err != nil {
		return client.Place{}, err
	}
	select {
	case <-receipt.Done():
	case <-time.After(slowConfirm):
		if c.isStopped(ctx) { // The publisher would wait for the queue to start.
			c.publishers.discard(p)
			if errors.Is(receipt.Wait(ctx), client.ErrInDoubt) {
				return client.Place{}, fmt.Errorf("%w: the queue %s was stopped meanwhile", client.ErrInDoubt, c.name)
			}
		}
	}
	if err := receipt.Wait(ctx); err != nil {
		return client.Place{}, err
	}
	return receipt.Place(), nil
}

// isStopped reports whether a GCM says soon that the request's queue is stopped.
func (c apiRequest) isStopped(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, slowConfirm)
	defer cancel()
	queue, err := c.Queue(ctx, c.name)
	return err == nil && !queue.Running
}

// outgoing returns what the request says about its message, but for the payload. The key is nil if none is given.
func (c apiRequest) outgoing() (client.Outgoing, error) {
	query, err := c.query()
	if err != nil {
		return client.Outgoing{}, err
	}
	out, err := parseOutgoing(c.request.Header)
	if query.Has("key") {
		out.Key = []byte(query.Get("key"))
	}
	return out, err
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

// readBody reads the request's body once lease covers it. An error calls the body what.
func readBody(c apiRequest, what string, most int, lease *memory.Lease) ([]byte, error) {
	tooLarge := fmt.Errorf("%w: %s may have %d bytes", client.ErrTooLarge, what, most)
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
		return nil, fmt.Errorf("cannot read the body, so nothing was done: %w", err)
	}
	if payload.Len() > most {
		return nil, tooLarge
	}
	return payload.Bytes(), c.response.SetReadDeadline(time.Time{})
}
