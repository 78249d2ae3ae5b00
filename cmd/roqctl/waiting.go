package main

import (
	"cmp"
	"context"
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
		if err != nil || q.Health == bsonproto.HealthUnknown {
			continue // Traffic needs no GCM, and the command itself reports a queue that has gone.
		}
		obstacle := ""
		if q.Health == bsonproto.HealthUnavailable || q.Health == bsonproto.HealthStopped {
			obstacle = fmt.Sprintf("waiting: queue %s is %s: %s", queue, q.Health, q.Reason)
		}
		if obstacle == "" && slices.ContainsFunc(q.Exchanges, isDamagedEverywhere) {
			obstacle = fmt.Sprintf("warning: queue %s is damaged, and readers wait where it is: %s\nSee 'roqctl queue verify %[1]s'.", queue, q.Reason)
		}
		if obstacle != shown {
			a.notef("%s", cmp.Or(obstacle, fmt.Sprintf("queue %s is available again", queue)))
			shown = obstacle
		}
	}
}
