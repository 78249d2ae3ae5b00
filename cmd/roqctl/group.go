package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/units"
)

func (a *app) groupCreateCommand() *cobra.Command {
	var settings groupFlags
	cmd := &cobra.Command{
		Use:               "create QUEUE GROUP",
		Short:             "Create a group, whose jobs are kept until its workers come",
		Example:           "  roqctl group create orders mail\n  roqctl group create orders tax --prefix eu. --from now --results taxed",
		ValidArgsFunction: a.complete(queueNames),
		PreRunE:           func(cmd *cobra.Command, _ []string) error { return settings.check(cmd) },
		RunE: a.replying(func(ctx context.Context, c *client.Client, args []string) (reply, error) {
			names, err := groupNames(ctx, c, args)
			if err != nil {
				return reply{}, err
			}
			if slices.Contains(names, args[1]) {
				return reply{}, fmt.Errorf("group %q exists: choose another name, or see 'roqctl group show %s %[1]s'", args[1], args[0])
			}
			return groupChange(args[0], args[1], "created"), c.CreateGroup(ctx, settings.config(args[0], args[1]))
		}),
	}
	a.addGroupFlags(cmd, &settings)
	return cmd
}

func (a *app) groupListCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "list QUEUE",
		Short:   "List a queue's groups and their jobs",
		Example: "  roqctl group list orders\n  roqctl group list orders --json | jq '.[].stats.waiting'",
		RunE: a.replying(func(ctx context.Context, c *client.Client, args []string) (reply, error) {
			groups, err := groupsOf(ctx, c, args[0])
			rows := table{{"NAME", "WAITING", "IN FLIGHT", "DEAD", "WORKERS", "OLDEST"}}
			for _, g := range groups {
				rows = append(rows, append([]string{g.Name}, g.figures()...))
			}
			return listReply(groups, rows.String(), fmt.Sprintf("There are no groups. Make one with 'roqctl work %s GROUP -- COMMAND'.", args[0])), err
		}),
	}
}

func (a *app) groupShowCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "show QUEUE GROUP",
		Short:   "Show a group's settings and jobs",
		Example: "  roqctl group show orders mail",
		RunE: a.replying(func(ctx context.Context, c *client.Client, args []string) (reply, error) {
			g, err := findGroup(ctx, c, args[0], args[1])
			return reply{value: g, text: g.facts().String()}, err
		}),
	}
}

func (a *app) groupRemoveCommand() *cobra.Command {
	return a.withYesFlag("do not ask first", &cobra.Command{
		Use:     "remove QUEUE GROUP",
		Short:   "Remove a group, with its progress and its dead jobs",
		Example: "  roqctl group remove orders mail",
		RunE: a.replying(func(ctx context.Context, c *client.Client, args []string) (reply, error) {
			g, err := findGroup(ctx, c, args[0], args[1])
			if err == nil {
				err = a.confirm(ctx, fmt.Sprintf("this deletes the progress and the dead jobs of group %s, and stops its workers", g.Name))
			}
			if err != nil {
				return reply{}, err
			}
			return groupChange(args[0], g.Name, "removed"), c.RemoveGroup(ctx, args[0], g.Name)
		}),
	})
}

func groupChange(queue, name, done string) reply {
	return replyf(changeReport{Queue: queue, Group: name, Result: done}, "%s group %s of queue %s\n", done, name, queue)
}

// groupReport is the JSON of a group. It has no figures unless every Exchange reports.
type groupReport struct {
	client.Group
	Stats *client.GroupStats `json:"stats,omitempty"`
}

func groupsOf(ctx context.Context, c *client.Client, name string) ([]groupReport, error) {
	queue, err := c.Queue(ctx, name)
	if err != nil {
		return nil, err
	}
	var stats []client.GroupStats
	if all := storageStats(ctx, c, queue); !all.Unknown { // A sum that lacks an Exchange would be too low.
		stats = all.Groups
	}
	reports := make([]groupReport, len(queue.Groups))
	for i, g := range queue.Groups {
		reports[i].Group = g
		if at := slices.IndexFunc(stats, func(s client.GroupStats) bool { return s.Name == g.Name }); at >= 0 {
			reports[i].Stats = &stats[at]
		}
	}
	return reports, nil
}

