package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/front/notation"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/units"
)

// interruptGrace is how long an interrupted pub still waits for confirms.
const interruptGrace = 3 * time.Second

func (a *app) pubCommand() *cobra.Command {
	var (
		flags messageFlags
		jsonl bool
	)
	cmd := &cobra.Command{
		Use:   "pub QUEUE KEY [MESSAGE]",
		Short: "Publish a message, a file, or each line of stdin",
		Long: `Publish MESSAGE or the whole of --file under KEY. Without either, each line of stdin is a message.
A line ends with LF or CRLF, and an empty line is an empty message.

With --jsonl, each line of stdin is a JSON object as 'roqctl sub --json' prints it, and blank lines are
skipped. Its fields are key, payload, headers, id, ttl, and delay or at; key_base64 and payload_base64 hold
bytes that are not UTF-8. KEY is then optional: it and the flags apply where a line does not give its own.

An ID makes pub safe to run again: within its dedupe window, a keyed queue confirms a message whose key
and ID it has had, and does not store it. Of several lines, the first gets --id ID, and the next ID#2,
ID#3 and so on, so repeat the same lines in the same order. With --jsonl, each line gives its own.

The exit code is 0 only when every message is confirmed. After a failure, it says how many lines were
published before it. Once interrupted, it waits ` + interruptGrace.String() + ` for confirms, and says what is in doubt.
With --json, it prints what it has published, and for a single message also its place.`,
		Example: `  roqctl pub orders eu.paris "two coffees" --header tenant=acme
  roqctl pub reminders user.17 "trial ends" --delay 13d --ttl 1d
  roqctl pub payments account.17 12.50 --id payment-4711
  roqctl pub photos cat --file cat.jpg
  seq 1000000 | roqctl pub orders numbers
  roqctl sub orders --from start --until-end --json | roqctl pub copy --jsonl
  roqctl pub orders temperature -- -5`,
		Args: func(cmd *cobra.Command, args []string) error {
			switch {
			case jsonl && (len(args) > 2 || flags.file != ""):
				return errors.New("--jsonl reads stdin, and takes no MESSAGE or --file: use roqctl pub QUEUE --jsonl < FILE")
			case jsonl && flags.message.ID != "":
				return errors.New(`--jsonl takes no --id, since each message needs its own: give each line an "id"`)
			case jsonl && len(args) == 2 && looksLikeJSONFile(args[1]):
				return fmt.Errorf("--jsonl reads stdin, so %[1]s would be taken for a KEY: use roqctl pub QUEUE --jsonl < %[1]s", args[1])
			case jsonl && len(args) == 1:
				return nil
			}
			return checkArgs(cmd, args)
		},
		PreRunE: func(_ *cobra.Command, args []string) error { return flags.check(args) },
		RunE: a.connected(a.explainingWaits(func(ctx context.Context, c *client.Client, args []string) error {
			if len(args) > 1 {
				flags.message.Key = []byte(args[1])
			}
			if len(args) > 2 || flags.file != "" {
				return a.publishOne(ctx, c, args, flags)
			}
			return a.publishLines(ctx, c, args[0], flags.message, jsonl)
		})),
	}
	flags.add(cmd)
	addTimeFlags(cmd, &flags.message)
	cmd.Flags().Func("id", "on a keyed queue, store the message only once under this `ID` and its key", func(text string) error {
		return cmp.Or(message.CheckID([]byte(text)), nonEmpty(&flags.message.ID)(text))
	})
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("id", cobra.NoFileCompletions))
	cmd.Flags().BoolVar(&jsonl, "jsonl", false, "read a message from each line of stdin, as JSON")
	return cmd
}

func looksLikeJSONFile(name string) bool {
	return name == "-" || slices.Contains([]string{".json", ".jsonl", ".ndjson"}, strings.ToLower(filepath.Ext(name)))
}

