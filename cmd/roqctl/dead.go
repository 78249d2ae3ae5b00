package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/front/notation"
)

const (
	// deadPageRows is how many dead jobs are held in memory, to align their columns.
	deadPageRows = 1000
	// deadKeyWidth keeps one long key or header from widening a whole page.
	deadKeyWidth = 100
	// completedJobs bounds the dead jobs that a shell is offered.
	completedJobs = 100
)

type deadJobReport struct {
	notation.Message
	// ID is the job's, and hides the message's.
	ID        string `json:"id"`
	MessageID string `json:"message_id,omitempty"`
	Exchange  int    `json:"exchange"`
	Offset    int64  `json:"offset"`
	Attempts  int    `json:"attempts"`
	Error     string `json:"error"`
}

func (a *app) deadListCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "list QUEUE GROUP",
		Short: "List the dead jobs with their last errors; --json adds the payloads",
		Long: `List a group's dead jobs with their last errors, as they arrive. --json adds the payloads, and has the
headers in full.

JOB is the EXCHANGE:OFFSET by which 'retry' and 'purge' choose a job.`,
		Example: `  roqctl group dead list orders mail | head
  roqctl group dead list orders mail --json | jq -r '.[].payload'`,
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			jobs := c.DeadJobsAfter(ctx, args[0], args[1], client.JobID{}, 0)
			if a.json {
				return a.printDeadJSON(jobs)
			}
			return a.printDeadTable(jobs)
		}),
	}
}

func (a *app) printDeadTable(jobs iter.Seq2[client.DeadJob, error]) error {
	var page deadPage
	for job, err := range jobs {
		if err != nil {
			return cmp.Or(a.write(page.flush()), err)
		}
		page.add(job)
		if len(page.rows) == deadPageRows {
			if err := a.write(page.flush()); err != nil {
				return err
			}
		}
	}
	if len(page.rows) == 0 && page.heading == nil {
		a.notef("There are no dead jobs.")
	}
	return a.write(page.flush())
}

// deadPage gathers rows of dead jobs. They have a column of IDs, or of headers, from the first page that needs one.
type deadPage struct {
	rows                 table
	withIDs, withHeaders bool
	// heading is the one that was printed last.
	heading []string
}

func (p *deadPage) add(job client.DeadJob) {
	headers := strings.Join(headerTexts(job.Headers()), " ")
	id := escape(job.Message.ID())
	p.withIDs, p.withHeaders = p.withIDs || id != "", p.withHeaders || headers != ""
	p.rows.add(job.ID(), clip(escape(string(job.Key)), deadKeyWidth), humanBytes(int64(len(job.Payload))), job.Attempts,
		clip(cmp.Or(id, "-"), deadKeyWidth), clip(cmp.Or(headers, "-"), deadKeyWidth), escape(job.Error))
}

// flush returns the text of the rows, and forgets them.
func (p *deadPage) flush() string {
	if len(p.rows) == 0 {
		return ""
	}
	rows := append(table{{"JOB", "KEY", "SIZE", "ATTEMPTS", "MESSAGE ID", "HEADERS", "ERROR"}}, p.rows...)
	if !p.withIDs {
		rows.deleteColumn("MESSAGE ID")
	}
	if !p.withHeaders {
		rows.deleteColumn("HEADERS")
	}
	heading := rows[0]
	if slices.Equal(heading, p.heading) {
		rows = rows[1:]
	}
	p.rows, p.heading = p.rows[:0], heading
	return rows.String()
}

// printDeadJSON writes one array, a job at a time. After an error it leaves the array open, so that
// no reader takes a part for the whole.
func (a *app) printDeadJSON(jobs iter.Seq2[client.DeadJob, error]) error {
	out := bufio.NewWriterSize(a.stdout, ioBufferSize)
	var encoded bytes.Buffer
	enc, found := a.jsonEncoder(&encoded), false
	for job, err := range jobs {
		if err != nil {
			return cmp.Or(outputError(out.Flush()), err)
		}
		encoded.Reset()
		if found {
			encoded.WriteByte(',')
		} else {
			encoded.WriteByte('[')
		}
		found = true
		report := deadJobReport{notation.NewMessage(job.Message), job.ID().String(), job.Message.ID(), job.Exchange, job.Offset, job.Attempts, job.Error}
		if err := enc.Encode(report); err != nil {
			return err
		}
		if _, err := out.Write(bytes.TrimSuffix(encoded.Bytes(), []byte("\n"))); err != nil {
			return outputError(err)
		}
	}
	end := "]\n"
	if !found {
		end = "[]\n"
	}
	_, _ = out.WriteString(end) // Flush returns the error.
	return outputError(out.Flush())
}

