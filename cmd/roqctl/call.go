package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/front/notation"
)

type callReport struct {
	Result       *string `json:"result,omitempty"`
	ResultBase64 []byte  `json:"result_base64,omitempty"`
}

func (a *app) callCommand() *cobra.Command {
	var (
		timeout time.Duration
		group   string
		flags   messageFlags
	)
	cmd := &cobra.Command{
		Use:   "call QUEUE KEY [MESSAGE]",
		Short: "Publish a job, and print its result",
		Long: `Publish MESSAGE or the whole of --file under KEY, wait for a worker to finish it, and print the result.

The job goes to one group. If several match KEY, name it with --group.
On a transient queue, a call that no worker can take fails at once.

The exit code is 1 if the job fails for good or the time runs out. A call that has timed out is withdrawn
if its job has not started. One that has started runs on.`,
		Example: "  roqctl call words shout hello\n  roqctl call reports monthly 2026-03 --group pdf --timeout 10m\n" +
			"  roqctl call photos resize --file cat.jpg --header width=200 > small.jpg",
		PreRunE: func(_ *cobra.Command, args []string) error {
			if len(args) < 3 && flags.file == "" {
				return errors.New("too few arguments: give MESSAGE, or --file with a path or - for stdin")
			}
			return flags.check(args)
		},
		RunE: a.connected(a.explainingWaits(withQueue(func(ctx context.Context, c *client.Client, queue client.Queue, args []string) error {
			if isDurable(queue) && len(queue.Groups) == 0 && group == "" {
				a.notef("warning: queue %q has no group, so the job waits: start 'roqctl work %[1]s GROUP -- COMMAND'", queue.Name)
			}
			payload, err := a.callPayload(ctx, c, args, flags.file)
			if err != nil {
				return err
			}
			if timeout > 0 {
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeoutCause(ctx, timeout, fmt.Errorf("no result within %v", timeout))
				defer cancel()
			}
			result, err := c.CallWith(ctx, client.CallConfig{Queue: queue.Name, Group: group, Headers: flags.message.Headers}, []byte(args[1]), payload)
			if err != nil {
				return adviseOnCall(ctx, err, queue, group)
			}
			var report callReport
			report.Result, report.ResultBase64 = notation.TextOrBytes(result)
			return a.printBytes(report, result)
		}))),
	}
	flags.add(cmd)
	durationFlag(cmd.Flags(), &timeout, "timeout", 30*time.Second, "how long to wait for the result; 0 for no limit")
	cmd.Flags().StringVar(&group, "group", "", "give the job to the group of this `name` (default: the one that matches KEY)")
	a.completeFlagInQueue(cmd, "group", groupNames)
	return cmd
}

// callPayload returns the MESSAGE in args, or else the file.
func (a *app) callPayload(ctx context.Context, c *client.Client, args []string, file string) ([]byte, error) {
	if file == "" {
		return []byte(args[2]), nil
	}
	p, err := c.Publisher(ctx, args[0]) // Only an Exchange can tell the message limit.
	if err != nil {
		return nil, err
	}
	limit := p.MaxPayload()
	if err := p.Close(); err != nil {
		return nil, err
	}
	return a.readPayload(ctx, file, limit)
}

// adviseOnCall adds to the error of a call what to do next.
func adviseOnCall(ctx context.Context, err error, queue client.Queue, group string) error {
	switch {
	case errors.Is(err, client.ErrSeveralGroups):
		return fmt.Errorf("%w\nChoose one with --group", err)
	case errors.Is(err, client.ErrNoWorker):
		return fmt.Errorf("%w\nStart one with 'roqctl work %s %s -- COMMAND'", err, queue.Name, cmp.Or(group, "GROUP"))
	case errors.Is(err, client.ErrJobDead) && isDurable(queue):
		return fmt.Errorf("%w\nSee 'roqctl group dead list %s %s'", err, queue.Name, cmp.Or(group, "GROUP"))
	case errors.Is(cmp.Or(ctx.Err(), err), context.DeadlineExceeded): // The Exchange may notice first.
		return fmt.Errorf("%w\nSee 'roqctl group list %s', or raise --timeout", err, queue.Name)
	}
	return err
}
