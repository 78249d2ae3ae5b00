package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/client"
)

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
