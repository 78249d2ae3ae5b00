package main

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/manpage"
	"github.com/roq-go/roq/internal/units"
	"github.com/roq-go/roq/internal/version"
)

// app is what all commands share: the standard streams and the global flags.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	// escaping is set when stdout is a terminal, so that control characters in a message cannot act on it.
	escaping bool

	gcm         string
	credentials string
	json        bool
	// yes is the --yes of the commands that ask before they delete or repeat work.
	yes bool
	// clientLog, if set, gets the client's warnings.
	clientLog *slog.Logger
}

func (a *app) rootCommand() *cobra.Command {
	root := a.parentCommand("roqctl", "Manage a RoQ cluster, publish and subscribe", `  roqctl queue create orders
  roqctl sub orders eu.
  roqctl pub orders eu.paris "two coffees"
  roqctl --gcm 10.0.0.1,10.0.0.2 queue list`,
		a.commands()...)
	root.Long = root.Short + ".\n\nData goes to stdout, and notes to stderr. Exit codes: 0 done, 1 failed, 2 misused."
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	root.PersistentFlags().StringVar(&a.gcm, "gcm", "127.0.0.1", "comma-separated `list` of GCMs, each HOST or HOST:PORT (also ROQ_GCM)")
	root.PersistentFlags().StringVar(&a.credentials, "credentials", "",
		"for a secured cluster, the `path` of a user's file or of a host's bundle (also ROQ_CREDENTIALS)")
	cobra.CheckErr(root.RegisterFlagCompletionFunc("credentials", completePath))
	root.PersistentFlags().BoolVar(&a.json, "json", false, "print JSON; a stream has one object a line (also ROQ_JSON)")
	return root
}

// commands returns the tree of all commands.
func (a *app) commands() []*cobra.Command {
	return []*cobra.Command{
		a.parentCommand("queue", "Create, inspect, stop and remove queues", "  roqctl queue create orders\n  roqctl queue list",
			a.queueCreateCommand(), a.queueSetCommand(), a.queueListCommand(), a.queueShowCommand(), a.queueVerifyCommand(), a.queueSalvageCommand(),
			a.queueExportCommand(), a.queueImportCommand(),
			a.queuePurgeCommand(),
			a.withYesFlag("do not ask before deleting a durable queue's messages",
				a.queueChangeCommand("remove", "Remove a queue, running or stopped, and what it stores", "removed", a.removeQueue)),
			a.queueChangeCommand("stop", "Stop a queue, which keeps its name and ports", "stopped", (*client.Client).StopQueue),
			a.queueChangeCommand("start", "Start a stopped queue", "started", (*client.Client).StartQueue)),
		a.parentCommand("exchange", "Manage a queue's Exchanges", "  roqctl exchange add orders\n  roqctl exchange remove orders 2",
			a.exchangeAddCommand(), a.exchangeRemoveCommand()),
		a.parentCommand("scale", "Set the rules by which a queue grows and shrinks",
			"  roqctl scale set orders --max-producers 100\n  roqctl scale show orders",
			a.scaleSetCommand(), a.scaleShowCommand(), a.scaleClearCommand()),
		a.parentCommand("host", "List, drain and remove the cluster's hosts", "  roqctl host list\n  roqctl host drain 10.0.0.2",
			a.hostListCommand(), a.hostDrainCommand(),
			a.hostChangeCommand("host", "resume", "Let a drained host take work again", "resumed", (*client.Client).ResumeHost, a.printHostChange),
			a.hostChangeCommand("host", "remove", "Forget a host that has left for good", "removed", (*client.Client).RemoveHost, a.printHostChange)),
		a.parentCommand("gcm", "List, add and remove the GCM's members, and back it up",
			"  roqctl gcm list\n  roqctl gcm add 10.0.0.2\n  roqctl gcm backup cluster.roq",
			a.gcmListCommand(),
			a.hostChangeCommand("gcm", "add", "Have a host run a member of the GCM, and wait until it votes", "added", (*client.Client).AddGCM, a.printGCMChange),
			a.hostChangeCommand("gcm", "remove", "Remove a member of the GCM, alive or dead", "removed", (*client.Client).RemoveGCM, a.printGCMChange),
			a.gcmBackupCommand()),
		a.parentCommand("cluster", "Show the state of the whole cluster", "  roqctl cluster status", a.clusterStatusCommand()),
		a.parentCommand("group", "Manage the groups of workers that share a queue's jobs",
			"  roqctl group list orders\n  roqctl group pause orders mail\n  roqctl group dead list orders mail",
			a.groupCreateCommand(), a.groupSetCommand(), a.groupListCommand(), a.groupShowCommand(), a.groupRemoveCommand(),
			a.groupChangeCommand("pause", "Give a group's workers no more jobs; those that run finish", "paused", (*client.Client).PauseGroup),
			a.groupChangeCommand("resume", "Give a paused group's workers jobs again", "resumed", (*client.Client).ResumeGroup),
			a.groupPurgeCommand(), a.groupRewindCommand(),
			a.parentCommand("dead", "List, retry and purge the jobs that have failed for good",
				"  roqctl group dead list orders mail\n  roqctl group dead retry orders mail",
				a.deadListCommand(), a.deadRetryCommand(), a.deadPurgeCommand())),
		a.parentCommand("subscriber", "List, rewind and remove a durable queue's named subscribers",
			"  roqctl subscriber list orders\n  roqctl subscriber rewind orders audit --to 2h",
			a.subscriberListCommand(), a.subscriberRewindCommand(), a.subscriberRemoveCommand()),
		a.parentCommand("value", "Keep small named values for a queue's workers",
			"  roqctl value set orders rate 0.2\n  roqctl value list orders",
			a.valueSetCommand(), a.valueGetCommand(), a.valueListCommand(), a.valueRemoveCommand()),
		a.parentCommand("security", "Make the certificates and keys of a secured cluster",
			"  roqctl security init secrets --hosts 10.0.0.1,10.0.0.2\n  roqctl security add-host secrets 10.0.0.3",
			a.securityInitCommand(), a.securityAddHostCommand(), a.securityKeyCommand()),
		a.parentCommand("user", "Add, change, list and remove the users of a secured cluster",
			"  roqctl user add shop --publish orders\n  roqctl user list\n  roqctl user remove shop",
			a.userAddCommand(), a.userSetCommand(), a.userRotateCommand(), a.userListCommand(), a.userRemoveCommand()),
		a.applyCommand(), a.dumpCommand(),
		a.pubCommand(), a.subCommand(), a.showCommand(), a.getCommand(), a.forgetCommand(),
		a.workCommand(), a.callCommand(), a.statsCommand(), a.eventsCommand(),
		a.topologyCommand(), a.topCommand(), a.benchCommand(), a.versionCommand(), a.manCommand(),
	}
}

