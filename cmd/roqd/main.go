// Command roqd runs one machine's share of a RoQ cluster. With no flags it is a whole cluster on
// 127.0.0.1.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/internal/node"
	"github.com/roq-go/roq/internal/version"
)

const (
	exitFailed  = 1
	exitMisused = 2
)

func main() {
	options := node.Defaults()
	parsed := false
	cmd := &cobra.Command{
		Use: "roqd",
		Long: `roqd runs one machine's share of a RoQ cluster.

Every flag is also a variable in the environment: --data-dir is ROQ_DATA_DIR. The flag wins.
SIGINT or SIGTERM shuts roqd down in order, and a second one ends it at once.`,
		Example: `  roqd                                     a whole cluster on 127.0.0.1
  roqd --port-offset 100                   the same, where port 5000 is taken
  roqd --listen 10.0.0.2 --gcm 10.0.0.1    one of several machines; 10.0.0.1 also runs the GCM`,
		Version:       version.String(),
		Args:          cobra.NoArgs,
		SilenceErrors: true,
		SilenceUsage:  true,
		PreRunE:       func(cmd *cobra.Command, _ []string) error { return readEnvironment(cmd, &options) },
		RunE: func(*cobra.Command, []string) error {
			parsed = true
			return serve(options)
		},
	}
	cmd.CompletionOptions.DisableDefaultCmd = true
	cmd.Flags().SortFlags = false
	options.AddFlags(cmd.Flags())

	switch err := cmd.Execute(); {
	case err == nil:
	case !parsed || errors.Is(err, node.ErrBadSettings):
		fmt.Fprintf(os.Stderr, "roqd: %v\nRun 'roqd --help' for the flags.\n", err)
		os.Exit(exitMisused)
	default:
		fmt.Fprintf(os.Stderr, "roqd: %v\n", err)
		os.Exit(exitFailed)
	}
}

// readEnvironment fills in the settings that no flag has given.
func readEnvironment(cmd *cobra.Command, options *node.Options) error {
	for _, s := range options.Settings() {
		if text := os.Getenv(s.Variable()); text != "" && !cmd.Flags().Changed(s.Name) {
			if err := s.Value.Set(text); err != nil {
				return fmt.Errorf("invalid value %q for %s: %w", text, s.Variable(), err)
			}
		}
	}
	return nil
}

// serve runs a node until a signal comes. If it gives up on the shutdown, the process must exit.
func serve(options node.Options) error {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	log, flush := node.NewLog(os.Stderr, options.LogLevel)
	defer flush()

	n, err := node.New(options, log)
	if err != nil {
		return err
	}
	ctx, shutDown := context.WithCancel(context.Background())
	defer shutDown()
	ended := make(chan error, 1)
	go func() { ended <- n.Run(ctx) }()

	select {
	case err := <-ended:
		return err
	case <-signals:
		shutDown()
	}
	select {
	case err := <-ended:
		return err
	case <-signals:
		return errors.New("ended by a second signal; messages that were still buffered are lost")
	case <-time.After(node.ShutdownLimit):
		return fmt.Errorf("gave up on the shutdown after %v; messages that were still buffered are lost", node.ShutdownLimit)
	}
}
