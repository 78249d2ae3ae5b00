package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/client"
)

func (a *app) scaleCommand() *cobra.Command {
	return parentCommand("scale", "Set the rules by which a queue grows and shrinks",
		"  roqctl scale set orders --max-producers 100\n  roqctl scale show orders",
		a.scaleSetCommand(), a.scaleShowCommand(), a.scaleClearCommand())
}

func (a *app) scaleSetCommand() *cobra.Command {
	var flags ruleFlags
	cmd := &cobra.Command{
		Use:   "set QUEUE",
		Short: "Change the given scaling rules, and keep the others",
		Long: `Change the given scaling rules, and keep the others. A value of 0 takes a rule away.

Limits are per Exchange. The queue grows when one is passed, and shrinks when one Exchange fewer
would stay under 70% of every limit for the whole cooldown.`,
		Example: `  roqctl scale set orders --max-producers 100 --max 8
  roqctl scale set orders --max-throughput 50MB/s --max-cpu 80% --cooldown 30s
  roqctl scale set orders --min 2`,
		ValidArgsFunction: a.complete(queueNames),
		PreRunE: func(*cobra.Command, []string) error {
			if !slices.ContainsFunc(flags.all(), func(f ruleFlag) bool { return f.value.given }) {
				return errors.New("give at least one rule, such as --max-producers 100 or --min 2")
			}
			return checkBounds(flags.apply(nil))
		},
		RunE: a.connected(withQueue(func(ctx context.Context, c *client.Client, queue client.Queue, _ []string) error {
			rules := flags.apply(queue.Rules)
			err := checkBounds(rules)
			switch {
			case err != nil:
			case rules == nil && flags.cooldown.n > 0:
				return errors.New("a cooldown alone scales nothing: give a limit too, such as --max-producers 100")
			case rules == nil:
				err = c.ClearRules(ctx, queue.Name)
			default:
				err = c.SetRules(ctx, queue.Name, *rules)
			}
			if err != nil {
				return err
			}
			return a.print(rules, describeRules(rules).String())
		})),
	}
	cmd.Flags().SortFlags = false
	for _, flag := range flags.all() {
		flag.value.parse = flag.parse
		cmd.Flags().Var(flag.value, flag.name, flag.usage)
	}
	return cmd
}

func (a *app) scaleShowCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "show QUEUE",
		Short:             "Show a queue's scaling rules",
		Example:           "  roqctl scale show orders\n  roqctl scale show orders --json | jq .queue.producers",
		ValidArgsFunction: a.complete(queueNames),
		RunE: a.connected(withQueue(func(_ context.Context, _ *client.Client, queue client.Queue, _ []string) error {
			return a.print(queue.Rules, describeRules(queue.Rules).String())
		})),
	}
}

func (a *app) scaleClearCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "clear QUEUE",
		Short:             "Remove a queue's scaling rules; it keeps the Exchanges that it has",
		Example:           "  roqctl scale clear orders",
		ValidArgsFunction: a.complete(queueNames),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			if err := c.ClearRules(ctx, args[0]); err != nil {
				return err
			}
			return a.print(changeReport{Queue: args[0], Result: "rules cleared"}, fmt.Sprintf("cleared the scaling rules of queue %s\n", args[0]))
		}),
	}
}
