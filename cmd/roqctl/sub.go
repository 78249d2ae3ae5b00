package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/client"
)

func (a *app) subCommand() *cobra.Command {
	var (
		count  uint
		sample int
	)
	cmd := &cobra.Command{
		Use:   "sub QUEUE [PREFIX]",
		Short: "Print the messages whose keys start with PREFIX",
		Long: `Print one payload a line, for the keys that start with PREFIX, until interrupted.

Once "subscribed" is on stderr, every later message is printed, or reported there as missed.
With --json, a key, publisher or payload that is not UTF-8 comes as key_base64, publisher_base64
or payload_base64. A terminal gets control characters escaped, and a pipe gets the exact bytes.`,
		Example: `  roqctl sub orders
  roqctl sub orders eu. --count 10
  roqctl sub orders --sample 1000 --json`,
		Args:              takes(1, 2),
		ValidArgsFunction: a.completeQueue,
		PreRunE: func(*cobra.Command, []string) error {
			if sample < 1 {
				return fmt.Errorf("--sample %d: give 1 or more, to get 1 message in that many", sample)
			}
			return nil
		},
		RunE: a.streaming(func(ctx context.Context, c *client.Client, args []string) error {
			config := client.SubscriberConfig{Queue: args[0], Prefixes: args[1:]}
			if sample > 1 {
				config.Sample = sample
			}
			s, err := c.SubscribeWith(ctx, config)
			if err != nil {
				return err
			}
			a.notef("subscribed")
			return errors.Join(a.printMessages(ctx, s, count), s.Close())
		}),
	}
	cmd.Flags().UintVarP(&count, "count", "n", 0, "exit after `N` messages")
	cmd.Flags().IntVar(&sample, "sample", 1, "have the Exchanges send only 1 message in `N`")
	return cmd
}

// printMessages prints count messages, or all if count is 0. Output is buffered only while more
// messages are at hand, so a reader never waits for one that has arrived.
func (a *app) printMessages(ctx context.Context, s *client.Subscriber, count uint) error {
	out := bufio.NewWriterSize(a.stdout, ioBufferSize)
	write := a.messageWriter(out)
	var printed uint
	for msg, err := range s.Messages(ctx) {
		if err != nil {
			if err := out.Flush(); err != nil {
				return outputError(err)
			}
			gap, ok := errors.AsType[*client.Gap](err)
			if !ok {
				return err
			}
			a.notef("warning: %v", gap)
			continue
		}
		if err = write(msg); err == nil && !s.Buffered() {
			err = out.Flush()
		}
		if err != nil {
			return outputError(err)
		}
		if printed++; printed == count {
			break
		}
	}
	return outputError(out.Flush())
}

func (a *app) messageWriter(out *bufio.Writer) func(client.Message) error {
	if a.json {
		enc := a.jsonEncoder(out)
		return func(msg client.Message) error { return enc.Encode(newMessageJSON(msg)) }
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

// messageJSON has one field of each pair, because a JSON string can hold only UTF-8.
type messageJSON struct {
	Key             *string   `json:"key,omitempty"`
	KeyBase64       []byte    `json:"key_base64,omitempty"`
	Publisher       *string   `json:"publisher,omitempty"`
	PublisherBase64 []byte    `json:"publisher_base64,omitempty"`
	Sent            time.Time `json:"sent,omitzero"`
	Payload         *string   `json:"payload,omitempty"`
	PayloadBase64   []byte    `json:"payload_base64,omitempty"`
}

func newMessageJSON(msg client.Message) messageJSON {
	var m messageJSON
	m.Key, m.KeyBase64 = textOrBytes(msg.Key)
	m.Publisher, m.PublisherBase64 = textOrBytes(msg.Publisher)
	m.Payload, m.PayloadBase64 = textOrBytes(msg.Payload)
	// A plain publisher may send any eight bytes as its time, and JSON's years have four digits.
	if sent := msg.Sent.UTC(); sent.Year() >= 0 && sent.Year() <= 9999 {
		m.Sent = sent
	}
	return m
}

func textOrBytes(b []byte) (*string, []byte) {
	if utf8.Valid(b) {
		return new(string(b)), nil
	}
	return nil, b
}
