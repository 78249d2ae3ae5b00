package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/client"
)

const noQueues = "There are no queues. Make one with 'roqctl queue create NAME'."

func (a *app) queueCreateCommand() *cobra.Command {
	var (
		config      client.QueueConfig
		storage     storageFlags
		keyed       keyedFlags
		ifNotExists bool
	)
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Create a queue with one Exchange, and start it",
		Long: `Create a queue with one Exchange, and start it. It keeps its kind for life:

  transient  stores nothing, and is the default
  --durable  stores its messages, for replay and for jobs that are tried again
  --keyed    is durable, and gives each key one order, whoever publishes it. It stores a message with
             a repeated ID once, and can run each key's jobs in order and keep its last value

--key-parts, --dedupe-window and --keep-last cannot be changed later.`,
		Example: `  roqctl queue create orders
  roqctl queue create orders --durable --max-age 30d
  roqctl queue create orders --durable --if-not-exists
  roqctl queue create orders --keyed --key-parts 2 --keep-last
  roqctl queue create orders --host 10.0.0.2 --no-plain-ports`,
		ValidArgsFunction: cobra.NoFileCompletions,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if keyed.keyed && (cmd.Flags().Changed("durable") && !storage.durable || cmd.Flags().Changed("no-plain-ports") && !config.NoPlainPorts) {
				return errors.New("a keyed queue is always durable, and has no plain ports")
			}
			var keyedErr, storageErr error
			storage.durable = storage.durable || keyed.keyed
			config.Keyed, keyedErr = keyed.forNewQueue(cmd.Flags().Changed)
			config.Storage, storageErr = storage.forNewQueue()
			return cmp.Or(keyedErr, storageErr)
		},
		RunE: a.replying(func(ctx context.Context, c *client.Client, args []string) (reply, error) {
			config.Name = args[0]
			err := c.CreateQueue(ctx, config)
			if ifNotExists && errors.Is(err, client.ErrQueueExists) {
				return a.keepQueue(ctx, c, config)
			}
			if err != nil {
				return reply{}, err
			}
			if config.Storage != nil {
				return a.storageChange(ctx, c, config.Name, "created"), nil
			}
			return queueChange(config.Name, "created"), nil
		}),
	}
	a.addHostFlag(cmd, &config.Host)
	cmd.Flags().BoolVar(&config.NoPlainPorts, "no-plain-ports", false, "open no ports for plain ZeroMQ sockets and KPIs")
	cmd.Flags().BoolVar(&storage.durable, "durable", false, "store the messages on disk, and confirm each once most replicas have it")
	cmd.Flags().BoolVar(&ifNotExists, "if-not-exists", false, "succeed and change nothing if the queue exists, unless it is of another kind")
	keyed.add(cmd)
	storage.addReplicas(cmd)
	storage.addRetention(cmd)
	return cmd
}

// keepQueue answers --if-not-exists for a name that is taken.
func (a *app) keepQueue(ctx context.Context, c *client.Client, config client.QueueConfig) (reply, error) {
	config.IfNotExists = true // The client refuses a queue of another kind.
	if err := c.CreateQueue(ctx, config); err != nil {
		return reply{}, err
	}
	queue, err := c.Queue(ctx, config.Name)
	if err != nil {
		return reply{}, err
	}
	if config.Storage != nil && queue.Storage != nil && storageDiffers(*config.Storage, *queue.Storage) {
		a.notef("warning: the queue has other settings than those given, and keeps them: see 'roqctl queue show %s' and 'roqctl queue set'", queue.Name)
	}
	if config.Keyed != nil && isKeyed(queue) && keyedDiffers(*config.Keyed, *queue.Keyed) {
		a.notef("warning: the queue %s, which is not what was given, and cannot be changed", describeKeyed(*queue.Keyed))
	}
	report := changeReport{Queue: queue.Name, Result: "exists", Storage: queue.Storage, Keyed: queue.Keyed}
	return replyf(report, "queue %s exists already\n", queue.Name), nil
}

