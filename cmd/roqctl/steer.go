package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/roq-go/roq/client"
)

func (a *app) groupSetCommand() *cobra.Command {
	var (
		settings groupFlags
		change   client.GroupChange
	)
	cmd := &cobra.Command{
		Use:   "set QUEUE GROUP",
		Short: "Change a group's settings, while its workers run",
		Long: `Change a group's settings. What is not given stays as it is, and running workers follow the change.

--results '', --dead-to '', --all-results=false and --hold-on-dead=false turn those off. A worker whose own
flags differ from the group's settings does not start, so change its flags too, or leave them out.`,
		Example: "  roqctl group set orders mail --max-attempts 50 --backoff 1s..1h\n  roqctl group set orders mail --dead-to unsent",
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			change = settings.change(cmd)
			if change == (client.GroupChange{}) {
				return errors.New("nothing to change: give --max-attempts, --backoff, --ack-timeout, --results, --all-results, --dead-to or --hold-on-dead")
			}
			return settings.checkChangeable(cmd)
		},
		RunE: a.replying(func(ctx context.Context, c *client.Client, args []string) (reply, error) {
			return groupChange(args[0], args[1], "changed"), checkWithGroupShow(c.SetGroup(ctx, args[0], args[1], change), args)
		}),
	}
	a.addChangeableFlags(cmd, &settings)
	cmd.SetFlagErrorFunc(explainFixedSetting)
	return cmd
}

// explainFixedSetting answers a flag of 'group create' that 'group set' lacks.
func explainFixedSetting(_ *cobra.Command, err error) error {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	switch {
	case ok && unknown.GetSpecifiedName() == "from":
		return errors.New("--from is only for a new group: use 'roqctl group rewind QUEUE GROUP --to WHERE'")
	case ok && unknown.GetSpecifiedName() == "prefix":
		return errors.New("a group's prefixes cannot be changed: create another group")
	case ok && unknown.GetSpecifiedName() == "match":
		return errors.New("a group's patterns cannot be changed: create another group")
	case ok && unknown.GetSpecifiedName() == "ordered":
		return errors.New("whether a group is ordered cannot be changed: create another group")
	}
	return err
}

// checkWithGroupShow names the command that tells whether a change to a group was made.
func checkWithGroupShow(err error, args []string) error {
	if err == nil {
		return nil
	}
	return shownBy{err, fmt.Sprintf("roqctl group show %s %s", args[0], args[1])}
}

// groupChangeCommand makes a command that needs only a group's name.
func (a *app) groupChangeCommand(verb, short, done string, change func(*client.Client, context.Context, string, string) error) *cobra.Command {
	return &cobra.Command{
		Use:     verb + " QUEUE GROUP",
		Short:   short,
		Example: "  roqctl group " + verb + " orders mail",
		RunE: a.replying(func(ctx context.Context, c *client.Client, args []string) (reply, error) {
			return groupChange(args[0], args[1], done), checkWithGroupShow(change(c, ctx, args[0], args[1]), args)
		}),
	}
}

func (a *app) groupPurgeCommand() *cobra.Command {
	return a.withYesFlag("do not ask first", &cobra.Command{
		Use:   "purge QUEUE GROUP",
		Short: "Delete a group's waiting jobs",
		Long: `Delete a group's waiting jobs, including those that wait for a retry. It asks first.

Running and dead jobs stay. So do the messages, for subscribers and other groups.`,
		Example: "  roqctl group purge orders mail\n  roqctl group purge orders mail --yes --json | jq .jobs",
		RunE: a.replying(withStoredGroup(func(ctx context.Context, c *client.Client, g groupReport, args []string) (reply, error) {
			if err := a.confirm(ctx, fmt.Sprintf("this deletes all waiting jobs of group %s (%s)", g.Name, g.countWaiting())); err != nil {
				return reply{}, err
			}
			jobs, err := c.PurgeGroup(ctx, args[0], g.Name)
			return jobsChange(args, "purged", jobs, "waiting job", err)
		})),
	})
}

const uncounted = "they cannot be counted now"

