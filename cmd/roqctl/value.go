package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/front/notation"
)

type valueReport struct {
	Name        string  `json:"name"`
	Size        int     `json:"size"`
	Value       *string `json:"value,omitempty"`
	ValueBase64 []byte  `json:"value_base64,omitempty"`
}

func newValueReport(name string, value []byte) valueReport {
	report := valueReport{Name: name, Size: len(value)}
	report.Value, report.ValueBase64 = notation.TextOrBytes(value)
	return report
}

func (a *app) valueSetCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "set QUEUE NAME [VALUE]",
		Short:   "Set a value, from stdin if none is given",
		Example: "  roqctl value set orders rate 0.2\n  roqctl value set orders template < mail.txt",
		RunE: a.replying(func(ctx context.Context, c *client.Client, args []string) (reply, error) {
			value, err := a.readValue(ctx, args[2:])
			if err != nil {
				return reply{}, err
			}
			if len(value) > client.MaxValueSize {
				return reply{}, fmt.Errorf("the value is larger than %s: keep it elsewhere, and share its address", humanBytes(client.MaxValueSize))
			}
			return valueChange(args[0], args[1], "set"), c.SetValue(ctx, args[0], args[1], value)
		}),
	}
}

// readValue returns the argument if there is one, or else enough of stdin to tell if that is too large.
func (a *app) readValue(ctx context.Context, given []string) ([]byte, error) {
	if len(given) > 0 {
		return []byte(given[0]), nil
	}
	if isTerminal(a.stdin) {
		a.notef("Type the value, and end it with Ctrl-D.")
	}
	stdin := interruptible(ctx, a.stdin)
	value, err := io.ReadAll(io.LimitReader(stdin, client.MaxValueSize+1))
	return value, errors.Join(err, stdin.Close())
}

func (a *app) valueGetCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "get QUEUE NAME",
		Short:   "Print a value",
		Example: "  roqctl value get orders template > mail.txt",
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			values, err := c.Values(ctx, args[0])
			if err != nil {
				return err
			}
			value, ok := values[args[1]]
			if !ok {
				return fmt.Errorf("queue %q has no value %q: see 'roqctl value list %[1]s'", args[0], args[1])
			}
			return a.printBytes(newValueReport(args[1], value), value)
		}),
	}
}

func (a *app) valueListCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "list QUEUE",
		Short:   "List a queue's values",
		Example: "  roqctl value list orders",
		RunE: a.replying(func(ctx context.Context, c *client.Client, args []string) (reply, error) {
			values, err := c.Values(ctx, args[0])
			reports, rows := []valueReport{}, table{{"NAME", "SIZE"}}
			for _, name := range slices.Sorted(maps.Keys(values)) {
				reports = append(reports, newValueReport(name, values[name]))
				rows.add(name, humanBytes(int64(len(values[name]))))
			}
			return listReply(reports, rows.String(), fmt.Sprintf("There are no values. Set one with 'roqctl value set %s NAME VALUE'.", args[0])), err
		}),
	}
}

func (a *app) valueRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "remove QUEUE NAME",
		Short:   "Remove a value",
		Example: "  roqctl value remove orders rate",
		RunE: a.replying(func(ctx context.Context, c *client.Client, args []string) (reply, error) {
			return valueChange(args[0], args[1], "removed"), c.RemoveValue(ctx, args[0], args[1])
		}),
	}
}

func valueChange(queue, name, done string) reply {
	return replyf(changeReport{Queue: queue, Value: name, Result: done}, "%s value %s of queue %s\n", done, name, queue)
}