// storageDiffers reports whether a setting that was given is not the one that a queue has.
func storageDiffers(given, has client.Storage) bool {
	return differs(given.Replicas, has.Replicas) || differs(given.MaxAgeMillis, has.MaxAgeMillis) ||
		differs(given.MaxBytes, has.MaxBytes) || differs(given.WhenFull, has.WhenFull)
}

func differs[T comparable](given, has T) bool { return cmp.Or(given, has) != has }

// removeQueue asks first if the queue is durable.
func (a *app) removeQueue(c *client.Client, ctx context.Context, name string) error { //nolint:revive // It has the shape of a method of the client.
	if !a.yes {
		queue, err := c.Queue(ctx, name)
		if err == nil && isDurable(queue) {
			err = a.confirmDeletion(ctx, c, queue, 0)
		}
		if err != nil {
			return err
		}
	}
	return c.RemoveQueue(ctx, name)
}

// changeByName is a method of the client that changes the queue or the host of a name.
type changeByName func(c *client.Client, ctx context.Context, name string) error

// queueChangeCommand makes a command that needs only a queue's name.
func (a *app) queueChangeCommand(verb, short, done string, change changeByName) *cobra.Command {
	return &cobra.Command{
		Use:     verb + " NAME",
		Short:   short,
		Example: "  roqctl queue " + verb + " orders",
		RunE: a.replying(func(ctx context.Context, c *client.Client, args []string) (reply, error) {
			return queueChange(args[0], done), change(c, ctx, args[0])
		}),
	}
}

// changeReport is the JSON of a command that changed a queue.
type changeReport struct {
	Queue   string          `json:"queue"`
	Group   string          `json:"group,omitempty"`
	Value   string          `json:"value,omitempty"`
	Result  string          `json:"result"`
	Storage *client.Storage `json:"storage,omitempty"`
	Keyed   *client.Keyed   `json:"keyed,omitempty"`
	Keys    *client.KeyMap  `json:"keys,omitempty"`
}

func queueChange(queue, done string) reply {
	return replyf(changeReport{Queue: queue, Result: done}, "%s queue %s\n", done, queue)
}

func (a *app) queueListCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Short:   "List the queues",
		Example: "  roqctl queue list\n  roqctl queue list --json | jq -r '.[].name'",
		RunE: a.replying(func(ctx context.Context, c *client.Client, _ []string) (reply, error) {
			queues, err := c.Queues(ctx)
			stats := map[string]client.QueueStats{}
			if slices.ContainsFunc(queues, isDurable) {
				all, _ := c.AllStats(ctx) // Without the figures, the amounts show as unknown.
				for _, figures := range all {
					stats[figures.Name] = figures
				}
			}
			reports, reasons := make([]queueReport, len(queues)), ""
			for i, q := range queues {
				reports[i] = queueReport{q, storedIn(q, stats[q.Name], 0)}
				if isUnhealthy(q.Health) {
					reasons += fmt.Sprintf("%s is %s: %s\n", q.Name, q.Health, escape(q.Reason))
				}
			}
			return listReply(reports, queueTable(reports).String()+reasons, noQueues), err
		}),
	}
}

type queueReport struct {
	client.Queue
	Stored *stored `json:"stored,omitempty"`
}

// queueDetails is the JSON of one queue.
type queueDetails struct {
	queueReport
	// HeldBy names the group with the oldest unfinished job, for which retention waits.
	HeldBy string `json:"held_by,omitempty"`
	// Subscribers takes the place of the queue's bare names.
	Subscribers []subscriberReport `json:"subscribers,omitempty"`
}

func isDurable(q client.Queue) bool { return q.Storage != nil }

