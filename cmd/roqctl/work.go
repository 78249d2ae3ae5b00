package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"sync"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/front/notation"
)

func (a *app) workCommand() *cobra.Command {
	var (
		settings    groupFlags
		concurrency int
		handler     program
		noCreate    bool
	)
	cmd := &cobra.Command{
		Use:   "work QUEUE GROUP [flags] -- COMMAND [ARGUMENT...]",
		Short: "Run a command for each job of a group",
		Long: `Run COMMAND for each job of GROUP, until interrupted. The group is created if it is new.

COMMAND runs without a shell. It gets the payload on stdin, and ROQ_QUEUE, ROQ_GROUP, ROQ_KEY and
ROQ_ATTEMPT in its environment. ROQ_VALUES names a directory with a file for each shared value.
ROQ_MESSAGE_ID is the ID that the message was published with, or empty.
A header such as content-type is ROQ_HEADER_CONTENT_TYPE: in capitals, with _ for all but letters and
digits. If several names give one variable, the first in ASCII order has it. ROQ_HEADERS has all the
headers under their own names, as a JSON object.

Exit status 0 finishes the job, with stdout as its result. After 65 it is dead at once, and after any
other it is tried again. On a transient queue, a job runs at most once.

` + orderHelp + ` Such a worker kills a command whose job it cannot
get extended in time, before another worker gets the key.

"working" is on stderr once jobs can arrive. On SIGTERM or Ctrl-C, the running jobs finish first.
If the worker ends in any other way, its commands are killed, with the processes that they have started.
With --json, each attempt is reported on stdout.`,
		Example: `  roqctl work photos resize --concurrency 4 -- convert - -resize 50% -
  roqctl work orders mail --prefix eu. --max-attempts 3 -- ./send-mail
  roqctl work orders refund --match '*.*.cancelled' -- sh -c './refund "$ROQ_HEADER_TENANT"'
  roqctl work orders ship --no-create --timeout 5m -- ./ship
  roqctl work orders ledger --ordered --concurrency 8 -- ./book
  roqctl work orders audit -- sh -c 'grep -f "$ROQ_VALUES/patterns"'`,
		Args: func(cmd *cobra.Command, args []string) error {
			if cmd.ArgsLenAtDash() != 2 || len(args) < 3 {
				return fmt.Errorf("give a queue, a group, -- and a command: use %s", cmd.UseLine())
			}
			return nil
		},
		ValidArgsFunction: func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			if len(args) >= 2 {
				return nil, cobra.ShellCompDirectiveDefault
			}
			return a.complete(queueNames, groupNames)(cmd, args, typed)
		},
		PreRunE: func(cmd *cobra.Command, args []string) error {
			if concurrency < 1 {
				return fmt.Errorf("--concurrency %d: give 1 or more", concurrency)
			}
			// Nothing else would show a lost connection, or a queue for dead jobs that takes none.
			a.clientLog = slog.New(slog.NewTextHandler(a.stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
			handler.queue, handler.group, handler.argv = args[0], args[1], args[2:]
			return cmp.Or(a.checkGroupFlags(cmd, &settings), failed(checkStartable(args[2]), args))
		},
		RunE: a.streaming(a.explainingWaits(func(ctx context.Context, c *client.Client, args []string) error {
			config := client.WorkerConfig{GroupConfig: settings.config(args[0], args[1]), Concurrency: concurrency, NoCreate: noCreate}
			return a.work(ctx, c, config, handler)
		})),
	}
	cmd.Flags().IntVarP(&concurrency, "concurrency", "c", 1, "run up to `N` jobs at once")
	durationFlag(cmd.Flags(), &handler.timeout, "timeout", 0, "kill a command that runs for longer, which fails the attempt (default: no limit)")
	cmd.Flags().Lookup("timeout").DefValue = "0" // pflag leaves this default out of the help.
	cmd.Flags().BoolVar(&noCreate, "no-create", false, "fail if the group does not exist, so that a typo makes none")
	a.addGroupFlags(cmd, &settings)
	return cmd
}

// work runs jobs until ctx ends. It also stops at a fault of this worker, so that others get the jobs.
func (a *app) work(ctx context.Context, c *client.Client, config client.WorkerConfig, handler program) (err error) {
	handler.guard, err = startGuard()
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var (
		mu    sync.Mutex // mu guards fault and stdout.
		fault error
	)
	config.Ready = func() { a.notef("working") }
	paused, begun := false, false
	config.OnGroup = func(g client.Group) error {
		if !begun && !g.Ordered && looksKeyed(ctx, c, config.Queue) {
			a.noteUnordered(g.Name)
		}
		if g.Paused && !paused {
			a.notef("the group is paused, so no job comes until 'roqctl group resume %s %s'", config.Queue, g.Name)
		}
		paused, begun = g.Paused, true
		return nil
	}
	err = c.Work(ctx, config, func(ctx context.Context, job *client.Job) ([]byte, error) {
		result, err := handler.run(ctx, job)
		mu.Lock()
		defer mu.Unlock()
		if errors.Is(err, errCannotStart) {
			fault = cmp.Or(fault, err)
			err = client.ErrNotStarted
		} else {
			fault = cmp.Or(fault, a.reportAttempt(job, err))
		}
		if fault != nil {
			stop()
		}
		return result, err
	})
	if errors.Is(fault, errOutputClosed) {
		fault = nil // It is no failure, and must not hide one.
	}
	return errors.Join(fault, err, handler.guard.close())
}

// looksKeyed reports false if it cannot find out, since only a note depends on it.
func looksKeyed(ctx context.Context, c *client.Client, name string) bool {
	queue, err := c.Queue(ctx, name)
	return err == nil && queue.Keyed != nil
}

// attemptReport is the JSON of one run of a worker's command.
type attemptReport struct {
	Key       *string `json:"key,omitempty"`
	KeyBase64 []byte  `json:"key_base64,omitempty"`
	Exchange  int     `json:"exchange"`
	Offset    int64   `json:"offset"`
	Attempt   int     `json:"attempt"`
	Error     string  `json:"error,omitempty"`
}

func (a *app) reportAttempt(job *client.Job, outcome error) error {
	report := attemptReport{Exchange: job.Exchange, Offset: job.Offset, Attempt: job.Attempt}
	report.Key, report.KeyBase64 = notation.TextOrBytes(job.Key)
	if outcome != nil {
		report.Error = outcome.Error()
		name := strconv.Quote(string(job.Key))
		if job.Offset != 0 { // A transient queue's jobs have no ID.
			name = client.JobID{Exchange: job.Exchange, Offset: job.Offset}.String() + " " + name
		}
		a.notef("job %s failed on attempt %d: %v", name, job.Attempt, outcome)
	}
	if !a.json {
		return nil
	}
	return a.print(report, "")
}
