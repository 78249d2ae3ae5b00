package client

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/roq-go/roq/bsonproto"
)

const (
	eventPollPeriod = 250 * time.Millisecond
	// eventsRemembered is more than a GCM lists as recent.
	eventsRemembered = 10_000
)

// Events returns the cluster's recent scaling steps, moves and failovers, oldest first.
func (c *Client) Events(ctx context.Context) ([]Event, error) {
	var reply bsonproto.EventsReply
	err := c.list(ctx, bsonproto.CmdEvents, &reply)
	return reply.Events, err
}

// WatchEvents yields the recent events, and then each new one. None comes twice, even if the GCM
// restarts. Each outage is yielded as one error, and the loop goes on. It ends with ctx or Close, or
// after yielding [ErrRefused].
func (c *Client) WatchEvents(ctx context.Context) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		err := c.whileOpen(ctx, func(ctx context.Context) error {
			return c.pollEvents(ctx, yield)
		})
		if err != nil {
			yield(Event{}, err)
		}
	}
}

// pollEvents fails only with a refusal.
func (c *Client) pollEvents(ctx context.Context, yield func(Event, error) bool) error {
	var history eventHistory
	for poll, outageReported := time.Tick(eventPollPeriod), false; ; {
		var reply bsonproto.EventsReply
		err := c.gcms.Read(ctx, bsonproto.EventsRequest{Cmd: bsonproto.CmdEvents, After: history.cursor}, &reply)
		switch {
		case err == nil:
			for _, event := range history.advance(reply) {
				if !yield(event, nil) {
					return nil
				}
			}
		case errors.Is(err, ErrClosed) || ctx.Err() != nil:
			return nil
		case errors.Is(err, ErrRefused):
			return err
		case !outageReported && !yield(Event{}, err):
			return nil
		}
		outageReported = err != nil
		select {
		case <-poll:
		case <-ctx.Done():
			return nil
		}
	}
}

// eventHistory is what one watch has yielded.
type eventHistory struct {
	cursor string
	seen   []Event
}

// advance returns the events of a reply that are new. A GCM that does not know the cursor starts
// over, and then they are told by their contents: a clock may go back, so their times do not do.
func (h *eventHistory) advance(reply bsonproto.EventsReply) (fresh []Event) {
	repeats := map[Event]int{}
	if !reply.Continued {
		for _, event := range h.seen {
			repeats[event]++
		}
	}
	for _, event := range reply.Events {
		event.Time = event.Time.UTC() // so that == compares instants
		if repeats[event] > 0 {
			repeats[event]--
		} else {
			fresh = append(fresh, event)
		}
	}
	h.cursor, h.seen = reply.Cursor, append(h.seen, fresh...)
	h.seen = h.seen[max(0, len(h.seen)-eventsRemembered):]
	return fresh
}
