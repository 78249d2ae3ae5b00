package main

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/units"
)

// groupFlags holds the settings of a group. A zero means the existing group's setting, or else the default.
type groupFlags struct {
	client.GroupConfig
	backoff backoffValue
	from    string
}

// addGroupFlags gives cmd all the settings of a new group.
func (a *app) addGroupFlags(cmd *cobra.Command, g *groupFlags) {
	a.addChangeableFlags(cmd, g)
	cmd.Flags().StringArrayVar(&g.Prefixes, "prefix", nil, "take the keys that start with this `text`; may be repeated")
	addMatchFlag(cmd, &g.Patterns)
	cmd.Flags().StringVar(&g.from, "from", "start", "`where` a new group begins: "+places)
	completePlace(cmd, "from")
	cmd.Flags().BoolVar(&g.Ordered, "ordered", false, "run each key's jobs one at a time, in order; needs a keyed queue, and cannot be changed later")
}

// addChangeableFlags gives cmd the settings that an existing group can change.
func (a *app) addChangeableFlags(cmd *cobra.Command, g *groupFlags) {
	flags := cmd.Flags()
	flags.IntVar(&g.MaxAttempts, "max-attempts", 0, "a job is dead after `N` attempts (a new group gets 20, and 5 for a call)")
	flags.Var(&g.backoff, "backoff", "the delay before a retry, which doubles, as `MIN..MAX` (a new group gets 250ms..10m)")
	durationFlag(flags, &g.AckTimeout, "ack-timeout", 0, "send a job again when its worker is silent for this long (a new group gets 30s)")
	flags.Lookup("ack-timeout").DefValue = "0" // pflag leaves this default out of the help.
	flags.StringVar(&g.Results, "results", "", "store the results in this durable `queue`")
	flags.BoolVar(&g.AllResults, "all-results", false, "store empty results and dead jobs in --results too")
	flags.StringVar(&g.DeadTo, "dead-to", "", "move dead jobs to this durable `queue`")
	flags.BoolVar(&g.HoldOnDead, "hold-on-dead", false, "in an ordered group, hold up a dead job's key until the job is retried or purged")
	a.completeFlag(cmd, "results", queueNames)
	a.completeFlag(cmd, "dead-to", queueNames)
}

// checkGroupFlags reads and checks the flags that [app.addGroupFlags] has added.
func (a *app) checkGroupFlags(cmd *cobra.Command, g *groupFlags) (err error) {
	a.warnOfWildcards(g.Prefixes)
	_, g.From, err = parsePastPlace("from", g.from)
	return cmp.Or(err, checkMatchFlag(g.Patterns), g.checkChangeable(cmd))
}

func (g *groupFlags) checkChangeable(cmd *cobra.Command) error {
	switch given := cmd.Flags().Changed; {
	case given("max-attempts") && g.MaxAttempts < 1:
		return fmt.Errorf("--max-attempts %d: give 1 or more", g.MaxAttempts)
	case given("ack-timeout") && g.AckTimeout < time.Millisecond:
		return errors.New("--ack-timeout is too short: give a duration such as 30s")
	}
	return nil
}

func (g *groupFlags) config(queue, name string) client.GroupConfig {
	g.Queue, g.Name, g.FromNow = queue, name, g.from == "now"
	g.MinBackoff, g.MaxBackoff = g.backoff.first, g.backoff.longest
	return g.GroupConfig
}

// change returns the settings that were given.
func (g *groupFlags) change(cmd *cobra.Command) client.GroupChange {
	return client.GroupChange{
		MaxAttempts: ifGiven(cmd, "max-attempts", g.MaxAttempts),
		MinBackoff:  ifGiven(cmd, "backoff", g.backoff.first),
		MaxBackoff:  ifGiven(cmd, "backoff", g.backoff.longest),
		AckTimeout:  ifGiven(cmd, "ack-timeout", g.AckTimeout),
		Results:     ifGiven(cmd, "results", g.Results),
		AllResults:  ifGiven(cmd, "all-results", g.AllResults),
		DeadTo:      ifGiven(cmd, "dead-to", g.DeadTo),
		HoldOnDead:  ifGiven(cmd, "hold-on-dead", g.HoldOnDead),
	}
}

func ifGiven[T any](cmd *cobra.Command, flag string, value T) *T {
	if !cmd.Flags().Changed(flag) {
		return nil
	}
	return &value
}

// places lists what a flag for a group's place in its queue takes.
const places = "start, now, an RFC 3339 time, a local date, or how long ago"

func completePlace(cmd *cobra.Command, flag string, more ...string) {
	words := append([]string{"start", "now"}, more...)
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)))
}

// backoffValue is a flag that takes MIN..MAX, or one duration for a delay that does not grow.
type backoffValue struct{ first, longest time.Duration }

func (v *backoffValue) Set(text string) (err error) {
	v.first, v.longest, err = units.ParseBackoff(text)
	return err
}

func (v *backoffValue) String() string {
	if v.first == 0 {
		return ""
	}
	return units.FormatDuration(v.first) + ".." + units.FormatDuration(v.longest)
}

func (v *backoffValue) Type() string { return "range" }
