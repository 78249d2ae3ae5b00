// Command roqd runs one machine's share of a RoQ cluster. With no flags it is a whole cluster on 127.0.0.1.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/internal/daemon"
	"github.com/roq-go/roq/internal/daemon/config"
	"github.com/roq-go/roq/internal/daemon/logging"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/interrupt"
	"github.com/roq-go/roq/internal/manpage"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/version"
)

const (
	exitFailed  = 1
	exitMisused = 2
)

const description = `roqd runs one machine's share of a RoQ cluster.

Every setting is a flag, a variable in the environment and a key in the TOML file of --config, in
that order of precedence: --data-dir is ROQ_DATA_DIR and data-dir.

SIGINT or SIGTERM shuts roqd down in order, and a second one ends it at once. SIGHUP reloads the
bundle of --security.

Where other machines can reach it, roqd starts only with --security or --insecure.`

func main() {
	// A crash would otherwise exit with 2, which a service manager takes for bad settings.
	debug.SetTraceback("crash")
	inv := newInvocation()
	switch err := inv.command().Execute(); {
	case err == nil:
	case errors.Is(err, settings.ErrUnprotected):
		fmt.Fprintf(os.Stderr, "roqd: %v\n", err)
		os.Exit(exitMisused)
	case !inv.parsed || errors.Is(err, settings.ErrInvalid):
		fmt.Fprintf(os.Stderr, "roqd: %v\nRun 'roqd --help' for the flags.\n", err)
		os.Exit(exitMisused)
	case inv.options.LogFormat == settings.LogJSON:
		slog.New(slog.NewJSONHandler(os.Stderr, nil)).Error("failed", "cause", err)
		os.Exit(exitFailed)
	default:
		fmt.Fprintf(os.Stderr, "roqd: %v\n", err)
		os.Exit(exitFailed)
	}
}

// invocation is what one command line asks for.
type invocation struct {
	options settings.Options
	file    string
	check   bool
	// parsed is set once all settings have been read. An error before that is a misuse.
	parsed bool
}

func newInvocation() *invocation { return &invocation{options: settings.Defaults()} }

func (inv *invocation) command() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "roqd",
		Short: "run one machine's share of a RoQ cluster",
		Long:  description,
		Example: `  roqd                                     a whole cluster on 127.0.0.1
  roqd --port-offset 10000                 the same, where port 5000 is taken
  roqd --listen 10.0.0.2 --security /etc/roq/security --gcm 10.0.0.1
                                           one of several machines; 10.0.0.1 also runs the GCM
  roqd --listen 10.0.0.2 --security /etc/roq/security --gcm 10.0.0.1,10.0.0.2,10.0.0.3
                                           the same, with a GCM that outlives any one of the three
  roqd --config roqd.toml --check          validate a file, and print the settings in effect`,
		Version:       version.String(),
		Args:          cobra.NoArgs,
		SilenceErrors: true,
		SilenceUsage:  true,
		RunE:          inv.run,
	}
	cmd.Flags().SortFlags = false
	cmd.Flags().StringVar(&inv.file, "config", "", "read settings from this TOML `FILE` (also ROQ_CONFIG)")
	cmd.Flags().BoolVar(&inv.check, "check", false, "validate the settings, print them with their origins, and exit")
	config.AddFlags(&inv.options, cmd.Flags())
	cmd.AddCommand(manCommand(), completionCommand())
	return cmd
}

func (inv *invocation) run(cmd *cobra.Command, _ []string) error {
	origins, err := config.Load(&inv.options, cmd.Flags().Changed, os.Getenv, cmp.Or(inv.file, os.Getenv("ROQ_CONFIG")))
	if err != nil {
		return err
	}
	inv.parsed = true
	logger, flush := logging.New(os.Stderr, inv.options.LogLevel, inv.options.LogFormat == settings.LogJSON)
	defer flush()
	config.WarnOfTypos(os.Environ(), logger)
	if inv.check {
		return origins.Explain(config.Check(os.Stdout, inv.options, origins, logger))
	}
	err = serve(inv.options, logger)
	if errors.Is(err, daemon.ErrSecondCluster) {
		logger.Warn("starting again, to join the older cluster", "cause", err)
		err = serve(inv.options, logger)
	}
	return origins.Explain(err)
}

// serve runs a node until a signal comes. If it gives up on the shutdown, the process must exit.
func serve(options settings.Options, logger *slog.Logger) error {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	reloads := make(chan os.Signal, 1)
	signal.Notify(reloads, syscall.SIGHUP)

	n, err := daemon.New(options, daemon.System(), logger)
	if err != nil {
		return err
	}
	// Tests run many nodes in one process, so the runtime's limit is set here. A lower GOMEMLIMIT stays.
	debug.SetMemoryLimit(min(debug.SetMemoryLimit(-1), memory.RuntimeLimit(n.MemoryLimit())))
	ctx, shutDown := context.WithCancel(context.Background())
	defer shutDown()
	ended := make(chan error, 1)
	go func() { ended <- n.Run(ctx) }()

	for ctx.Err() == nil {
		select {
		case err := <-ended:
			return err
		case <-reloads:
			n.Reload()
		case <-signals:
			shutDown()
		}
	}
	for began, overdue := time.Now(), time.After(daemon.ShutdownLimit); ; {
		select {
		case err := <-ended:
			return err
		case <-signals:
			if time.Since(began) > interrupt.Echo {
				return errors.New("ended by a second signal; messages that were still buffered are lost")
			}
		case <-overdue:
			return fmt.Errorf("gave up on the shutdown after %v; messages that were still buffered are lost", daemon.ShutdownLimit)
		}
	}
}

// completionCommand replaces cobra's own, which answers an unknown shell with help and exit code 0.
func completionCommand() *cobra.Command {
	return &cobra.Command{
		Use:       "completion SHELL",
		Short:     "Print the completion script for bash, zsh or fish",
		Args:      cobra.ExactArgs(1),
		ValidArgs: []string{"bash", "zsh", "fish"},
		RunE: func(cmd *cobra.Command, args []string) error {
			switch root, out := cmd.Root(), cmd.OutOrStdout(); args[0] {
			case "bash":
				return root.GenBashCompletionV2(out, true)
			case "zsh":
				return root.GenZshCompletion(out)
			case "fish":
				return root.GenFishCompletion(out, true)
			}
			return fmt.Errorf("no completion for %q: want bash, zsh or fish", args[0])
		},
	}
}

func manCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "man",
		Short:  "Print the man page, in roff",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := io.WriteString(cmd.OutOrStdout(), manpage.Render(cmd.Root(), "roqctl"))
			return err
		},
	}
}
