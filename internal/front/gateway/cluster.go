package gateway

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/notify"
)

// cluster is the gateway's client, which connects at its first use, and its news of the topology.
type cluster struct {
	config client.Config
	log    *slog.Logger
	memory *memory.Budget
	// turn is held while connecting. Unlike a mutex, the wait for it can be cancelled.
	turn      chan struct{}
	connected chan struct{} // closed once client is set
	client    *client.Client

	mu      sync.Mutex
	changed notify.Cond
}

func newCluster(config client.Config, log *slog.Logger) *cluster {
	return &cluster{config: config, log: log, turn: make(chan struct{}, 1), connected: make(chan struct{})}
}

func (c *cluster) connect(ctx context.Context) (*client.Client, error) {
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if c.client == nil {
		connected, err := c.config.Connect(memory.WithBudget(ctx, c.memory))
		if err != nil {
			return nil, err
		}
		c.client = connected
		close(c.connected)
	}
	return c.client, nil
}

// watch announces the changes of the topology, from the first connection until ctx ends.
func (c *cluster) watch(ctx context.Context, seen func(client.Topology)) {
	select {
	case <-c.connected:
	case <-ctx.Done():
		return
	}
	for topology, err := range c.client.WatchTopology(ctx) {
		if err != nil {
			c.log.Debug("the gateway has lost the topology", "cause", err)
			continue
		}
		seen(topology)
		c.mu.Lock()
		c.changed.Broadcast()
		c.mu.Unlock()
	}
}

// nextChange is closed when queues may have come or gone. Take it before a lookup, to miss nothing.
func (c *cluster) nextChange() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.changed.Next()
}

// retry calls attempt until ctx ends: again at each change of the topology, and after growing pauses.
func (c *cluster) retry(ctx context.Context, attempt func(*client.Client) error, failed func(error)) {
	const shortest, longest = 50 * time.Millisecond, 5 * time.Second
	for pause := shortest; ; pause = min(2*pause, longest) {
		change, began := c.nextChange(), time.Now()
		connected, err := c.connect(ctx)
		if err == nil {
			err = attempt(connected)
		}
		if ctx.Err() != nil {
			return
		}
		failed(err)
		if time.Since(began) > longest {
			pause = shortest
		}
		select {
		case <-change:
			pause = shortest
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}

// close follows the end of all uses.
func (c *cluster) close() error {
	if c.client == nil {
		return nil
	}
	return c.client.Close()
}
