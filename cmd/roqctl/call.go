package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/client"
)

// callReport is the JSON of a job's result.
type callReport struct {
	Result       *string `json:"result,omitempty"`
	ResultBase64 []byte  `json:"result_base64,omitempty"`
}

func (a *app) callCommand() *cobra.Command {
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "call QUEUE KEY MESSAGE",
		Short: "Publish a job, and print its result",
		Long: `Publish MESSAGE under KEY in a durable queue, wait for a worker to finish it, and print the result.

The exit code is 1 if the job ends up dead or the time runs out. Giving up does not withdraw the job.`,
		Example:           "  roqctl call words shout hello\n  roqctl call reports monthly 2026-03 --timeout 10m",
		ValidArgsFunction: a.complete(queueNames),
		PreRunE: func(*cobra.Command, []string) error {
			if timeout < 0 {
				return errors.New("--timeout is negative: give 0 to wait without a limit")
			}
			return nil
		},
		RunE: a.connected(a.explainingWaits(withQueue(func(ctx context.Context, c *client.Client, queue client.Queue, args []string) error {
			if isDurable(queue) && len(queue.Groups) == 0 {
				a.notef("warning: queue %q has no group, so the job waits: start 'roqctl work %[1]s GROUP -- COMMAND'", queue.Name)
			}
			if timeout > 0 {
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeout(ctx, timeout)
				defer cancel()
			}
			result, err := c.Call(ctx, queue.Name, []byte(args[1]), []byte(args[2]))
			switch {
			case err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded):
				return fmt.Errorf("no result within %v, and the job may still run: see 'roqctl group list %s', or raise --timeout", timeout, queue.Name)
			case err != nil:
				return err
			}
			var report callReport
			report.Result, report.ResultBase64 = textOrBytes(result)
			return a.printBytes(report, result)
		}))),
	}
	durationFlag(cmd.Flags(), &timeout, "timeout", 30*time.Second, "how long to wait for the result; 0 for no limit")
	return cmd
}
