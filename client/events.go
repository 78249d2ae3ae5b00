package client

import (
	"context"
	"iter"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/clock"
)

const (
	eventPollPeriod = 250 * time.Millisecond
	// eventsRemembered bounds an eventHistory. It is more than the recent events that a GCM keeps.
	eventsRemembered = 10_000
)

// Events returns the cluster's recent scaling steps, moves and failovers, oldest first.
func (c *Client) Events(ctx context.Context) ([]Event, error) {
	reply, err := read[bsonproto.EventsReply](ctx, c, bsonproto.CmdEvents)
	return reply.Events, err
}

// WatchEvents yields the recent events, and then each new one. None comes twice, even if the GCM
// restarts. Each outage is yielded as one error, and the loop goes on. It ends with ctx or Close, or
// after yielding [ErrRefused].
func (c *Client) WatchEvents(ctx context.Context) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		var history eventHistory
		watch(ctx, c, func(ctx context.Context, yield func(Event, error) bool, alive func()) error {
			for {
				var reply bsonproto.EventsReply
				if err := c.gcms.Read(ctx, bsonproto.EventsRequest{Cmd: bsonproto.CmdEvents, After: history.cursor}, &reply); err != nil {
					return err
				}
				alive()
				for _, event := range history.advance(reply) {
					if !yield(event, nil) {
						return nil
					}
				}
				if err := clock.Sleep(ctx, eventPollPeriod); err != nil {
					return err
				}
			}
		})(yield)
	}
}

// eventHistory is what one watch has yielded.
type eventHistory struct {
	cursor string
	seen   []Event
}

// advance returns the events of a reply that are new. A GCM that does not know the cursor sends all
// its recent events. The new ones are then found by their contents, since a clock may have gone back.
func (h *eventHistory) advance(reply bsonproto.EventsReply) (fresh []Event) {
	repeats := map[Event]int{}
	if !reply.Continued {
		for _, event := range h.seen {
			repeats[event]++
		}
	}
	for _, event := range reply.Events {
		event.Time = event.Time.UTC() // Times compare equal only in the same zone.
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