// queueTable has the columns of durable and of keyed queues only if there is such a queue.
func queueTable(queues []queueReport) table {
	rows := table{{"NAME", "HEALTH", "HOST", "EXCHANGES", "MONITOR", "REPLICAS", "STORED", "KIND"}}
	var anyDurable, anyKeyed bool
	for _, q := range queues {
		anyDurable, anyKeyed = anyDurable || isDurable(q.Queue), anyKeyed || isKeyed(q.Queue)
		rows.add(q.Name, q.Health, q.Host, len(q.Exchanges), cmp.Or(q.Monitor, "-"), describeReplicas(q.Queue), q.Stored, kindOf(q.Queue))
	}
	if !anyDurable {
		rows.deleteColumn("REPLICAS")
		rows.deleteColumn("STORED")
	}
	if !anyKeyed {
		rows.deleteColumn("KIND")
	}
	return rows
}

func (a *app) queueShowCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "show NAME",
		Short:   "Show a queue's Exchanges, ports, replicas, key ranges, groups, named subscribers and scaling rules",
		Example: "  roqctl queue show orders\n  roqctl queue show orders --json | jq -r '.exchanges[].front'",
		RunE: a.connected(withQueue(func(ctx context.Context, c *client.Client, queue client.Queue, _ []string) error {
			var stats client.QueueStats
			if queue.Running {
				stats, _ = c.Stats(ctx, queue.Name) // Without the figures, the amounts show as unknown.
			}
			report, text := queueDetails{queueReport: queueReport{queue, storedIn(queue, stats, 0)}}, describeQueue(queue, stats)
			groups := groupReports(queue, stats)
			if len(groups) > 0 {
				text += "\n" + groupTable(groups, "GROUP").String()
			}
			var subscribers table
			report.Subscribers, subscribers = describeSubscribers(queue, stats)
			if len(report.Subscribers) > 0 {
				text += "\n" + subscribers.String()
			}
			if holder := logHolder(groups); holder != nil {
				report.HeldBy = holder.Name
				text += holder.describeHold(queue.Name)
			}
			text += describeHeldKeys(queue.Name, groups...)
			return a.print(report, text)
		})),
	}
}

// exchangeState returns the Exchange's health in place of its desired state if it is not known to run.
func exchangeState(x client.Exchange) string {
	if x.State != client.ExchangeStarting && (x.Health == client.HealthUnavailable || x.Health == client.HealthUnknown) {
		return string(x.Health)
	}
	return string(x.State)
}

func describeQueue(q client.Queue, stats client.QueueStats) string {
	monitor := cmp.Or(q.Monitor, "-")
	if !q.PlainPorts {
		monitor = "no plain ports"
	}
	facts := table{
		{"Name:", q.Name},
		{"Kind:", kindOf(q)},
		{"Health:", fmt.Sprintf("%s: %s", q.Health, escape(q.Reason))},
		{"Host:", q.Host},
		{"Monitor:", monitor},
	}
	if isDurable(q) {
		facts.add("Replicas:", describeReplicas(q))
		facts.add("Keeps:", describeRetention(*q.Storage))
		amount, delayed, expired := storedIn(q, stats, 0), "-", "-"
		if amount != nil {
			delayed, expired = strconv.FormatInt(amount.Delayed, 10), strconv.FormatInt(amount.Expired, 10)
		}
		facts.add("Stored:", amount)
		facts.add("Delayed:", delayed)
		facts.add("Expired:", expired)
	}
	if isKeyed(q) {
		facts = append(facts, keyedFacts(q, stats)...)
	}
	facts = append(facts, describeRules(q.Rules)...)
	exchanges := table{{"EXCHANGE", "STATE", "HOST", "FRONT", "BACK"}}
	for _, x := range q.Exchanges {
		exchanges.add(x.ID, exchangeState(x), x.Host, cmp.Or(x.Front, "-"), cmp.Or(x.Back, "-"))
	}
	if !isDurable(q) {
		return facts.String() + "\n" + exchanges.String()
	}
	exchanges[0] = []string{"EXCHANGE", "STATE", "LEADER", "FRONT", "BACK", "STORED"}
	for i, x := range q.Exchanges {
		exchanges[i+1] = append(exchanges[i+1], storedIn(q, stats, x.ID).String())
	}
	text := facts.String() + "\n"
	if isKeyed(q) {
		text += describeRanges(q, stats) + "\n"
	}
	return text + exchanges.String() + "\n" + replicaTable(q).String()
}
