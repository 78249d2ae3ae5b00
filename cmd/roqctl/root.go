package main

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/roq-go/roq/internal/manpage"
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
	// yes is the --yes of the commands that ask before they delete.
	yes bool
}

func (a *app) rootCommand() *cobra.Command {
	root := parentCommand("roqctl", "Manage a RoQ cluster, publish and subscribe", `  roqctl queue create orders
  roqctl sub orders eu.
  roqctl pub orders eu.paris "two coffees"
  roqctl --gcm 10.0.0.1,10.0.0.2 queue list`,
		a.queueCommand(), a.exchangeCommand(), a.scaleCommand(), a.hostCommand(), a.gcmCommand(), a.clusterCommand(),
		a.pubCommand(), a.subCommand(), a.statsCommand(), a.eventsCommand(), a.topologyCommand(),
		a.workCommand(), a.callCommand(), a.groupCommand(), a.valueCommand(), a.securityCommand(), a.userCommand(),
		a.topCommand(), a.benchCommand(), a.versionCommand(), a.manCommand())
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

// parentCommand makes a command that only holds others, and gives those what all commands have in
// common. Left to itself, cobra would answer a mistyped subcommand with help and exit code 0.
func parentCommand(name, short, example string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use: name, Short: short, Example: example,
		Args: cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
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
		},
	}
	for _, child := range commands {
		if child.Args == nil {
			child.Args = checkArgs
		}
		if child.Name() == "list" {
			child.Aliases = []string{"ls"}
		}
		cmd.AddCommand(child)
	}
	return cmd
}

// checkArgs accepts the arguments that the command's usage line names before any flag: NAME is
// required, [NAME] is optional, and NAME... may be repeated.
func checkArgs(cmd *cobra.Command, args []string) error {
	usage, _, _ := strings.Cut(cmd.Use, " --")
	most := strings.Count(usage, " ")
	switch {
	case len(args) < most-strings.Count(usage, "["):
		return fmt.Errorf("too few arguments: use %s", cmd.UseLine())
	case len(args) > most && !strings.HasSuffix(usage, "..."):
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
