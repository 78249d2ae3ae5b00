package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/client"
)

func (a *app) exchangeCommand() *cobra.Command {
	return group("exchange", "Manage a queue's Exchanges", "  roqctl exchange add orders", a.exchangeAddCommand())
}

func (a *app) exchangeAddCommand() *cobra.Command {
	var host string
	cmd := &cobra.Command{
		Use:               "add QUEUE",
		Short:             "Add an Exchange to a running queue",
		Example:           "  roqctl exchange add orders\n  roqctl exchange add orders --host 10.0.0.2",
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeQueue,
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			if err := c.AddExchange(ctx, args[0], host); err != nil {
				return err
			}
			return a.print(changeReport{Queue: args[0], Result: "exchange added"}, fmt.Sprintf("added an Exchange to queue %s\n", args[0]))
		}),
	}
	a.addHostFlag(cmd, &host)
	return cmd
}
