package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/front/notation"
)

// savePeriod is how often sub saves its position. Each save costs an fsync.
const savePeriod = 250 * time.Millisecond

func (a *app) subCommand() *cobra.Command {
	var (
		count   uint
		sample  int
		from    string
		udp     string
		start   client.Start
		instant time.Time
		saved   positionFile
	)
	cmd := &cobra.Command{
		Use:   "sub QUEUE [PREFIX]",
		Short: "Print the messages whose keys start with PREFIX",
		Long: `Print one payload a line, for the keys that start with PREFIX, until interrupted.

Once "subscribed" is on stderr, every later message is printed, or reported there as missed.
With --json, a key, publisher or payload that is not UTF-8 comes as key_base64, publisher_base64
or payload_base64. A terminal gets control characters escaped, and a pipe gets the exact bytes.

A durable queue can be replayed with --from. With --position, the place is saved in a file after the
output is written, and a later run goes on from there; --from then applies only to the first.

With --udp, each payload is sent as one datagram instead. One that is too large is skipped and counted.`,
		Example: `  roqctl sub orders
  roqctl sub orders eu. --count 10
  roqctl sub orders --from 2h
  roqctl sub orders --from start --position orders.pos
  roqctl sub metrics --udp 127.0.0.1:8125
  roqctl sub orders --sample 1000 --json`,
		PreRunE: func(cmd *cobra.Command, _ []string) (err error) {
			if sample < 1 {
				return fmt.Errorf("--sample %d: give 1 or more, to get 1 message in that many", sample)
			}
			if cmd.Flags().Changed("udp") {
				if err := checkUDPAddress(udp); err != nil {
					return err
				}
			}
			start, instant, err = parsePlace("from", from)
			return err
		},
		RunE: a.streaming(a.explainingWaits(func(ctx context.Context, c *client.Client, args []string) (err error) {
			begin, empty, err := saved.load(start)
			if err != nil {
				return err
			}
			if empty {
				a.notef("warning: %s is empty, so this begins at --from %s", saved.path, from)
			}
			out := bufio.NewWriterSize(a.stdout, ioBufferSize)
			write := a.messageWriter(out)
			if udp != "" {
				f, dialErr := a.dialUDP(ctx, udp)
				if dialErr != nil {
					return dialErr
				}
				defer func() { err = errors.Join(err, f.close()) }()
				write = f.send
			}
			config := client.SubscriberConfig{Queue: args[0], Prefixes: args[1:], From: begin}
			if sample > 1 {
				config.Sample = sample
			}
			s, err := c.SubscribeWith(ctx, config)
			if err != nil {
				return err
			}
			if _, resumes := config.From.(client.Position); !resumes && !instant.IsZero() {
				a.noteInstant(s, instant)
			}
			return errors.Join(a.follow(ctx, s, output{out, write}, count, &saved), s.Close())
		})),
	}
	cmd.Flags().UintVarP(&count, "count", "n", 0, "exit after `N` messages")
	cmd.Flags().IntVar(&sample, "sample", 1, "have the Exchanges send only 1 message in `N`")
	cmd.Flags().StringVar(&from, "from", "now", "`where` to begin in a durable queue: start, now, an RFC 3339 time, a local date, or how long ago")
	cmd.Flags().StringVar(&saved.path, "position", "", "go on from the position in this `file`, and keep it up to date")
	cmd.Flags().StringVar(&udp, "udp", "", "send each payload as a datagram to `HOST:PORT`, and print nothing")
	cobra.CheckErr(cmd.MarkFlagFilename("position"))
	return cmd
}

// output is where sub puts its messages. The write function may buffer them in the Writer.
type output struct {
	*bufio.Writer
	write func(client.Message) error
}

// follow prints count messages, or all if count is 0. It stops reading now and then to save its
// position, which therefore never lies beyond what was written.
func (a *app) follow(ctx context.Context, s *client.Subscriber, out output, count uint, saved *positionFile) error {
	if saved.path != "" && !s.Durable() {
		return errors.New("--position: the queue is transient, and stores nothing to go on with: use a durable queue")
	}
	if err := saved.save(s.Position()); err != nil {
		return err
	}
	a.notef("subscribed")
	left := cmp.Or(count, math.MaxUint)
	for left > 0 && ctx.Err() == nil {
		untilSave, cancel := context.WithTimeout(ctx, savePeriod)
		printed, readErr := a.printMessages(untilSave, s, out, left)
		cancel()
		if err := out.Flush(); err != nil { // Flush also returns the error of an earlier write.
			return outputError(err)
		}
		if err := errors.Join(readErr, saved.save(s.Position())); err != nil {
			return err
		}
		left -= printed
	}
	return nil
}

// printMessages prints up to limit messages. Output is buffered only while more messages are at
// hand, so a reader never waits for one that has arrived.
func (a *app) printMessages(ctx context.Context, s *client.Subscriber, out output, limit uint) (printed uint, _ error) {
	for msg, err := range s.Messages(ctx) {
		if err != nil {
			gap, ok := errors.AsType[*client.Gap](err)
			if !ok {
				return printed, err
			}
			if err := out.Flush(); err != nil {
				return printed, err
			}
			a.notef("warning: %v", gap)
			continue
		}
		err = out.write(msg)
		if err == nil && !s.Buffered() {
			err = out.Flush()
		}
		printed++
		if err != nil || printed == limit {
			return printed, err
		}
	}
	return printed, nil
}

func (a *app) messageWriter(out *bufio.Writer) func(client.Message) error {
	if a.json {
		enc := a.jsonEncoder(out)
		return func(msg client.Message) error { return enc.Encode(notation.NewMessage(msg)) }
	}
	return func(msg client.Message) error {
		if a.escaping {
			msg.Payload = []byte(escape(string(msg.Payload)))
		}
		if _, err := out.Write(msg.Payload); err != nil {
			return err
		}
		return out.WriteByte('\n')
	}
}
