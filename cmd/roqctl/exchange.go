package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
)

func (a *app) exchangeAddCommand() *cobra.Command {
	var host string
	cmd := &cobra.Command{
		Use:   "add QUEUE",
		Short: "Add an Exchange to a running queue; in a keyed queue, split a range",
		Long: `Add an Exchange to a running queue, which then moves some of its publishers there.

In a keyed queue this is a split: the new Exchange takes over part of a range of keys. Each key keeps its
order, its IDs and its last value, and no stored message is copied. 'roqctl queue show' draws the ranges.`,
		Example: "  roqctl exchange add orders\n  roqctl exchange add orders --host 10.0.0.2",
		RunE: a.replying(func(ctx context.Context, c *client.Client, args []string) (reply, error) {
			before, err := c.Queue(ctx, args[0])
			if err != nil {
				return reply{}, err
			}
			if err := c.AddExchange(ctx, args[0], host); err != nil {
				return reply{}, err
			}
			report := changeReport{Queue: args[0], Result: "exchange added"}
			if !isKeyed(before) {
				return replyf(report, "added an Exchange to queue %s\n", args[0]), nil
			}
			var moves string
			report.Keys, moves = a.keysSince(ctx, c, before)
			return replyf(report, "split the keys of queue %s\n%s", args[0], moves), nil
		}),
	}
	a.addHostFlag(cmd, &host)
	return cmd
}

// keysSince returns where a keyed queue's keys are now, and says which have moved. That only adds detail to a change
// that is made, so a failure is a warning.
func (a *app) keysSince(ctx context.Context, c *client.Client, before client.Queue) (_ *client.KeyMap, moves string) {
	now, err := c.Queue(ctx, before.Name)
	if err != nil || now.ID != before.ID {
		a.notef("warning: cannot read the ranges back: see 'roqctl queue show %s'", before.Name)
		return nil, ""
	}
	return now.Keys, describeMoves(*before.Keys, *now.Keys)
}

// exchangeReport is the JSON of a command that changed one Exchange.
type exchangeReport struct {
	Queue    string         `json:"queue"`
	Exchange int            `json:"exchange"`
	Result   string         `json:"result"`
	Keys     *client.KeyMap `json:"keys,omitempty"`
}

func (a *app) exchangeRemoveCommand() *cobra.Command {
	var (
		id      int
		wait    waitFlags
		discard bool
	)
	cmd := &cobra.Command{
		Use:   "remove QUEUE ID",
		Short: "Move an Exchange's publishers to the others, and remove it; in a keyed queue, merge its range",
		Long: `Move an Exchange's publishers to the others, and remove it.

A durable Exchange is sealed instead: it takes no new messages, can still be read, and goes when
retention has emptied it. --discard removes it at once, with its messages.

In a keyed queue this is a merge: a neighbour takes over the Exchange's range of keys, with their IDs,
last values and delayed messages, and the Exchange is then sealed. If it still has a range, --discard
loses those too.`,
		Example: "  roqctl exchange remove orders 2\n  roqctl exchange remove orders 2 --no-wait\n  roqctl exchange remove orders 2 --discard",
		PreRunE: func(_ *cobra.Command, args []string) (err error) {
			id, err = strconv.Atoi(args[1])
			if err != nil || id < 1 {
				return fmt.Errorf("%q is not an Exchange's ID: give a number from 'roqctl queue show %s'", args[1], args[0])
			}
			return wait.check()
		},
		RunE: a.connected(withQueue(func(ctx context.Context, c *client.Client, queue client.Queue, args []string) error {
			report := exchangeReport{Queue: args[0], Exchange: id, Result: "retiring"}
			remove := c.RemoveExchange
			if discard && isDurable(queue) {
				remove = c.DiscardExchange
				if !a.yes && hasExchange(queue, id) { // The GCM explains an unknown ID.
					if err := a.confirmDeletion(ctx, c, queue, id); err != nil {
						return err
					}
				}
			}
			err := remove(ctx, report.Queue, id)
			if isKeyed(queue) && !discard && bsonproto.ReasonOf(err) == client.ReasonPending { // The GCM waits only briefly for a merge.
				if wait.skip {
					return a.print(report, fmt.Sprintf("retiring Exchange %d of queue %s\n", id, report.Queue))
				}
				left := func(ctx context.Context) (string, error) { return leftOfMerge(ctx, c, report.Queue, id) }
				err = a.await(ctx, wait.timeout, "roqctl queue show "+report.Queue, left)
			}
			if err != nil {
				return err
			}
			if isDurable(queue) && !discard {
				report.Result = "sealed"
				a.notef("Exchange %d keeps its messages for readers, and goes when retention has emptied it. --discard deletes them now.", id)
			} else if !wait.skip {
				left := func(ctx context.Context) (string, error) { return leftOfExchange(ctx, c, report.Queue, id) }
				if err := a.await(ctx, wait.timeout, "roqctl queue show "+report.Queue, left); err != nil {
					return err
				}
				report.Result = "removed"
			}
			text, moves := fmt.Sprintf("%s Exchange %d of queue %s\n", report.Result, id, report.Queue), ""
			if isKeyed(queue) {
				report.Keys, moves = a.keysSince(ctx, c, queue)
			}
			if moves != "" && !discard {
				text = fmt.Sprintf("merged the keys of Exchange %d of queue %s, and sealed it\n", id, report.Queue)
			}
			return a.print(report, text+moves)
		})),
	}
	wait.addFlags(cmd)
	cmd.Flags().BoolVar(&discard, "discard", false, "delete a durable Exchange's messages, and do not seal it")
	return a.withYesFlag("do not ask before deleting them", cmd)
}

func hasExchange(queue client.Queue, id int) bool {
	return slices.ContainsFunc(queue.Exchanges, func(x client.Exchange) bool { return x.ID == id })
}

// leftOfMerge says what keeps an Exchange of a keyed queue from being sealed, or returns "" once it is sealed or gone.
func leftOfMerge(ctx context.Context, c *client.Client, name string, id int) (string, error) {
	queue, err := c.Queue(ctx, name)
	isOpen := func(x client.Exchange) bool { return x.ID == id && x.State != client.ExchangeSealed }
	if err != nil || !slices.ContainsFunc(queue.Exchanges, isOpen) {
		return "", err
	}
	return fmt.Sprintf("Exchange %d has not handed its keys over, and the queue is %s: %s", id, queue.Health, queue.Reason), nil
}

// leftOfExchange says what keeps a retiring Exchange from being removed, or returns "" once it is gone.
func leftOfExchange(ctx context.Context, c *client.Client, name string, id int) (string, error) {
	queue, err := c.Queue(ctx, name)
	if err != nil || !hasExchange(queue, id) {
		return "", err
	}
	// The figures only add detail, so the wait goes on without them.
	stats, _ := c.Stats(ctx, name)
	for _, x := range stats.Exchanges {
		if x.ID == id {
			return fmt.Sprintf("Exchange %d is retiring, with %s and %s left", id,
				english.Plural(x.Publishers, "publisher", ""), english.Plural(x.Subscribers, "subscriber", "")), nil
		}
	}
	return fmt.Sprintf("Exchange %d is retiring", id), nil
}
