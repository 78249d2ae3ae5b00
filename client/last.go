package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/keyspace"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// This file asks a key's home about its last value.

// ErrNoLastValues means that the call needs a queue that was created with [Keyed.KeepLast].
var ErrNoLastValues = errors.New("it keeps no last values")

var errKeyMoving = errors.New("the key is moving to another Exchange")

// checkKeepsLast says why a queue has no last values, or returns nil.
func checkKeepsLast(queue Queue) error {
	const hint = "that needs a queue created with --keyed --keep-last"
	switch {
	case queue.Keyed == nil:
		return fmt.Errorf("%w, so %w: %s", ErrNotKeyed, ErrNoLastValues, hint)
	case !queue.Keyed.KeepLast:
		return fmt.Errorf("%w: %s", ErrNoLastValues, hint)
	}
	return nil
}

// Last returns the newest message of a whole key, in a queue with [Keyed.KeepLast]. It reflects every publish and
// forget that was confirmed before the call. It fails with [ErrNoMessage] if the key has had no message since it was
// last forgotten or purged, or if that has expired.
func (c *Client) Last(ctx context.Context, queue string, key []byte) (Message, error) {
	var found *Message
	err := c.askAboutKey(ctx, queue, key, wire.Get, func(frame wire.Frame) error {
		values, err := frame.LastValues()
		if err != nil {
			return err
		}
		var r message.Reader
		r.Reset(message.Batch{Bytes: zmtp.Retain(values.Batch.Bytes)})
		if len(values.Origins) != 1 || !r.Next() {
			return malformedError(&r)
		}
		found = new(Message)
		found.set(&r, time.Time{})
		found.setOrigin(&values.Origins[0])
		return nil
	})
	switch {
	case err != nil:
		return Message{}, err
	case found == nil:
		return Message{}, queueError(queue, fmt.Errorf("%w: the key %.200q has no last value", ErrNoMessage, key))
	}
	return *found, nil
}

// Forget removes the last value of a whole key, if it has one. The key's messages stay for as long as retention keeps
// them, and its next message is a value again. After [ErrOutcomeUnknown], the value may or may not be removed.
func (c *Client) Forget(ctx context.Context, queue string, key []byte) error {
	return c.askAboutKey(ctx, queue, key, wire.Forget, func(frame wire.Frame) error { return frame.Kind.Unexpected() })
}

// setOrigin gives a last value the place at which it was first stored.
func (m *Message) setOrigin(origin *wire.Origin) {
	m.Sent = timeOfMicros(origin.SentMicros)
	m.Exchange, m.Offset, m.Time = int(origin.Exchange), origin.Offset, timeOfMicros(origin.StoredMicros)
}

func (c *Client) askAboutKey(ctx context.Context, queue string, key []byte, action wire.Action, use func(wire.Frame) error) error {
	if len(key) > maxKey {
		return queueError(queue, fmt.Errorf("%w: a key may have %d bytes, and this has %d", ErrTooLarge, maxKey, len(key)))
	}
	t, err := c.newTracker(ctx, queue, wire.MonitorSubscriber)
	if err != nil {
		return err
	}
	described := t.view().queue
	if err := checkKeepsLast(described); err != nil {
		return queueError(queue, err)
	}
	point := keyspace.HashOf(key, described.Keyed.Parts).Point()
	request := homeRequest{hello: wire.Hello{Action: action}, key: func() ([]byte, int64) { return key, point }, use: use}
	return c.whileOpen(ctx, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, openTimeout)
		defer cancel()
		_, err := t.askHome(ctx, request)
		return err
	})
}

// homeRequest is a request of the service [wire.Last].
type homeRequest struct {
	hello wire.Hello
	// key returns the body of the request, and its point. It is called for each attempt.
	key func() (_ []byte, point int64)
	// use gets each frame of the answer but the last. It is valid only during the call.
	use func(wire.Frame) error
}

// askHome returns the home of the Exchange that has answered a request. It tries until ctx ends or the cluster refuses
// for good, but never repeats a forget that may have taken effect.
func (t *tracker) askHome(ctx context.Context, request homeRequest) (keyspace.Home, error) {
	request.hello.Service = wire.Last
	connectors := map[int64]connector{} // by epoch
	var lastErr error
	for retry := t.kind.reconnect; ; {
		view := t.view()
		if view.ended != nil {
			return keyspace.Home{}, view.ended
		}
		_, point := request.key()
		exchanges, likely := possibleHomes(view.queue, point)
		var failure error
		for i := 0; i < likely; i++ {
			x := exchanges[i]
			if connectors[x.Epoch] == nil {
				connectors[x.Epoch] = t.kind.newConnector(t)
			}
			switch home, err := request.ask(ctx, connectors[x.Epoch], x); {
			case err == nil:
				return home, nil
			case isFinal(err) || errors.Is(err, ErrOutcomeUnknown):
				return home, queueError(t.name, err)
			case !errors.Is(err, errKeyMoving):
				failure = cmp.Or(failure, err)
			case lastErr != nil: // A lookup has not helped, so there may be no GCM that knows.
				likely = len(exchanges)
			}
		}
		if lastErr == nil || ctx.Err() == nil {
			lastErr = cmp.Or(failure, errKeyMoving)
		}
		if !retry.Wait(ctx) {
			return keyspace.Home{}, openingError(t.name, context.Cause(ctx), lastErr)
		}
		t.refresh(ctx)
	}
}

// possibleHomes returns a queue's Exchanges. The first are likely to have a point: its home, and the target of its move.
func possibleHomes(queue Queue, point int64) (exchanges []Exchange, likely int) {
	ids := []int{keyspace.HomeOf(*queue.Keys, point)}
	if move := queue.Keys.Move; move != nil && move.Contains(point) {
		ids = append(ids, move.Target)
	}
	rank := func(x Exchange) uint { return uint(slices.Index(ids, x.ID)) } // One that is not found comes last.
	exchanges = slices.Clone(queue.Exchanges)
	slices.SortStableFunc(exchanges, func(a, b Exchange) int { return cmp.Compare(rank(a), rank(b)) })
	return exchanges, min(len(ids), len(exchanges))
}

// ask makes one attempt at one Exchange. It fails with errKeyMoving if that is not the home.
func (r homeRequest) ask(ctx context.Context, connector connector, x Exchange) (home keyspace.Home, _ error) {
	c, err := connector.connect(ctx, x, r.hello)
	if err != nil {
		return home, err
	}
	key, point := r.key()
	err = c.serve(ctx, func() error {
		frames := newLeaderFrames(connector, c)
		for err := (wire.Frame{Kind: wire.Key, Body: key}).Write(c.Conn); ; {
			if err != nil {
				return err
			}
			var frame wire.Frame
			frame, err = frames.next()
			switch {
			case err != nil:
			case frame.Kind == wire.Home:
				home = keyspace.Home(frame.Home())
				return nil
			default:
				err = r.use(frame)
			}
		}
	})
	switch {
	case err != nil && r.hello.Action == wire.Forget:
		return home, fmt.Errorf("%w: the forget did not finish at Exchange %d, so ask again: %w", ErrOutcomeUnknown, x.ID, err)
	case err == nil && !home.Keys.Contains(point):
		return home, errKeyMoving
	}
	return home, err
}
