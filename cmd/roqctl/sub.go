package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/front/notation"
)

// subFlags holds the command line of sub.
type subFlags struct {
	config    client.SubscriberConfig
	count     uint
	sample    int
	from      string
	fromGiven bool
	// instant is set if from names a time.
	instant time.Time
	udp     string
	saved   positionFile
	// standby is set until sub has said that it waits as a standby.
	standby atomic.Bool
}

func (a *app) subCommand() *cobra.Command {
	var f subFlags
	cmd := &cobra.Command{
		Use:   "sub QUEUE [PREFIX...]",
		Short: "Print the messages whose keys start with a PREFIX, or match a pattern",
		Long: `Print one payload a line, until interrupted. It takes the keys that start with a PREFIX or fit a --match,
and without either all keys.

Once "subscribed" is on stderr, every later message is printed, or reported there as missed.
--json adds each message's key, headers, ID and place. A key, publisher or payload that is not UTF-8 then
comes as key_base64, publisher_base64 or payload_base64. A terminal gets control characters escaped,
and a pipe gets the exact bytes.

A durable queue can be replayed with --from. With --name the queue keeps the position, and with
--position a file does. It is saved after the output is written, and a later run goes on from there;
--from then applies only to the first. A second subscriber under one name waits as a standby.
With --until-end, the exit code is 0 only if it has reached the end and missed nothing.

In a queue created with --keep-last, --from last prints each key's newest message, and then goes on.

With --udp, each payload is sent as one datagram instead. One that is too large is skipped and counted.`,
		Example: `  roqctl sub orders
  roqctl sub orders eu. --count 10
  roqctl sub orders --match '*.paris.>' --json
  roqctl sub orders --from 2h --until-end
  roqctl sub prices eu. --from last
  roqctl sub orders --from start --name audit
  roqctl sub orders --from start --position orders.pos
  roqctl sub metrics --udp 127.0.0.1:8125
  roqctl sub orders --sample 1000 --json`,
		PreRunE: f.check,
		RunE:    a.streaming(a.explainingWaits(func(ctx context.Context, c *client.Client, _ []string) error { return a.subscribe(ctx, c, &f) })),
	}
	flags := cmd.Flags()
	addMatchFlag(cmd, &f.config.Patterns)
	flags.UintVarP(&f.count, "count", "n", 0, "exit after `N` messages")
	flags.BoolVar(&f.config.UntilEnd, "until-end", false, "exit after the messages that a durable queue held at the start")
	flags.IntVar(&f.sample, "sample", 1, "have the Exchanges send only 1 message in `N`")
	flags.StringVar(&f.from, "from", "now", "`where` to begin in a durable queue: last, "+places)
	flags.Func("name", "go on from the position that a durable queue keeps under this `name`", nonEmpty(&f.config.Name))
	flags.StringVar(&f.saved.path, "position", "", "go on from the position in this `file`, and keep it up to date")
	flags.StringVar(&f.udp, "udp", "", "send each payload as a datagram to `HOST:PORT`, and print nothing")
	cobra.CheckErr(cmd.MarkFlagFilename("position"))
	completePlace(cmd, "from", notation.Last)
	a.completeFlagInQueue(cmd, "name", subscriberNames)
	return cmd
}

func (f *subFlags) check(cmd *cobra.Command, args []string) (err error) {
	switch {
	case f.sample < 1:
		return fmt.Errorf("--sample %d: give 1 or more, to get 1 message in that many", f.sample)
	case f.config.Name != "" && f.saved.path != "":
		return errors.New("give --name or --position, and not both: each keeps a position of its own")
	case f.config.Name != "" && slices.ContainsFunc(args[1:], looksLikePattern):
		return errors.New("a PREFIX is taken letter for letter, so the name would pass the messages that you mean: for wildcards, use --match")
	case f.sample > 1:
		f.config.Sample = f.sample
	}
	if cmd.Flags().Changed("udp") {
		if err := checkUDPAddress(f.udp); err != nil {
			return err
		}
	}
	f.config.Queue, f.config.Prefixes, f.fromGiven = args[0], args[1:], cmd.Flags().Changed("from")
	f.config.From = client.FromLast
	if f.from != notation.Last {
		f.config.From, f.instant, err = parsePlace("from", f.from)
	}
	return cmp.Or(err, checkMatchFlag(f.config.Patterns))
}

func (a *app) subscribe(ctx context.Context, c *client.Client, f *subFlags) (err error) {
	a.warnOfWildcards(f.config.Prefixes)
	resumes, err := a.chooseStart(ctx, c, f)
	if err != nil {
		return err
	}
	out := bufio.NewWriterSize(a.stdout, ioBufferSize)
	write := a.messageWriter(out)
	if f.udp != "" {
		udp, dialErr := a.dialUDP(ctx, f.udp)
		if dialErr != nil {
			return dialErr
		}
		defer func() { err = errors.Join(err, udp.close()) }()
		write = udp.send
	}
	if f.config.Name != "" {
		f.config.ManualCommit = true // A message in the buffer is not written yet.
		f.config.OnStandby = func() { f.standby.Store(true) }
	}
	s, err := c.SubscribeWith(ctx, f.config)
	if err != nil {
		return err
	}
	if !resumes && !f.instant.IsZero() {
		a.noteInstant(s, f.instant)
	}
	return errors.Join(a.follow(ctx, s, output{Writer: out, write: write}, f), s.Close())
}

// chooseStart lets a saved position take the place of --from, and reports whether there is one.
func (a *app) chooseStart(ctx context.Context, c *client.Client, f *subFlags) (resumes bool, _ error) {
	begin, empty, err := f.saved.load(f.config.From)
	if err != nil {
		return false, err
	}
	f.config.From = begin
	_, resumes = begin.(client.Position)
	switch name := f.config.Name; {
	case empty:
		a.notef("warning: %s is empty, so this begins at --from %s", f.saved.path, f.from)
	case name != "":
		names, err := subscriberNames(ctx, c, []string{f.config.Queue})
		if err != nil {
			return false, err
		}
		resumes = slices.Contains(names, name)
		if resumes && f.fromGiven {
			a.notef("%s goes on from its position, and not from --from: 'roqctl subscriber rewind' moves it", name)
		}
	}
	if f.config.UntilEnd && !resumes && !f.fromGiven {
		a.notef("warning: this begins now, which is the end: to read what is stored, add --from start")
	}
	return resumes, nil
}
