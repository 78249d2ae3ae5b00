package client

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/backoff"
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
