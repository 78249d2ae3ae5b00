package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/clock"
)

const waitPollPeriod = 100 * time.Millisecond

// waitFlags holds the flags of a command whose change goes on after the GCM has replied.
type waitFlags struct {
	timeout time.Duration
	skip    bool
}

func (w *waitFlags) addFlags(cmd *cobra.Command) {
	durationFlag(cmd.Flags(), &w.timeout, "timeout", 2*time.Minute, "fail if it is not done by then; the cluster goes on with it")
	cmd.Flags().BoolVar(&w.skip, "no-wait", false, "exit as soon as it has begun")
	cmd.MarkFlagsMutuallyExclusive("timeout", "no-wait")
}

func (w *waitFlags) check() error {
	if w.timeout <= 0 {
		return fmt.Errorf("--timeout %v: give a time such as 30s, or use --no-wait", w.timeout)
	}
	return nil
}

// await polls left, which describes the work that remains, until it returns "". It notes each new
// description, and goes on through a GCM's restart. Its timeout error names statusCommand,
// with which the user can go on watching.
func (a *app) await(ctx context.Context, timeout time.Duration, statusCommand string, left func(context.Context) (string, error)) error {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("not done after %v", timeout))
	defer cancel()
	for shown := "it has begun"; ; {
		now, err := left(ctx)
		switch {
		case err == nil && now == "":
			return nil
		case ctx.Err() != nil:
			return fmt.Errorf("%w: %s\nThe cluster goes on with it: see '%s'", context.Cause(ctx), shown, statusCommand)
		case errors.Is(err, client.ErrNoGCM):
			now = "no GCM answers"
		case err != nil:
			return err
		}
		if now != shown {
			shown = now
			a.notef("waiting: %s", now)
		}
		_ = clock.Sleep(ctx, waitPollPeriod) // The next round reports that ctx has ended.
	}
}

// healthPoll is how often a command that needs a queue checks its health.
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
	for shown := ""; clock.Sleep(ctx, healthPoll) == nil; {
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

// describeObstacle says why a queue may make its clients wait, or returns "". An unknown health is only
// a warning, because messages flow without a GCM.
func describeObstacle(name string, q client.Queue, err error) string {
	switch {
	case err != nil:
		return fmt.Sprintf("warning: no GCM can tell the health of queue %s, so nothing in it can fail over", name)
	case q.Health == client.HealthUnknown:
		return fmt.Sprintf("warning: the health of queue %s is unknown: %s", name, q.Reason)
	case q.Health == client.HealthUnavailable || q.Health == client.HealthStopped:
		return fmt.Sprintf("waiting: queue %s is %s: %s", name, q.Health, q.Reason)
	case slices.ContainsFunc(q.Exchanges, isDamagedEverywhere):
		return fmt.Sprintf("warning: queue %s is damaged, and readers wait where it is: %s", name, q.Reason)
	}
	return ""
}

// isDamagedEverywhere reports whether an Exchange has a damaged replica and no intact one to repair it from.
func isDamagedEverywhere(x client.Exchange) bool {
	has := func(state client.ReplicaState) bool {
		return slices.ContainsFunc(x.Replicas, func(r client.Replica) bool { return r.State == state })
	}
	return has(client.ReplicaRepairing) && !has(client.ReplicaVoting)
}

func isUnhealthy(health client.Health) bool {
	return health != client.HealthOK && health != client.HealthStopped
}
