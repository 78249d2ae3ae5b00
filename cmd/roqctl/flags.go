package main

import (
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/roq-go/roq/internal/units"
)

// durationValue is a flag that takes durations as roqd's settings do, such as 7d.
type durationValue time.Duration

func durationFlag(flags *pflag.FlagSet, d *time.Duration, name string, initial time.Duration, usage string) {
	*d = initial
	flags.Var((*durationValue)(d), name, usage)
}

func (v *durationValue) Set(text string) error {
	d, err := units.ParseDuration(text)
	*v = durationValue(d)
	return err
}

func (v *durationValue) String() string { return units.FormatDuration(time.Duration(*v)) }
func (v *durationValue) Type() string   { return "duration" }

// addHostFlag gives cmd a --host, which the shell can complete.
func (a *app) addHostFlag(cmd *cobra.Command, host *string) {
	cmd.Flags().StringVar(host, "host", "", "run it on the host of this `name`, as in 'roqctl host list' (default: the GCM chooses)")
	a.completeFlag(cmd, "host", hostNames)
}

// withYesFlag gives cmd a --yes, which answers [app.confirm] in advance.
func (a *app) withYesFlag(usage string, cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVarP(&a.yes, "yes", "y", false, usage)
	return cmd
}
