package main

import (
	"context"
	"errors"
	"fmt"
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
