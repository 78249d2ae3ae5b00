package main

import (
	"context"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/front/notation"
	"github.com/roq-go/roq/internal/units"
)

const (
	// dumpedBytes is how much of a binary payload is shown in hexadecimal.
	dumpedBytes       = 512
	millisecondLayout = "2006-01-02T15:04:05.000Z07:00"
)

func (a *app) showCommand() *cobra.Command {
	var (
		place client.JobID
		raw   bool
	)
	cmd := &cobra.Command{
		Use:   "show QUEUE EXCHANGE:OFFSET",
		Short: "Show one stored message",
		Long: `Show the message at a place in a durable queue, with its key, time and headers.

'roqctl pub --json' and 'roqctl sub --json' give a message's Exchange and offset, and a job's ID is its
place too. Control characters are escaped, and a binary payload is shown in hexadecimal. For the exact
bytes, use --raw or --json.`,
		Example: "  roqctl show orders 1:42\n  roqctl show photos 2:7 --raw > cat.jpg",
		PreRunE: func(_ *cobra.Command, args []string) (err error) {
			if place, err = client.ParseJobID(args[1]); err != nil {
				return fmt.Errorf("%.80q is not a message's place: write EXCHANGE:OFFSET, such as 1:42", args[1])
			}
			a.json = a.json && !raw // ROQ_JSON may be set for all commands.
			return nil
		},
		RunE: a.connected(a.explainingWaits(func(ctx context.Context, c *client.Client, args []string) error {
			msg, err := c.StoredMessage(ctx, args[0], place.Exchange, place.Offset)
			switch {
			case err != nil:
				return err
			case raw:
				return a.printBytes(nil, msg.Payload)
			}
			return a.print(notation.NewMessage(msg), describeMessage(msg))
		})),
	}
	cmd.Flags().BoolVar(&raw, "raw", false, "print only the payload; a file or a pipe gets its exact bytes")
	return cmd
}

func describeMessage(msg client.Message) string {
	facts := table{
		{"Place:", client.JobID{Exchange: msg.Exchange, Offset: msg.Offset}.String()},
		{"Time:", msg.Time.Local().Format(millisecondLayout)},
		{"Key:", escape(string(msg.Key))},
		{"Publisher:", escape(string(msg.Publisher))},
	}
	if id := msg.ID(); id != "" {
		facts.add("ID:", escape(id))
	}
	if ttl := msg.TTL(); ttl > 0 {
		facts.add("TTL:", units.FormatDuration(ttl))
	}
	for _, header := range headerTexts(msg.Headers()) {
		facts.add("Header:", header)
	}
	facts.add("Size:", humanBytes(int64(len(msg.Payload))))
	return facts.String() + describePayload(msg.Payload)
}

// headerTexts returns each header as --header takes it, escaped, in the order of the names.
func headerTexts(headers client.Headers) []string {
	return textsOf(slices.Sorted(maps.Keys(headers)), func(name string) string { return escape(name + "=" + headers[name]) })
}

func describePayload(payload []byte) string {
	switch {
	case len(payload) == 0:
		return ""
	case isText(payload):
		return "\n" + escapeLines(strings.TrimSuffix(string(payload), "\n")) + "\n"
	case len(payload) > dumpedBytes:
		return fmt.Sprintf("\n%s… and %d more bytes, which --raw prints\n", hex.Dump(payload[:dumpedBytes]), len(payload)-dumpedBytes)
	}
	return "\n" + hex.Dump(payload)
}
