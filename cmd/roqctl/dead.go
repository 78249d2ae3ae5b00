package main

import (
	"context"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/roq-go/roq/client"
)

func (a *app) deadCommand() *cobra.Command {
	return parentCommand("dead", "List, retry and purge the jobs that used up their attempts",
		"  roqctl group dead list orders mail\n  roqctl group dead retry orders mail",
		a.deadListCommand(), a.withYesFlag("do not ask first", a.deadChangeCommand("purge", "Delete all dead jobs", "purged", a.purgeDead)),
		a.deadChangeCommand("retry", "Give all dead jobs to the workers again", "retried", (*client.Client).RetryDead))
}

type deadJobReport struct {
	messageReport
	Exchange int    `json:"exchange"`
	Offset   int64  `json:"offset"`
	Attempts int    `json:"attempts"`
	Error    string `json:"error"`
}

func (a *app) deadListCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "list QUEUE GROUP",
		Short:             "List the dead jobs with their last errors; --json adds the payloads",
		Example:           "  roqctl group dead list orders mail\n  roqctl group dead list orders mail --json | jq -r '.[].payload'",
		ValidArgsFunction: a.complete(queueNames, groupNames),
		RunE: a.replying(func(ctx context.Context, c *client.Client, args []string) (reply, error) {
			jobs, err := c.DeadJobs(ctx, args[0], args[1])
			reports, rows := []deadJobReport{}, table{{"EXCHANGE", "OFFSET", "KEY", "SIZE", "ATTEMPTS", "ERROR"}}
			for _, job := range jobs {
				reports = append(reports, deadJobReport{newMessageReport(job.Message), job.Exchange, job.Offset, job.Attempts, job.Error})
				rows.add(job.Exchange, job.Offset, escape(string(job.Key)), humanBytes(int64(len(job.Payload))), job.Attempts, escape(job.Error))
			}
			return listReply(reports, rows.String(), "There are no dead jobs."), err
		}),
	}
}

func (a *app) purgeDead(c *client.Client, ctx context.Context, queue, group string) (int, error) { //nolint:revive // It has the shape of a method of the client.
	if _, err := findGroup(ctx, c, queue, group); err != nil {
		return 0, err
	}
	if err := a.confirm(ctx, "this deletes all dead jobs of group "+group); err != nil {
		return 0, err
	}
	return c.PurgeDead(ctx, queue, group)
}

// deadChangeReport is the JSON of a retry or a purge.
type deadChangeReport struct {
	changeReport
	Jobs int `json:"jobs"`
}

func (a *app) deadChangeCommand(verb, short, done string, change func(*client.Client, context.Context, string, string) (int, error)) *cobra.Command {
	return &cobra.Command{
		Use:               verb + " QUEUE GROUP",
		Short:             short,
		Example:           "  roqctl group dead " + verb + " orders mail",
		ValidArgsFunction: a.complete(queueNames, groupNames),
		RunE: a.replying(func(ctx context.Context, c *client.Client, args []string) (reply, error) {
			jobs, err := change(c, ctx, args[0], args[1])
			report := deadChangeReport{changeReport{Queue: args[0], Group: args[1], Result: done}, jobs}
			return replyf(report, "%s %s\n", done, english.Plural(jobs, "dead job", "")), err
		}),
	}
}
