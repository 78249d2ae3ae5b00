package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
)

func (a *app) queueCommand() *cobra.Command {
	return group("queue", "Create, inspect, stop and remove queues", "  roqctl queue create orders\n  roqctl queue list",
		a.queueCreateCommand(), a.queueSetCommand(), a.queueListCommand(), a.queueShowCommand(), a.queueRemoveCommand(),
		a.queueVerifyCommand(), a.queueSalvageCommand(),
		a.queueChangeCommand("stop", "Stop a queue, which keeps its name and ports", "stopped", (*client.Client).StopQueue),
		a.queueChangeCommand("start", "Start a stopped queue", "started", (*client.Client).StartQueue))
}

func (a *app) queueCreateCommand() *cobra.Command {
	var (
		config  client.QueueConfig
		storage storageFlags
	)
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Create a queue with one Exchange, and start it",
		Example: `  roqctl queue create orders
  roqctl queue create orders --durable --max-age 30d
  roqctl queue create orders --host 10.0.0.2 --no-plain-ports`,
		Args: takes(1, 1),
		PreRunE: func(*cobra.Command, []string) (err error) {
			config.Storage, err = storage.forNewQueue()
			return err
		},
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			config.Name = args[0]
			if err := c.CreateQueue(ctx, config); err != nil {
				return err
			}
			if config.Storage != nil {
				return a.printStorageChange(ctx, c, config.Name, "created")
			}
			return a.printChange(config.Name, "created")
		}),
	}
	a.addHostFlag(cmd, &config.Host)
	cmd.Flags().BoolVar(&config.NoPlainPorts, "no-plain-ports", false, "open no ports for plain ZeroMQ sockets and KPIs")
	cmd.Flags().BoolVar(&storage.durable, "durable", false, "store the messages on disk, and confirm each once most replicas have it")
	storage.addReplicas(cmd)
	storage.addRetention(cmd)
	return cmd
}

func (a *app) queueRemoveCommand() *cobra.Command {
	var yes bool
	remove := func(c *client.Client, ctx context.Context, name string) error {
		if !yes {
			queue, err := c.Queue(ctx, name)
			if err == nil && queue.Storage != nil {
				err = a.confirmDeletion(ctx, c, queue, 0)
			}
			if err != nil {
				return err
			}
		}
		return c.RemoveQueue(ctx, name)
	}
	cmd := a.queueChangeCommand("remove", "Remove a queue, running or stopped, and what it stores", "removed", remove)
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask before deleting a durable queue's messages")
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
	Queue   string             `json:"queue"`
	Group   string             `json:"group,omitempty"`
	Value   string             `json:"value,omitempty"`
	Result  string             `json:"result"`
	Storage *bsonproto.Storage `json:"storage,omitempty"`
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
			stats := map[string]bsonproto.QueueStats{}
			if slices.ContainsFunc(queues, isDurable) {
				all, _ := c.AllStats(ctx) // without them, the amounts show as unknown
				for _, figures := range all {
					stats[figures.Name] = figures
				}
			}
			reports := make([]queueReport, len(queues))
			for i, q := range queues {
				reports[i] = queueReport{q, storedIn(q, stats[q.Name], 0)}
			}
			text := queueTable(reports, slices.ContainsFunc(queues, isDurable)).String()
			for _, q := range queues {
				if isAiling(q.Health) {
					text += fmt.Sprintf("%s is %s: %s\n", q.Name, q.Health, escape(q.Reason))
				}
			}
			return a.print(reports, text)
		}),
	}
}

// queueReport is the JSON of a queue.
type queueReport struct {
	bsonproto.Queue
	Stored *stored `json:"stored,omitempty"`
}

func isDurable(q bsonproto.Queue) bool { return q.Storage != nil }

func queueTable(queues []queueReport, withStorage bool) table {
	rows := table{{"NAME", "HEALTH", "HOST", "EXCHANGES", "MONITOR"}}
	if withStorage {
		rows[0] = append(rows[0], "REPLICAS", "STORED")
	}
	for _, q := range queues {
		row := []string{q.Name, string(q.Health), q.Host, strconv.Itoa(len(q.Exchanges)), cmp.Or(q.Monitor, "-")}
		if withStorage {
			row = append(row, describeCopies(q.Queue), q.Stored.String())
		}
		rows = append(rows, row)
	}
	return rows
}

func (a *app) queueShowCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "show NAME",
		Short:             "Show a queue's Exchanges, ports, replicas and scaling rules",
		Example:           "  roqctl queue show orders\n  roqctl queue show orders --json | jq -r '.exchanges[].front'",
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeQueue,
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			queue, err := c.Queue(ctx, args[0])
			if err != nil {
				return err
			}
			stats := storageStats(ctx, c, queue)
			return a.print(queueReport{queue, storedIn(queue, stats, 0)}, describeQueue(queue, stats))
		}),
	}
}

// exchangeState does not call an Exchange running that only should be.
func exchangeState(x bsonproto.Exchange) string {
	if x.State != bsonproto.ExchangeStarting && (x.Health == bsonproto.HealthUnavailable || x.Health == bsonproto.HealthUnknown) {
		return string(x.Health)
	}
	return string(x.State)
}

func describeQueue(q bsonproto.Queue, stats bsonproto.QueueStats) string {
	monitor := cmp.Or(q.Monitor, "-")
	if !q.PlainPorts {
		monitor = "no plain ports"
	}
	facts := table{
		{"Name:", q.Name},
		{"Health:", fmt.Sprintf("%s: %s", q.Health, escape(q.Reason))},
		{"Host:", q.Host},
		{"Monitor:", monitor},
	}
	if isDurable(q) {
		facts = append(facts, table{
			{"Replicas:", describeCopies(q)},
			{"Keeps:", describeRetention(*q.Storage)},
			{"Stored:", storedIn(q, stats, 0).String()},
		}...)
	}
	facts = append(facts, describeRules(q.Rules)...)
	exchanges := table{{"EXCHANGE", "STATE", "HOST", "FRONT", "BACK"}}
	for _, x := range q.Exchanges {
		exchanges = append(exchanges, []string{strconv.Itoa(x.ID), exchangeState(x), x.Host, cmp.Or(x.Front, "-"), cmp.Or(x.Back, "-")})
	}
	if !isDurable(q) {
		return facts.String() + "\n" + exchanges.String()
	}
	exchanges[0] = append(exchanges[0], "STORED")
	for i, x := range q.Exchanges {
		exchanges[i+1] = append(exchanges[i+1], storedIn(q, stats, x.ID).String())
	}
	return facts.String() + "\n" + exchanges.String() + "\n" + replicaTable(q).String()
}
