package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
)

func (a *app) eventsCommand() *cobra.Command {
	var follow bool
	cmd := &cobra.Command{
		Use:   "events [QUEUE]",
		Short: "Show the recent scaling steps, moves and failovers, with their reasons",
		Long: `Show the recent scaling steps, moves and failovers, oldest first, with their reasons.

With QUEUE, only that queue's are shown, even if it has been removed. JSON has one event a line.`,
		Example: "  roqctl events\n  roqctl events orders --follow\n  roqctl events --json | jq 'select(.kind == \"failover\")'",
		PreRunE: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return nil
			}
			return bsonproto.CheckQueueName(args[0])
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if follow {
				return a.streaming(a.followEvents)(cmd, args)
			}
			return a.connected(a.showEvents)(cmd, args)
		},
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on with the new ones, until interrupted")
	return cmd
}

func (a *app) showEvents(ctx context.Context, c *client.Client, args []string) error {
	events, err := c.Events(ctx)
	if err != nil {
		return err
	}
	events = slices.DeleteFunc(events, func(event client.Event) bool { return !concerns(event, args) })
	for _, event := range events {
		if err := a.printEvent(event); err != nil {
			return err
		}
	}
	if len(events) == 0 && len(args) > 0 {
		if _, err := c.Queue(ctx, args[0]); err != nil {
			return err // The name was most likely mistyped.
		}
	}
	if len(events) == 0 && !a.json {
		a.notef("There are no recent events. 'roqctl events %s' waits for some.", strings.Join(append(args, "--follow"), " "))
	}
	return nil
}

func (a *app) followEvents(ctx context.Context, c *client.Client, args []string) error {
	for event, err := range c.WatchEvents(ctx) {
		if errors.Is(err, client.ErrRefused) {
			return err
		}
		if err != nil {
			a.notef("warning: %v; trying again", err)
		} else if concerns(event, args) {
			if err := a.printEvent(event); err != nil {
				return err
			}
		}
	}
	return nil
}

func concerns(event client.Event, args []string) bool {
	return len(args) == 0 || event.Queue == args[0]
}

func (a *app) printEvent(event client.Event) error {
	return a.print(event, fmt.Sprintf("%s  %-9s  %-12s  %s\n",
		event.Time.Local().Format(time.DateTime), event.Kind, cmp.Or(event.Queue, "-"), escape(event.Text)))
}
