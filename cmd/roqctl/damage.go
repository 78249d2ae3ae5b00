package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/client"
)

func (a *app) queueVerifyCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "verify NAME",
		Short: "Read every replica of a durable queue, and repair what can be",
		Long: "Read every replica of a durable queue from its disk, while the queue goes on working. Damage is\n" +
			"repaired from the other replicas. The command fails unless all were read and are intact now.",
		Example: "  roqctl queue verify orders",
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			v, err := c.VerifyQueue(ctx, args[0])
			if err != nil {
				return err
			}
			if err := a.print(v, verificationTable(v)); err != nil || v.Intact {
				return err
			}
			return notIntact(v)
		}),
	}
}

func notIntact(v client.Verification) error {
	next := "The cluster repairs or replaces those replicas by itself, if it has hosts for them."
	switch unreadable := unreadableExchanges(v); {
	case len(unreadable) > 0:
		next = fmt.Sprintf("No replica of Exchange %d can be read. Start its hosts, or give it up with 'roqctl exchange remove %s %[1]d --discard'.",
			unreadable[0], v.Queue)
	case salvageWarning(v) != "":
		next = fmt.Sprintf("It cannot heal by itself. Start the hosts that are down, if any, or keep what is left with 'roqctl queue salvage %s'.", v.Queue)
	}
	return fmt.Errorf("not every replica of queue %s is intact\n%s", v.Queue, next)
}

func unreadableExchanges(v client.Verification) (ids []int) {
	for _, x := range v.Exchanges {
		if len(x.Replicas) > 0 && !v.Intact && !slices.ContainsFunc(x.Replicas, func(r client.VerifiedReplica) bool { return r.Log != nil }) {
			ids = append(ids, x.ID)
		}
	}
	return ids
}

func (a *app) queueSalvageCommand() *cobra.Command {
	return a.withYesFlag("do not ask before giving up messages", &cobra.Command{
		Use:   "salvage NAME",
		Short: "Bring back a durable queue that cannot heal, and give up what is lost",
		Long: "Bring back each Exchange that has lost most of its replicas, or is damaged in all of them. The replica\n" +
			"that loses the fewest messages is kept, and the others are deleted and copied anew from it. Readers\n" +
			"get a gap for the damaged messages. The command first says what would be lost, and asks.",
		Example: "  roqctl queue salvage orders",
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			v, err := c.VerifyQueue(ctx, args[0])
			if err != nil {
				return err
			}
			warning := salvageWarning(v)
			switch {
			case warning == "" && len(unreadableExchanges(v)) > 0:
				return errors.Join(a.print(v, verificationTable(v)), notIntact(v))
			case warning == "":
				return a.print(v, fmt.Sprintf("queue %s needs no salvage, so nothing was changed\n", v.Queue))
			case a.yes:
				a.notef("warning: %s", warning)
			default:
				if err := a.confirm(ctx, warning); err != nil {
					return err
				}
			}
			v, err = c.SalvageQueue(ctx, v)
			if err != nil {
				return err
			}
			var text strings.Builder
			for _, x := range v.Exchanges {
				if x.Salvaged != nil {
					fmt.Fprintf(&text, "salvaged Exchange %d of queue %s: %s\n", x.ID, v.Queue, x.Salvaged)
				}
			}
			return a.print(v, text.String())
		}),
	})
}

// salvageWarning says what a salvage would lose. It returns "" if no Exchange needs one.
func salvageWarning(v client.Verification) string {
	var lines []string
	for _, x := range v.Exchanges {
		if x.Salvage != nil {
			lines = append(lines, fmt.Sprintf("this salvages Exchange %d of queue %s: %s", x.ID, v.Queue, x.Salvage))
		}
	}
	return strings.Join(lines, "\n")
}

func verificationTable(v client.Verification) string {
	rows := table{{"EXCHANGE", "HOST", "VERDICT", "END", "UNREADABLE", "DAMAGE"}}
	for _, x := range v.Exchanges {
		for _, r := range x.Replicas {
			var end, unreadable any = "-", "-"
			if r.Log != nil {
				end, unreadable = r.Log.End, r.Log.Unreadable
			}
			rows.add(x.ID, r.Host, r.Verdict, end, unreadable, cmp.Or(r.Damage, "-"))
		}
	}
	return rows.String()
}
