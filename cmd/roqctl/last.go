package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/front/notation"
)

func (a *app) getCommand() *cobra.Command {
	var details bool
	cmd := &cobra.Command{
		Use:   "get QUEUE KEY",
		Short: "Print a key's last value",
		Long: `Print the payload of a key's newest message, in a queue created with --keyed --keep-last. It reflects
every publish that was confirmed before. The exit code is 1 if the key has no value.

KEY is a whole key. For all keys with a prefix, use 'roqctl sub QUEUE PREFIX --from last --until-end'.
A terminal gets control characters escaped, and a file or a pipe gets the exact bytes.`,
		Example: "  roqctl get prices eu.17\n  roqctl get prices eu.17 --json\n  roqctl get photos cat > cat.jpg",
		RunE: a.connected(a.explainingWaits(func(ctx context.Context, c *client.Client, args []string) error {
			msg, err := c.Last(ctx, args[0], []byte(args[1]))
			switch {
			case err != nil:
				return err
			case details:
				return a.print(notation.NewMessage(msg), describeMessage(msg))
			}
			return a.printBytes(notation.NewMessage(msg), msg.Payload)
		})),
	}
	cmd.Flags().BoolVar(&details, "details", false, "also show the message's place, time and headers")
	return cmd
}

// forgetReport is the JSON of forget. A key that is not UTF-8 comes as in a message.
type forgetReport struct {
	Queue     string  `json:"queue"`
	Key       *string `json:"key,omitempty"`
	KeyBase64 []byte  `json:"key_base64,omitempty"`
	Result    string  `json:"result"`
}

func (a *app) forgetCommand() *cobra.Command {
	return a.withYesFlag("do not ask first", &cobra.Command{
		Use:   "forget QUEUE KEY",
		Short: "Delete a key's last value",
		Long: `Delete a key's last value, in a queue created with --keyed --keep-last. It asks first, and succeeds also
if the key has no value.

The key's messages stay for as long as retention keeps them, and its next message is a value again.`,
		Example: "  roqctl forget prices eu.17\n  roqctl forget prices eu.17 --yes --json",
		RunE: a.replying(func(ctx context.Context, c *client.Client, args []string) (reply, error) {
			queue, key := args[0], []byte(args[1])
			if err := a.confirmForget(ctx, c, queue, key); err != nil {
				return reply{}, err
			}
			report := forgetReport{Queue: queue, Result: "forgotten"}
			report.Key, report.KeyBase64 = notation.TextOrBytes(key)
			return replyf(report, "forgot the key %q of queue %s\n", key, queue), c.Forget(ctx, queue, key)
		}),
	})
}

// confirmForget does not read the value, since a user who may forget it need not have the right to.
func (a *app) confirmForget(ctx context.Context, c *client.Client, name string, key []byte) error {
	if a.yes {
		return nil
	}
	queue, err := c.Queue(ctx, name)
	if err != nil || queue.Keyed == nil || !queue.Keyed.KeepLast {
		return err // Forget explains the rest, and deletes nothing.
	}
	return a.confirm(ctx, fmt.Sprintf("this deletes the last value of the key %.200q of queue %s", key, name))
}