// countWaiting says, for a question, how many jobs wait.
func (g groupReport) countWaiting() string {
	switch {
	case g.Stats == nil:
		return uncounted
	case g.Stats.Estimated:
		return fmt.Sprintf("up to %d now", g.Stats.Waiting)
	}
	return fmt.Sprintf("%d now", g.Stats.Waiting)
}

// countDead says, for a question, how many jobs are dead.
func (g groupReport) countDead() string {
	if g.Stats == nil {
		return uncounted
	}
	return fmt.Sprintf("%d now", g.Stats.Dead)
}

// jobsChangeReport is the JSON of a retry or a purge.
type jobsChangeReport struct {
	changeReport
	Jobs int `json:"jobs"`
}

// jobsChange reports what was done to so many jobs of the group in args, also if an error has ended that.
func jobsChange(args []string, done string, jobs int, noun string, err error) (reply, error) {
	text := done + " " + english.Plural(jobs, noun, "")
	if err != nil && jobs > 0 {
		err = fmt.Errorf("%s, and then: %w", text, err)
	}
	return replyf(jobsChangeReport{changeReport{Queue: args[0], Group: args[1], Result: done}, jobs}, "%s\n", text), err
}

// rewindReport is the JSON of a rewind.
type rewindReport struct {
	changeReport
	// Trimmed says that retention has already deleted some of the messages that were asked for.
	Trimmed bool `json:"trimmed,omitempty"`
}

func (a *app) groupRewindCommand() *cobra.Command {
	var to rewindFlag
	cmd := &cobra.Command{
		Use:   "rewind QUEUE GROUP --to WHERE",
		Short: "Run a group's jobs again from an earlier point, or skip ahead",
		Long: `Make a group go on from another point in its queue. It asks first.

The jobs after that point run again with all their attempts, even those that are done or dead. A job
that is running goes on, and a dead one whose message is no longer stored stays dead.
If the point is ahead of the group, the jobs before it are skipped. Those of them that are dead, or wait
for a retry, stay: 'roqctl group dead purge' and 'roqctl group purge' delete them.

An ordered group on several Exchanges is paused meanwhile, and the rewind first waits for its running jobs.`,
		Example: `  roqctl group rewind orders mail --to 2h
  roqctl group rewind orders mail --to 2026-03-01T12:00:00Z --yes
  roqctl group rewind orders mail --to start`,
		PreRunE: func(*cobra.Command, []string) error { return to.check() },
		RunE: a.replying(withStoredGroup(func(ctx context.Context, c *client.Client, g groupReport, args []string) (reply, error) {
			if err := a.confirmRewind(ctx, c, args[0], g, to.text); err != nil {
				return reply{}, err
			}
			err := c.RewindGroup(ctx, args[0], g.Name, to.start)
			report := rewindReport{changeReport{Queue: args[0], Group: g.Name, Result: "rewound"}, errors.Is(err, client.ErrTrimmed)}
			if report.Trimmed {
				a.notef("warning: retention has passed %s, so the group begins with the oldest message that is left", to.text)
				err = nil
			}
			return replyf(report, "rewound group %s of queue %s to %s\n", g.Name, args[0], to.text), err
		})),
	}
	to.add(cmd)
	return a.withYesFlag("do not ask first", cmd)
}

func (a *app) confirmRewind(ctx context.Context, c *client.Client, queueName string, g groupReport, to string) error {
	if to == "now" {
		return a.confirm(ctx, fmt.Sprintf("this skips the waiting jobs of group %s (%s), except those that wait for a retry", g.Name, g.countWaiting()))
	}
	queue, err := c.Queue(ctx, queueName)
	if err != nil {
		return err
	}
	count := uncounted
	if amount := storedIn(queue, storageStats(ctx, c, queue), 0); amount != nil {
		count = fmt.Sprintf("up to %d now", amount.Messages)
	}
	warning := fmt.Sprintf("this runs the jobs of group %s again from %s, even those that are done or dead, if their messages are still stored (%s)", g.Name, to, count)
	if to != "start" {
		warning += ", and skips any before then that it has not reached"
	}
	return a.confirm(ctx, warning)
}