func findGroup(ctx context.Context, c *client.Client, queue, name string) (groupReport, error) {
	groups, err := groupsOf(ctx, c, queue)
	if at := slices.IndexFunc(groups, func(g groupReport) bool { return g.Name == name }); at >= 0 {
		return groups[at], nil
	}
	return groupReport{}, cmp.Or(err, fmt.Errorf("%w: %q", client.ErrNoGroup, name))
}

// figures returns the cells for the waiting, in flight and dead jobs, the workers, and the age of the oldest job.
func (g groupReport) figures() []string {
	s := g.Stats
	if s == nil {
		return []string{"-", "-", "-", "-", "-"}
	}
	oldest := "-"
	if s.Waiting+s.InFlight > 0 {
		oldest = (time.Duration(s.OldestMillis) * time.Millisecond).Round(time.Second).String()
	}
	return []string{humanCount(s.Waiting), humanCount(s.InFlight), humanCount(s.Dead), strconv.Itoa(s.Workers), oldest}
}

func (g groupReport) facts() table {
	prefixes, from := "all keys", "start"
	if len(g.Prefixes) > 0 {
		prefixes = strings.Trim(fmt.Sprintf("%q", g.Prefixes), "[]")
	}
	if g.FromMicros != 0 {
		from = time.UnixMicro(g.FromMicros).Format(time.RFC3339)
	}
	facts := table{
		{"Name:", g.Name},
		{"Prefixes:", prefixes},
		{"From:", from},
		{"Max attempts:", strconv.Itoa(g.MaxAttempts)},
		{"Ack timeout:", units.FormatDuration(time.Duration(g.AckTimeoutMillis) * time.Millisecond)},
		{"Results:", cmp.Or(g.Results, "-")},
	}
	figures := g.figures()
	for i, label := range []string{"Waiting:", "In flight:", "Dead:", "Workers:", "Oldest:"} {
		facts.add(label, figures[i])
	}
	return facts
}

// groupFlags holds the settings of a group. A zero means the existing group's setting, or else the default.
type groupFlags struct {
	client.GroupConfig
	from string
}

func (a *app) addGroupFlags(cmd *cobra.Command, g *groupFlags) {
	flags := cmd.Flags()
	flags.StringArrayVar(&g.Prefixes, "prefix", nil, "take only the keys that start with this `text`; may be repeated")
	flags.IntVar(&g.MaxAttempts, "max-attempts", 0, "a job is dead after `N` attempts (default 5)")
	durationFlag(flags, &g.AckTimeout, "ack-timeout", 0, "send a job again when its worker is silent for this long (default 30s)")
	flags.Lookup("ack-timeout").DefValue = "0" // pflag leaves this default out of the help.
	flags.StringVar(&g.from, "from", "start", "`where` a new group begins: start or now")
	flags.StringVar(&g.Results, "results", "", "store the results in this durable `queue`")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("from", cobra.FixedCompletions([]string{"start", "now"}, cobra.ShellCompDirectiveNoFileComp)))
	a.completeFlag(cmd, "results", queueNames)
}

func (g *groupFlags) check(cmd *cobra.Command) error {
	switch given := cmd.Flags().Changed; {
	case g.from != "start" && g.from != "now":
		return fmt.Errorf("--from %q: give start or now", g.from)
	case given("max-attempts") && g.MaxAttempts < 1:
		return fmt.Errorf("--max-attempts %d: give 1 or more", g.MaxAttempts)
	case given("ack-timeout") && g.AckTimeout < time.Millisecond:
		return errors.New("--ack-timeout is too short: give a duration such as 30s")
	}
	return nil
}

func (g *groupFlags) config(queue, name string) client.GroupConfig {
	g.Queue, g.Name, g.FromNow = queue, name, g.from == "now"
	return g.GroupConfig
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
		Use:     "list QUEUE GROUP",
		Short:   "List the dead jobs with their last errors; --json adds the payloads",
		Example: "  roqctl group dead list orders mail\n  roqctl group dead list orders mail --json | jq -r '.[].payload'",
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
		Use:     verb + " QUEUE GROUP",
		Short:   short,
		Example: "  roqctl group dead " + verb + " orders mail",
		RunE: a.replying(func(ctx context.Context, c *client.Client, args []string) (reply, error) {
			jobs, err := change(c, ctx, args[0], args[1])
			report := deadChangeReport{changeReport{Queue: args[0], Group: args[1], Result: done}, jobs}
			return replyf(report, "%s %s\n", done, english.Plural(jobs, "dead job", "")), err
		}),
	}
}
