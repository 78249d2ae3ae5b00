package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/client"
)

const waitPollPeriod = 100 * time.Millisecond

// waiting is the flags of a command whose change goes on after the GCM has replied.
type waiting struct {
	timeout time.Duration
	skip    bool
}

func (w *waiting) addFlags(cmd *cobra.Command) {
	durationFlag(cmd.Flags(), &w.timeout, "timeout", 2*time.Minute, "fail if it is not done by then; the cluster goes on with it")
	cmd.Flags().BoolVar(&w.skip, "no-wait", false, "exit as soon as it has begun")
	cmd.MarkFlagsMutuallyExclusive("timeout", "no-wait")
}

func (w *waiting) check() error {
	if w.timeout <= 0 {
		return fmt.Errorf("--timeout %v: give a time such as 30s, or use --no-wait", w.timeout)
	}
	return nil
}

// await asks what is left until nothing is, and notes each new answer. It outlasts a GCM's restart.
// If it gives up, it names the command line that shows the progress.
func (a *app) await(ctx context.Context, timeout time.Duration, progress string, left func(context.Context) (string, error)) error {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("not done after %v", timeout))
	defer cancel()
	for poll, shown := time.Tick(waitPollPeriod), "it has begun"; ; {
		now, err := left(ctx)
		switch {
		case err == nil && now == "":
			return nil
		case ctx.Err() != nil:
			return fmt.Errorf("%w: %s\nThe cluster goes on with it: see '%s'", context.Cause(ctx), shown, progress)
		case errors.Is(err, client.ErrNoGCM):
			now = "no GCM answers"
		case err != nil:
			return err
		}
		if now != shown {
			shown = now
			a.notef("waiting: %s", now)
		}
		select {
		case <-poll:
		case <-ctx.Done():
		}
	}
}
