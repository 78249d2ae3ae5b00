package client

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/backoff"
	"github.com/roq-go/roq/internal/clock"
)

// Topology is a cluster's queues and hosts.
type Topology struct {
	Queues []TopologyQueue `json:"queues"`
	Hosts  []string        `json:"hosts"`
}

// WatchTopology yields the topology at once, on each change, and every minute. It reconnects for
// ever: each outage is yielded as one error, and the loop goes on. The loop ends with ctx or Close,
// or after yielding [ErrRefused].
func (c *Client) WatchTopology(ctx context.Context) iter.Seq2[Topology, error] {
	return watch(ctx, c, func(ctx context.Context, yield func(Topology, error) bool, alive func()) error {
		topology, err := c.gcms.Topology(ctx)
		if err != nil {
			return err
		}
		return readFeed(ctx, topology, decodeTopology, yield, alive)
	})
}

// errUnknownBroadcast marks a message from a later version of the server, which a watch skips.
var errUnknownBroadcast = errors.New("unknown broadcast")

// watchReader yields values until it fails, or returns nil because yield has returned false. It calls
// alive whenever the cluster has answered.
type watchReader[T any] func(ctx context.Context, yield func(T, error) bool, alive func()) error

// watch runs read again whenever that fails, and yields only the first error of each outage.
func watch[T any](ctx context.Context, c *Client, read watchReader[T]) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var none T
		final := c.whileOpen(ctx, func(ctx context.Context) error {
			pause, outageReported := backoff.Reconnect(), false
			alive := func() { pause, outageReported = backoff.Reconnect(), false }
			for {
				switch err := read(ctx, yield, alive); {
				case err == nil || errors.Is(err, ErrClosed) || ctx.Err() != nil:
					return nil
				case errors.Is(err, ErrNoQueue) || errors.Is(err, ErrRefused):
					return err
				case !outageReported && !yield(none, err), !pause.Wait(ctx):
					return nil
				}
				outageReported = true
			}
		})
		if final != nil {
			yield(none, final)
		}
	}
}

// feed is a subscription to a broadcast of the topology or of KPIs.
type feed interface {
	Next(context.Context) ([][]byte, error)
	Close()
}

// readFeed is the body of a [watchReader] that yields the decoded messages of a feed. It closes the feed.
func readFeed[T any](ctx context.Context, f feed, decode func([][]byte) (T, error), yield func(T, error) bool, alive func()) error {
	defer f.Close()
	for {
		frames, err := f.Next(ctx)
		if err != nil {
			return err
		}
		alive()
		if value, err := decode(frames); !errors.Is(err, errUnknownBroadcast) && !yield(value, err) {
			return nil
		}
	}
}

func decodeTopology(frames [][]byte) (Topology, error) {
	var (
		header bsonproto.Header
		queues bsonproto.TopologyQueues
		hosts  bsonproto.TopologyHosts
	)
	if decodeFrames(frames, &header) == nil && header.Cmd != bsonproto.CmdTopology {
		return Topology{}, errUnknownBroadcast
	}
	if err := decodeFrames(frames, &header, &queues, &hosts); err != nil {
		return Topology{}, fmt.Errorf("unreadable topology: %w", err)
	}
	return Topology{Queues: queues.Queues, Hosts: hosts.Hosts}, nil
}

// decodeFrames decodes the first frames of a message, one into each document.
func decodeFrames(frames [][]byte, docs ...any) error {
	if len(frames) < len(docs) {
		return fmt.Errorf("want %d frames, got %d", len(docs), len(frames))
	}
	for i, doc := range docs {
		if err := bsonproto.Unmarshal(frames[i], doc); err != nil {
			return err
		}
	}
	return nil
}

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