// deadChange is what a command does to dead jobs: to all, or to those that are chosen.
type deadChange struct {
	verb, done, short, long string
	// warning is the start of the question that confirm asks.
	warning string
	confirm func(ctx context.Context, warning string) error
	all     func(c *client.Client, ctx context.Context, queue, group string) (int, error)
	chosen  func(c *client.Client, ctx context.Context, queue, group string, ids []client.JobID) (int, error)
}

func (a *app) deadRetryCommand() *cobra.Command {
	return a.deadChangeCommand(deadChange{
		verb: "retry", done: "retried", short: "Give dead jobs to the workers again",
		long: "Give the dead jobs that are named, or else all, a new set of attempts. One whose TTL has passed\nis dropped instead.\n\n" +
			"At a terminal it asks first. In a script or a pipe it goes ahead.",
		warning: "this retries", confirm: a.confirmAtTerminal,
		all: (*client.Client).RetryDead, chosen: (*client.Client).RetryDeadJobs,
	})
}

func (a *app) deadPurgeCommand() *cobra.Command {
	return a.deadChangeCommand(deadChange{
		verb: "purge", done: "purged", short: "Delete dead jobs",
		long:    "Delete the dead jobs that are named, or else all. It asks first.",
		warning: "this deletes", confirm: a.confirm,
		all: (*client.Client).PurgeDead, chosen: (*client.Client).PurgeDeadJobs,
	})
}

func (a *app) deadChangeCommand(change deadChange) *cobra.Command {
	var ids []client.JobID
	return a.withYesFlag("do not ask first", &cobra.Command{
		Use:     change.verb + " QUEUE GROUP [EXCHANGE:OFFSET...]",
		Short:   change.short,
		Long:    change.long,
		Example: fmt.Sprintf("  roqctl group dead %s orders mail\n  roqctl group dead %[1]s orders mail 1:17 2:5 --yes", change.verb),
		ValidArgsFunction: func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			return a.complete(queueNames, groupNames, deadJobIDs)(cmd, args[:min(len(args), 2)], typed)
		},
		PreRunE: func(_ *cobra.Command, args []string) (err error) {
			ids, err = parseJobIDs(args[2:])
			return err
		},
		RunE: a.replying(withStoredGroup(func(ctx context.Context, c *client.Client, g groupReport, args []string) (reply, error) {
			jobs, err := change.apply(ctx, c, args[0], g, ids)
			switch {
			case err != nil || jobs >= len(ids):
			case jobs == 0:
				err = fmt.Errorf("no job that was named is dead: see 'roqctl group dead list %s %s'", args[0], g.Name)
			default:
				a.notef("warning: only %d of the %d jobs that were named were dead", jobs, len(ids))
			}
			return jobsChange(args, change.done, jobs, "dead job", err)
		})),
	})
}

// apply asks, and then changes the jobs with these IDs, or all if there are none. It returns their number.
func (d deadChange) apply(ctx context.Context, c *client.Client, queue string, g groupReport, ids []client.JobID) (int, error) {
	which := fmt.Sprintf("all dead jobs of group %s (%s)", g.Name, g.countDead())
	if len(ids) > 0 {
		which = fmt.Sprintf("%s of group %s", english.Plural(len(ids), "dead job", ""), g.Name)
	}
	if err := d.confirm(ctx, d.warning+" "+which); err != nil {
		return 0, err
	}
	if len(ids) > 0 {
		return d.chosen(c, ctx, queue, g.Name, ids)
	}
	return d.all(c, ctx, queue, g.Name)
}

// parseJobIDs leaves out an ID that is repeated.
func parseJobIDs(texts []string) (ids []client.JobID, _ error) {
	seen := map[client.JobID]bool{}
	for _, text := range texts {
		id, err := client.ParseJobID(text)
		if err != nil {
			return nil, err
		}
		if !seen[id] {
			seen[id] = true
			ids = append(ids, id)
		}
	}
	return ids, nil
}

func deadJobIDs(ctx context.Context, c *client.Client, args []string) (ids []string, _ error) {
	for job, err := range c.DeadJobsAfter(ctx, args[0], args[1], client.JobID{}, completedJobs) {
		if err != nil {
			return ids, err
		}
		ids = append(ids, job.ID().String())
	}
	return ids, nil
}
