package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/client"
)

func (a *app) subscriberListCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "list QUEUE",
		Short: "List a queue's named subscribers, and how far each is behind",
		Long: `List the names under which a durable queue keeps positions.

LAG counts the stored messages after the position, whether or not the subscriber takes their keys.
MISSED counts those that retention or a purge has deleted unread, until the subscriber gets that gap.`,
		Example: "  roqctl subscriber list orders\n  roqctl subscriber list orders --json | jq '.[] | select(.lag > 1000).name'",
		RunE: a.replying(func(ctx context.Context, c *client.Client, args []string) (reply, error) {
			named, err := c.Subscribers(ctx, args[0])
			rows := table{subscriberColumns("NAME")}
			for _, s := range named {
				rows = append(rows, subscriberRow(s))
			}
			return listReply(append([]client.NamedSubscriberStats{}, named...), rows.String(),
				fmt.Sprintf("There are no named subscribers. Make one with 'roqctl sub %s --name NAME'.", args[0])), err
		}),
	}
}

func subscriberColumns(nameHeader string) []string {
	return []string{nameHeader, "LAG", "ATTACHED", "STANDBYS", "MISSED"}
}

func subscriberRow(s client.NamedSubscriberStats) []string {
	if s.Unknown {
		return []string{s.Name, "-", "-", "-", "-"}
	}
	attached := "no"
	if s.Attached {
		attached = "yes"
	}
	return []string{s.Name, strconv.FormatInt(s.Lag, 10), attached, strconv.Itoa(s.Standbys), strconv.FormatInt(s.Missed, 10)}
}

// subscriberReport is the JSON of a named subscriber in its queue. It has no figures unless every Exchange reports.
type subscriberReport struct {
	Name     string `json:"name"`
	Lag      *int64 `json:"lag,omitempty"`
	Attached *bool  `json:"attached,omitempty"`
	Missed   int64  `json:"missed,omitempty"`
}

// describeSubscribers joins a queue's named subscribers with their figures.
func describeSubscribers(queue client.Queue, stats client.QueueStats) (reports []subscriberReport, rows table) {
	rows = table{subscriberColumns("SUBSCRIBER")}
	for _, s := range queue.Subscribers {
		at := slices.IndexFunc(stats.Named, func(figures client.NamedSubscriberStats) bool { return figures.Name == s.Name })
		if at < 0 || stats.Unknown || stats.Named[at].Unknown {
			reports = append(reports, subscriberReport{Name: s.Name})
			rows = append(rows, subscriberRow(client.NamedSubscriberStats{Name: s.Name, Unknown: true}))
			continue
		}
		figures := stats.Named[at]
		reports = append(reports, subscriberReport{s.Name, &figures.Lag, &figures.Attached, figures.Missed})
		rows = append(rows, subscriberRow(figures))
	}
	return reports, rows
}

// subscriberChangeReport is the JSON of a command that changed a named subscriber.
type subscriberChangeReport struct {
	Queue      string `json:"queue"`
	Subscriber string `json:"subscriber"`
	Result     string `json:"result"`
}

func (a *app) subscriberRewindCommand() *cobra.Command {
	var to rewindFlag
	cmd := &cobra.Command{
		Use:   "rewind QUEUE NAME --to WHERE",
		Short: "Have a named subscriber read again from an earlier point, or skip ahead",
		Long: `Move a named subscriber's position. It asks first. A program that reads under the name goes on from there.

If retention has passed that point, the subscriber begins with the oldest message that is left.`,
		Example: "  roqctl subscriber rewind orders audit --to 2h\n  roqctl subscriber rewind orders audit --to start --yes",
		PreRunE: func(*cobra.Command, []string) error { return to.check() },
		RunE: a.replying(func(ctx context.Context, c *client.Client, args []string) (reply, error) {
			if err := a.confirmForSubscriber(ctx, c, args, describeRewind(args[1], to.text)); err != nil {
				return reply{}, err
			}
			err := c.RewindSubscriber(ctx, args[0], args[1], to.start)
			if errors.Is(err, client.ErrTrimmed) {
				a.notef("warning: retention has passed %s, so the subscriber begins with the oldest message that is left", to.text)
				err = nil
			}
			report := subscriberChangeReport{args[0], args[1], "rewound"}
			return replyf(report, "rewound subscriber %s of queue %s to %s\n", args[1], args[0], to.text), checkWithSubscriberList(err, args[0])
		}),
	}
	to.add(cmd)
	return a.withYesFlag("do not ask first", cmd)
}

func describeRewind(name, to string) string {
	switch to {
	case "now":
		return fmt.Sprintf("this makes subscriber %s skip all that it has not read", name)
	case "start":
		return fmt.Sprintf("this makes subscriber %s read all stored messages again", name)
	}
	return fmt.Sprintf("this makes subscriber %s read again from %s, and skip any message before then that it has not read", name, to)
}

func (a *app) subscriberRemoveCommand() *cobra.Command {
	return a.withYesFlag("do not ask first", &cobra.Command{
		Use:     "remove QUEUE NAME",
		Short:   "Remove a named subscriber, with its position",
		Long:    "Remove a named subscriber, with its position. It asks first. The programs that read under the name stop.",
		Example: "  roqctl subscriber remove orders audit",
		RunE: a.replying(func(ctx context.Context, c *client.Client, args []string) (reply, error) {
			warning := fmt.Sprintf("this deletes the position of subscriber %s, and stops the programs that read under that name", args[1])
			if err := a.confirmForSubscriber(ctx, c, args, warning); err != nil {
				return reply{}, err
			}
			report := subscriberChangeReport{Queue: args[0], Subscriber: args[1], Result: "removed"}
			err := c.RemoveSubscriber(ctx, args[0], args[1])
			return replyf(report, "removed subscriber %s of queue %s\n", args[1], args[0]), checkWithSubscriberList(err, args[0])
		}),
	})
}

// checkWithSubscriberList names the command that tells whether a change to a subscriber was made.
func checkWithSubscriberList(err error, queue string) error {
	if err == nil {
		return nil
	}
	return shownBy{err, "roqctl subscriber list " + queue}
}

// confirmForSubscriber asks only about a subscriber that exists, and adds its lag to the warning.
func (a *app) confirmForSubscriber(ctx context.Context, c *client.Client, args []string, warning string) error {
	queue, err := durableQueue(ctx, c, args[0], "keeps no subscriber's position")
	if err != nil {
		return err
	}
	reports, _ := describeSubscribers(queue, storageStats(ctx, c, queue))
	at := slices.IndexFunc(reports, func(s subscriberReport) bool { return s.Name == args[1] })
	if at < 0 {
		return fmt.Errorf("%w: %q", client.ErrNoSubscriber, args[1])
	}
	if lag := reports[at].Lag; lag != nil {
		warning += fmt.Sprintf(" (its lag is %d now)", *lag)
	}
	return a.confirm(ctx, warning)
}
