package main

import (
	"context"
	"fmt"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/roq-go/roq/client"
)

// purgeReport is the JSON of a queue's purge, with the numbers of messages that it deleted.
type purgeReport struct {
	Queue      string `json:"queue"`
	Result     string `json:"result"`
	Messages   int64  `json:"messages"`
	Delayed    int64  `json:"delayed"`
	LastValues int64  `json:"last_values,omitempty"`
}

func (a *app) queuePurgeCommand() *cobra.Command {
	var (
		text   string
		before time.Time
	)
	cmd := &cobra.Command{
		Use:   "purge NAME",
		Short: "Delete a durable queue's messages, and keep the queue",
		Long: `Delete all of a durable queue's messages, including the delayed ones. With --before, delete only those
that were stored before then, and no delayed one. It says how many, and asks first.

The groups' waiting jobs among them are deleted too. Running jobs go on, with their retries, and
dead ones stay. A subscriber that had not read the messages gets a gap. Last values go too, by the time
at which their messages were stored.`,
		Example: "  roqctl queue purge orders\n  roqctl queue purge orders --before 7d\n  roqctl queue purge orders --before 2026-03-01 --yes --json",
		PreRunE: func(*cobra.Command, []string) (err error) {
			before, err = parseBefore(text)
			return err
		},
		RunE: a.replying(func(ctx context.Context, c *client.Client, args []string) (reply, error) {
			if err := a.confirmPurge(ctx, c, args[0], before); err != nil {
				return reply{}, err
			}
			purged, err := c.PurgeQueue(ctx, args[0], before)
			if err != nil && purged != (client.PurgeResult{}) {
				err = fmt.Errorf("purged %s, and then: %w", describePurge(purged), err)
			}
			return replyf(purgeReport{args[0], "purged", purged.Messages, purged.Delayed, purged.LastValues},
				"purged %s of queue %s\n", describePurge(purged), args[0]), err
		}),
	}
	cmd.Flags().Func("before", "delete only what was stored before this `time`: now, an RFC 3339 time, a local date, or how long ago", nonEmpty(&text))
	return a.withYesFlag("do not ask first", cmd)
}

// parseBefore returns the zero time, which purges all, only if no time was given.
func parseBefore(text string) (time.Time, error) {
	switch text {
	case "":
		return time.Time{}, nil
	case "now":
		return time.Now(), nil
	}
	_, before, err := parsePastPlace("before", text)
	if err == nil && before.Unix() <= 0 {
		err = fmt.Errorf("--before %q: nothing was stored before then", text)
	}
	return before, err
}

func describePurge(purged client.PurgeResult) string {
	text := english.Plural(int(purged.Messages), "stored message", "")
	if purged.Delayed > 0 {
		text += " and " + english.Plural(int(purged.Delayed), "delayed message", "")
	}
	if purged.LastValues > 0 {
		text += " and " + english.Plural(int(purged.LastValues), "last value", "")
	}
	return text
}

func (a *app) confirmPurge(ctx context.Context, c *client.Client, name string, before time.Time) error {
	queue, err := durableQueue(ctx, c, name, "stores nothing to purge")
	if err != nil || a.yes {
		return err
	}
	warning := "this deletes all messages of queue " + name
	if !before.IsZero() {
		warning = fmt.Sprintf("this deletes the messages of queue %s from before %s", name, localTime(before))
	}
	// What keeps the messages from being counted would also keep them from being deleted.
	count, err := c.PreviewPurge(ctx, name, before)
	if err != nil {
		return err
	}
	warning += fmt.Sprintf(" (%s now)", describePurge(count))
	if len(queue.Groups) > 0 {
		warning += ", and the waiting jobs among them"
	}
	if len(queue.Subscribers) > 0 {
		warning += "; a named subscriber misses those that it has not read"
	}
	return a.confirm(ctx, warning)
}
