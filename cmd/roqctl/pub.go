package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/client"
)

// interruptGrace is how long an interrupted pub still waits for confirms.
const interruptGrace = 3 * time.Second

func (a *app) pubCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "pub QUEUE KEY [MESSAGE]",
		Short: "Publish a message, or each line of stdin",
		Long: `Publish MESSAGE under KEY or, without it, one message for each line of stdin.

A line ends with LF or CRLF, and an empty line is an empty message. The exit code is 0 only when
every message is confirmed. Once interrupted, it waits ` + interruptGrace.String() + ` for confirms, and says what is in doubt.`,
		Example: `  roqctl pub orders eu.paris "two coffees"
  seq 1000000 | roqctl pub orders numbers
  roqctl pub orders temperature -- -5`,
		RunE: a.connected(a.explainingWaits(a.publish)),
	}
}

// publishReport is the JSON of a pub whose messages were all confirmed.
type publishReport struct {
	Queue    string `json:"queue"`
	Messages int64  `json:"messages"`
	Bytes    int64  `json:"bytes"`
}

func (a *app) publish(ctx context.Context, c *client.Client, args []string) error {
	report, key := publishReport{Queue: args[0]}, []byte(args[1])
	p, err := c.Publisher(ctx, report.Queue)
	if err != nil {
		return err
	}
	if !p.Durable() && p.Stats().Subscribers == 0 {
		a.notef("warning: queue %q has no subscriber, and stores nothing: start 'roqctl sub %[1]s' first", report.Queue)
	}
	send := func(payload []byte) error {
		if err := p.Publish(ctx, key, payload); err != nil {
			return err
		}
		report.Messages++
		report.Bytes += int64(len(payload))
		return nil
	}
	if len(args) == 3 {
		err = send([]byte(args[2]))
	} else {
		stdin := interruptible(ctx, a.stdin)
		err = errors.Join(eachLine(stdin, p.MaxPayload(), send), stdin.Close())
	}
	// What came before a bad line or an interrupt still arrives.
	closeErr := finishPublishing(ctx, p)
	_, stoppedByFailure := errors.AsType[*client.DeliveryError](err)
	switch {
	case closeErr != nil && stoppedByFailure:
		return closeErr // It is the same failure, with the final counts.
	case closeErr != nil && !errors.Is(err, closeErr):
		return errors.Join(err, closeErr)
	case closeErr == nil && err != nil && report.Messages > 0:
		return fmt.Errorf("%w\nmessages confirmed before that: %d", err, report.Messages)
	case err != nil:
		return err
	}
	return a.print(report, "")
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
		return fmt.Errorf("interrupted, and gave up on the confirms after %v: %w", interruptGrace, err)
	}
	return nil
}
