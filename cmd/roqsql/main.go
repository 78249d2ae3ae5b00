// Command roqsql turns the rows of a PostgreSQL or SQLite table into jobs, and writes their results back.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"regexp"
	"slices"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/cmd/roqsql/internal/bridge"
	"github.com/roq-go/roq/internal/interrupt"
	"github.com/roq-go/roq/internal/manpage"
	"github.com/roq-go/roq/internal/version"
)

const (
	exitDone    = 0
	exitFailed  = 1
	exitMisused = 2
)

func main() {
	os.Exit(run(interrupt.Context(), os.Args[1:], os.Stdout, os.Stderr))
}

// failure is the error of a command line that was correct.
type failure struct{ error }

// urlTail finds a URL that the flag parser has quoted in an error, since it may hold a password.
var urlTail = regexp.MustCompile(`(?s)://.*`)

func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	cmd := rootCommand()
	cmd.SetArgs(args)
	cmd.SetOut(stdout)
	cmd.SetErr(stderr)
	err := cmd.ExecuteContext(ctx)
	if err == nil {
		return exitDone
	}
	if _, failed := errors.AsType[failure](err); failed {
		fmt.Fprintf(stderr, "roqsql: %v\n", err)
		return exitFailed
	}
	fmt.Fprintf(stderr, "roqsql: %s\nRun 'roqsql --help' for usage.\n", urlTail.ReplaceAllString(err.Error(), "://..."))
	return exitMisused
}

type options struct {
	bridge.Config
	credentials string
	outbox      bool
}

func rootCommand() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "roqsql --db URL --table TABLE --queue QUEUE",
		Short: "Turn a table's rows into jobs, and write their results back",
		Long: `A row whose status is NULL becomes a job, whose payload is the row as a JSON object. Its status becomes
"queued", and then "done" with the result, or "failed" with the error.

Exit codes: 0 stopped by a signal, 1 failed, 2 misused.`,
		Example: `  roqsql --db sqlite:shop.db --table mails --queue mails
  roqsql --db postgres://shop@db/shop --table events --queue events --key-column order_id --outbox`,
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return errors.New("it takes only flags: give the database with --db")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error { return o.run(cmd) },
	}
	flags := cmd.Flags()
	flags.StringVar(&o.Table.URL, "db", "", "the database's `URL`: postgres://USER@HOST/DATABASE or sqlite:PATH (also ROQ_DB)")
	flags.StringVar(&o.Table.Name, "table", "", "the `table` whose rows are jobs; in PostgreSQL also SCHEMA.TABLE")
	flags.StringVar(&o.Queue, "queue", "", "the keyed `queue` to publish to, which is created if it is missing")
	flags.StringVar(&o.Group, "group", "sql", "the `group` whose results are written back")
	flags.StringVar(&o.Table.ID, "id-column", "id", "the unique `column` that names a row")
	flags.StringVar(&o.Table.Key, "key-column", "", "the `column` with the message's key; a key's rows run in order (default: the ID)")
	flags.StringVar(&o.Table.Status, "status-column", "status", "the `column` for a row's status")
	flags.StringVar(&o.Table.Result, "result-column", "result", "the `column` for a job's result or error")
	flags.StringVar(&o.Table.Templates, "templates", "", "a `table` of name and body, to mirror into the queue's shared values")
	flags.BoolVar(&o.outbox, "outbox", false, `only publish, and set the status to "sent"`)
	flags.StringVar(&o.Cluster.GCMs, "gcm", "127.0.0.1", "comma-separated `list` of GCMs, each HOST or HOST:PORT (also ROQ_GCM)")
	flags.StringVar(&o.credentials, "credentials", "", "for a secured cluster, the `path` of a user's file or of a host's bundle (also ROQ_CREDENTIALS)")
	cmd.AddCommand(&cobra.Command{
		Use:    "man",
		Short:  "Print the man page, in roff",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := io.WriteString(cmd.OutOrStdout(), manpage.Render(cmd.Root(), "roqctl"))
			return err
		},
	})
	return cmd
}

func (o *options) run(cmd *cobra.Command) (err error) {
	// These are no defaults of the flags, because --help prints those.
	o.Table.URL = cmp.Or(o.Table.URL, os.Getenv("ROQ_DB"))
	if !cmd.Flags().Changed("gcm") {
		o.Cluster.GCMs = cmp.Or(os.Getenv("ROQ_GCM"), o.Cluster.GCMs)
	}
	if !cmd.Flags().Changed("credentials") {
		o.credentials = os.Getenv("ROQ_CREDENTIALS")
	}
	switch {
	case o.Table.URL == "" || o.Table.Name == "" || o.Queue == "":
		return errors.New("--db, --table and --queue are needed")
	case o.Group == "" || o.Table.ID == "" || o.Table.Status == "" || o.Table.Result == "":
		return errors.New("--group, --id-column, --status-column and --result-column cannot be empty")
	case o.outbox && (cmd.Flags().Changed("group") || cmd.Flags().Changed("result-column")):
		return errors.New("--outbox waits for no results, so it takes neither --group nor --result-column")
	case o.outbox:
		o.Table.Result = ""
	}
	if err := bsonproto.CheckQueueName(o.Queue); err != nil {
		return err
	}
	if err := bsonproto.CheckQueueName(o.Group); err != nil {
		return fmt.Errorf("--group follows the rule for a queue's name: %w", err)
	}
	if read := []string{o.Table.ID, o.Table.Key}; slices.Contains(read, o.Table.Status) ||
		!o.outbox && slices.Contains(append(read, o.Table.Status), o.Table.Result) {
		return errors.New("the status and the result each need a column of their own")
	}
	if o.credentials != "" {
		o.Cluster.Credentials, err = client.LoadCredentials(o.credentials)
		if err != nil {
			return failure{err}
		}
	}
	o.Log = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
	o.Cluster.Logger, o.Table.Log = o.Log, o.Log
	if err := bridge.Run(cmd.Context(), o.Config); err != nil {
		return failure{err}
	}
	return nil
}
