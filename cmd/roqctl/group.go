package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/client"
)

// orderHelp is for the commands that create a group.
const orderHelp = `A group runs jobs in any order and side by side, on a keyed queue too. Only one that is created with
--ordered runs each key's jobs one at a time, in order.`

// noteUnordered is for a keyed queue, whose user may well expect an order.
func (a *app) noteUnordered(group string) {
	a.notef("note: group %s is not ordered, so a key's jobs run in any order and side by side; for order, create a group with --ordered", group)
}

func (a *app) groupCreateCommand() *cobra.Command {
	var settings groupFlags
	cmd := &cobra.Command{
		Use:   "create QUEUE GROUP",
		Short: "Create a group, whose jobs are kept until its workers come",
		Long:  "Create a group, whose jobs are kept until its workers come.\n\n" + orderHelp,
		Example: `  roqctl group create orders mail
  roqctl group create orders tax --prefix eu. --from now --results taxed
  roqctl group create orders refund --match '*.*.cancelled'
  roqctl group create orders ship --from 2h --backoff 1s..1h --dead-to unshipped
  roqctl group create orders ledger --ordered --hold-on-dead`,
		ValidArgsFunction: a.complete(queueNames),
		PreRunE:           func(cmd *cobra.Command, _ []string) error { return a.checkGroupFlags(cmd, &settings) },
		RunE: a.replying(func(ctx context.Context, c *client.Client, args []string) (reply, error) {
			queue, err := c.Queue(ctx, args[0])
			if err != nil {
				return reply{}, err
			}
			if i := slices.IndexFunc(queue.Groups, func(g client.Group) bool { return g.Name == args[1] }); i >= 0 {
				if settings.Ordered && !queue.Groups[i].Ordered {
					return reply{}, fmt.Errorf("group %q exists, and cannot be made ordered: choose another name", args[1])
				}
				return reply{}, fmt.Errorf("group %q exists: choose another name, or change it with 'roqctl group set %s %[1]s'", args[1], args[0])
			}
			err = c.CreateGroup(ctx, settings.config(args[0], args[1]))
			if err == nil && queue.Keyed != nil && !settings.Ordered {
				a.noteUnordered(args[1])
			}
			return groupChange(args[0], args[1], "created"), err
		}),
	}
	a.addGroupFlags(cmd, &settings)
	return cmd
}

func (a *app) groupListCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "list QUEUE",
		Short: "List a queue's groups and their jobs",
		Long: `List a queue's groups, with their jobs and settings.

A count of waiting jobs that begins with ≤ is an estimate, and the true one may be lower. OLDEST is the
age of the oldest job that is neither done nor dead. On a keyed queue, HELD KEYS counts the keys of an
ordered group whose jobs wait behind one that has failed.`,
		Example: "  roqctl group list orders\n  roqctl group list orders --json | jq '.[].stats.waiting'",
		RunE: a.replying(func(ctx context.Context, c *client.Client, args []string) (reply, error) {
			groups, err := groupsOf(ctx, c, args[0])
			return listReply(groups, groupTable(groups, "NAME").String()+describeHeldKeys(args[0], groups...), fmt.Sprintf("There are no groups. Make one with 'roqctl work %s GROUP -- COMMAND'.", args[0])), err
		}),
	}
}

func (a *app) groupShowCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "show QUEUE GROUP",
		Short:   "Show a group's settings and jobs",
		Example: "  roqctl group show orders mail",
		RunE: a.replying(func(ctx context.Context, c *client.Client, args []string) (reply, error) {
			g, err := findGroup(ctx, c, args[0], args[1])
			return reply{value: g, text: g.facts().String() + describeHeldKeys(args[0], g)}, err
		}),
	}
}

func (a *app) groupRemoveCommand() *cobra.Command {
	return a.withYesFlag("do not ask first", &cobra.Command{
		Use:   "remove QUEUE GROUP",
		Short: "Remove a group, with its progress and its dead jobs",
		Long: `Remove a group, with its progress and its dead jobs. Its workers stop.

A worker does not create a removed group again, since that would repeat its jobs. 'roqctl group create' does.`,
		Example: "  roqctl group remove orders mail",
		RunE: a.replying(withStoredGroup(func(ctx context.Context, c *client.Client, g groupReport, args []string) (reply, error) {
			warning := fmt.Sprintf("this deletes the progress and the dead jobs of group %s, and stops its workers", g.Name)
			if g.Stats != nil {
				warning += fmt.Sprintf(" (%s waiting and %s dead now)", g.waiting(), humanCount(g.Stats.Dead))
			}
			if err := a.confirm(ctx, warning); err != nil {
				return reply{}, err
			}
			return groupChange(args[0], g.Name, "removed"), c.RemoveGroup(ctx, args[0], g.Name)
		})),
	})
}

func groupChange(queue, name, done string) reply {
	return replyf(changeReport{Queue: queue, Group: name, Result: done}, "%s group %s of queue %s\n", done, name, queue)
}
