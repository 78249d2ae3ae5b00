package main

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
)

func (a *app) queueCommand() *cobra.Command {
	remove := a.queueChangeCommand("remove", "Remove a queue, running or stopped", "removed", (*client.Client).RemoveQueue)
	remove.Flags().BoolP("yes", "y", false, "never ask for confirmation; a transient queue stores nothing, and needs none")
	return group("queue", "Create, inspect, stop and remove queues", "  roqctl queue create orders\n  roqctl queue list",
		a.queueCreateCommand(), a.queueListCommand(), a.queueShowCommand(), remove,
		a.queueChangeCommand("stop", "Stop a queue, which keeps its name and ports", "stopped", (*client.Client).StopQueue),
		a.queueChangeCommand("start", "Start a stopped queue", "started", (*client.Client).StartQueue))
}

func (a *app) queueCreateCommand() *cobra.Command {
	var config client.QueueConfig
	cmd := &cobra.Command{
		Use:     "create NAME",
		Short:   "Create a queue with one Exchange, and start it",
		Example: "  roqctl queue create orders\n  roqctl queue create orders --host 10.0.0.2 --no-plain-ports",
		Args:    takes(1, 1),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			config.Name = args[0]
			if err := c.CreateQueue(ctx, config); err != nil {
				return err
			}
			return a.printChange(config.Name, "created")
		}),
	}
	a.addHostFlag(cmd, &config.Host)
	cmd.Flags().BoolVar(&config.NoPlainPorts, "no-plain-ports", false, "open no ports for plain ZeroMQ sockets and KPIs")
	return cmd
}

// queueChangeCommand makes a command that needs only a queue's name.
func (a *app) queueChangeCommand(verb, short, done string, change func(*client.Client, context.Context, string) error) *cobra.Command {
	return &cobra.Command{
		Use:               verb + " NAME",
		Short:             short,
		Example:           "  roqctl queue " + verb + " orders",
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeQueue,
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			if err := change(c, ctx, args[0]); err != nil {
				return err
			}
			return a.printChange(args[0], done)
		}),
	}
}

// changeReport is the JSON of a command that changed a queue.
type changeReport struct {
	Queue  string `json:"queue"`
	Result string `json:"result"`
}

func (a *app) printChange(queue, done string) error {
	return a.print(changeReport{Queue: queue, Result: done}, fmt.Sprintf("%s queue %s\n", done, queue))
}

func (a *app) queueListCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List the queues",
		Example: "  roqctl queue list\n  roqctl queue list --json | jq -r '.[].name'",
		Args:    takes(0, 0),
		RunE: a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
			queues, err := c.Queues(ctx)
			if err != nil {
				return err
			}
			if len(queues) == 0 && !a.json {
				a.notef("There are no queues. Make one with 'roqctl queue create NAME'.")
				return nil
			}
			return a.print(queues, queueTable(queues).String())
		}),
	}
}

func queueTable(queues []bsonproto.Queue) table {
	rows := table{{"NAME", "STATE", "HOST", "EXCHANGES", "MONITOR"}}
	for _, q := range queues {
		rows = append(rows, []string{q.Name, runState(q.Running), q.Host, strconv.Itoa(len(q.Exchanges)), cmp.Or(q.Monitor, "-")})
	}
	return rows
}

func (a *app) queueShowCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "show NAME",
		Short:             "Show a queue's Exchanges, ports and scaling rules",
		Example:           "  roqctl queue show orders\n  roqctl queue show orders --json | jq -r '.exchanges[].front'",
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeQueue,
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			queue, err := c.Queue(ctx, args[0])
			if err != nil {
				return err
			}
			return a.print(queue, describeQueue(queue))
		}),
	}
}

func describeQueue(q bsonproto.Queue) string {
	monitor := cmp.Or(q.Monitor, "-")
	if !q.PlainPorts {
		monitor = "no plain ports"
	}
	facts := table{
		{"Name:", q.Name},
		{"State:", runState(q.Running)},
		{"Host:", q.Host},
		{"Monitor:", monitor},
	}
	facts = append(facts, describeRules(q.Rules)...)
	exchanges := table{{"EXCHANGE", "STATE", "HOST", "FRONT", "BACK"}}
	for _, x := range q.Exchanges {
		exchanges = append(exchanges, []string{strconv.Itoa(x.ID), string(x.State), x.Host, cmp.Or(x.Front, "-"), cmp.Or(x.Back, "-")})
	}
	return facts.String() + "\n" + exchanges.String()
}