// addTimeFlags gives cmd the flags that say when a message is due, and when it expires.
func addTimeFlags(cmd *cobra.Command, out *client.Outgoing) {
	cmd.Flags().Func("delay", "on a durable queue, deliver only after this `duration`, such as 90s or 7d", func(text string) (err error) {
		out.Delay, err = units.ParseDuration(text)
		return err
	})
	cmd.Flags().Func("at", "on a durable queue, deliver at this `time`, RFC 3339 or local; one in the past is due at once", func(text string) (err error) {
		out.At, err = notation.ParseTime(text, time.Local)
		if _, notDuration := units.ParseDuration(text); notDuration == nil {
			return errors.New("that is a duration: give it with --delay")
		}
		return err
	})
	cmd.Flags().Func("ttl", "on a durable queue, skip the message once it has been due for this `duration`", func(text string) (err error) {
		out.TTL, err = notation.ParseTTL(text)
		return err
	})
	cmd.MarkFlagsMutuallyExclusive("delay", "at")
}

// publishReport is the JSON of a pub whose messages were all confirmed.
type publishReport struct {
	Queue    string `json:"queue"`
	Messages int64  `json:"messages"`
	Bytes    int64  `json:"bytes"`
	// Duplicates counts those of the Messages that were not stored again.
	Duplicates int64 `json:"duplicates"`
	// These are the place of a single message, or of the one that it repeats. One that is delayed or transient has
	// no offset.
	Exchange int       `json:"exchange,omitempty"`
	Offset   int64     `json:"offset,omitempty"`
	Time     time.Time `json:"time,omitzero"`
}

func (a *app) openPublisher(ctx context.Context, c *client.Client, queue string) (*client.Publisher, error) {
	p, err := c.Publisher(ctx, queue)
	if err == nil && !p.Durable() && p.Stats().Subscribers == 0 {
		a.notef("warning: queue %q has no subscriber, and stores nothing: start 'roqctl sub %[1]s' first", queue)
	}
	return p, err
}

func (a *app) publishOne(ctx context.Context, c *client.Client, args []string, flags messageFlags) error {
	p, err := a.openPublisher(ctx, c, args[0])
	if err != nil {
		return err
	}
	out := flags.message
	if len(args) > 2 {
		out.Payload = []byte(args[2])
	} else if out.Payload, err = a.readPayload(ctx, flags.file, p.MaxPayload()); err != nil {
		return errors.Join(err, p.Close())
	}
	receipt, err := p.PublishAsync(ctx, out)
	if err := errors.Join(err, finishPublishing(ctx, p)); err != nil {
		return err
	}
	if err := receipt.Wait(ctx); errors.Is(err, client.ErrClosed) {
		return interruptedError(err)
	} else if err != nil {
		return err
	}
	place := receipt.Place()
	report := publishReport{
		Queue: args[0], Messages: 1, Bytes: int64(len(out.Payload)), Exchange: place.Exchange, Offset: place.Offset, Time: place.Time.UTC(),
	}
	if place.Duplicate {
		report.Duplicates = 1
	}
	return a.printPublished(report)
}

// printPublished says nothing without --json, unless there were duplicates.
func (a *app) printPublished(r publishReport) error {
	switch {
	case a.json || r.Duplicates == 0:
	case r.Messages > 1:
		a.notef("duplicates: %d of the %d messages had the key and ID of an earlier one, and were not stored again", r.Duplicates, r.Messages)
	case r.Offset != 0:
		a.notef("duplicate: the message at %s had this key and ID, so nothing was stored", client.JobID{Exchange: r.Exchange, Offset: r.Offset})
	default:
		a.notef("duplicate: an earlier message had this key and ID, so nothing was stored")
	}
	return a.print(r, "")
}

// finishPublishing waits for the confirms and closes p. After an interrupt it waits only briefly.
func finishPublishing(ctx context.Context, p *client.Publisher) error {
	flush := func(ctx context.Context) (finished bool, err error) {
		err = p.Flush(ctx)
		_, gaveUp := errors.AsType[*client.DeliveryError](err)
		return err == nil || gaveUp, err
	}
	finished, err := flush(ctx)
	if !finished {
		grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), interruptGrace)
		defer cancel()
		finished, err = flush(grace)
	}
	if finished {
		return errors.Join(err, p.Close())
	}
	if err := p.Abort(); err != nil {
		return interruptedError(err)
	}
	return nil
}

func interruptedError(err error) error {
	return fmt.Errorf("interrupted, and gave up on the confirms after %v: %w", interruptGrace, err)
}