// applyEnvironment sets each flag from ROQ_<FLAG>. The command line is parsed later, and so wins.
func applyEnvironment(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		name := "ROQ_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		value := os.Getenv(name)
		if value != "" && flag.Value.Set(value) != nil {
			err = fmt.Errorf("%s=%q is not a valid %s for --%s", name, value, flag.Value.Type(), flag.Name)
		}
	})
	return err
}

// parentCommand makes a command that only holds others, and gives those what all commands have in common.
func (a *app) parentCommand(name, short, example string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Example: example}
	for _, child := range commands {
		if child.Args == nil {
			child.Args = checkArgs
		}
		if child.ValidArgsFunction == nil {
			child.ValidArgsFunction = a.completeUsage
		}
		if child.Name() == "list" {
			child.Aliases = []string{"ls"}
		}
		cmd.AddCommand(child)
	}
	return cmd
}

// rejectUnknownCommands has each command that holds others report a mistyped one. Left to itself, cobra
// would answer with help and exit code 0, or blame the first flag.
func rejectUnknownCommands(cmd *cobra.Command) {
	if !cmd.HasSubCommands() {
		return
	}
	cmd.Args, cmd.RunE = cobra.ArbitraryArgs, helpOrUnknownCommand
	cmd.Flags().SetInterspersed(false) // The flags after an unknown command are not parsed.
	for _, child := range cmd.Commands() {
		rejectUnknownCommands(child)
	}
}

func helpOrUnknownCommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return cmd.Help()
	}
	for _, typos := range []int{1, 2} { // Cobra does not sort its suggestions by distance.
		cmd.SuggestionsMinimumDistance = typos
		if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
			return fmt.Errorf("unknown command %q: did you mean %q?", args[0], near[0])
		}
	}
	return fmt.Errorf("unknown command %q", args[0])
}

// checkArgs accepts the arguments that the command's usage line names before any flag: NAME is
// required, [NAME] is optional, and NAME... may be repeated.
func checkArgs(cmd *cobra.Command, args []string) error {
	usage, _, _ := strings.Cut(cmd.Use, " --")
	most := strings.Count(usage, " ")
	switch {
	case len(args) < most-strings.Count(usage, "["):
		return fmt.Errorf("too few arguments: use %s", cmd.UseLine())
	case len(args) > most && !strings.Contains(usage, "..."):
		return fmt.Errorf("unexpected argument %q: use %s", args[most], cmd.UseLine())
	}
	return nil
}

type versionReport struct {
	Version string `json:"version"`
}

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print roqctl's version; 'host list' shows those of the hosts",
		Example: "  roqctl version",
		RunE: func(*cobra.Command, []string) error {
			return failed(a.print(versionReport{version.String()}, "roqctl "+version.String()+"\n"), nil)
		},
	}
}

func (a *app) manCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "man",
		Hidden:  true,
		Short:   "Print the man page",
		Example: "  roqctl man | man -l -",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return failed(a.write(manpage.Render(cmd.Root(), "roqd")), nil)
		},
	}
}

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
