package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
)

// healthPoll is how often a command that needs a queue asks after its health.
const healthPoll = 2 * time.Second

// explainingWaits runs do, and meanwhile says on stderr when the queue in its first argument can make
// it wait, and why. Clients retry in silence, which would look like a hang.
func (a *app) explainingWaits(do action) action {
	return func(ctx context.Context, c *client.Client, args []string) error {
		watching, stop := context.WithCancel(ctx)
		var watcher sync.WaitGroup
		defer watcher.Wait()
		defer stop()
		watcher.Go(func() { a.noteObstacles(watching, c, args[0]) })
		return do(ctx, c, args)
	}
}

func (a *app) noteObstacles(ctx context.Context, c *client.Client, queue string) {
	for poll, shown := time.Tick(healthPoll), ""; ; {
		select {
		case <-poll:
		case <-ctx.Done():
			return
		}
		q, err := c.Queue(ctx, queue)
		if ctx.Err() != nil || errors.Is(err, client.ErrNoQueue) || errors.Is(err, client.ErrRefused) {
			return // The command itself reports these.
		}
		if obstacle := describeObstacle(queue, q, err); obstacle != shown {
			a.notef("%s", cmp.Or(obstacle, fmt.Sprintf("queue %s is available", queue)))
			shown = obstacle
		}
	}
}

// describeObstacle returns "" for a queue that serves its clients. Traffic needs no GCM, so where
// none can tell it only warns.
func describeObstacle(name string, q bsonproto.Queue, err error) string {
	switch {
	case err != nil:
		return fmt.Sprintf("warning: no GCM can tell the health of queue %s, so nothing in it can fail over", name)
	case q.Health == bsonproto.HealthUnknown:
		return fmt.Sprintf("warning: the health of queue %s is unknown: %s", name, q.Reason)
	case q.Health == bsonproto.HealthUnavailable || q.Health == bsonproto.HealthStopped:
		return fmt.Sprintf("waiting: queue %s is %s: %s", name, q.Health, q.Reason)
	case slices.ContainsFunc(q.Exchanges, isDamagedEverywhere):
		return fmt.Sprintf("warning: queue %s is damaged, and readers wait where it is: %s", name, q.Reason)
	}
	return ""
}
