package main

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/client"
)

// completionTimeout keeps the shell from hanging on a cluster that does not answer.
const completionTimeout = 2 * time.Second

// candidates lists the values that an argument or a flag can have, given the arguments before it.
type candidates func(ctx context.Context, c *client.Client, args []string) ([]string, error)

// complete returns the shell completion of a command whose arguments come from these lists, in order.
func (a *app) complete(lists ...candidates) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) >= len(lists) {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		var names []string
		c, err := a.connect(ctx)
		if err == nil {
			names, err = lists[len(args)](ctx, c, args)
			err = errors.Join(err, c.Close())
		}
		if err != nil {
			cobra.CompDebugln(err.Error(), false)
		}
		names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, typed) })
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}

// completeUsage completes the arguments of a command by the words that its usage line has for them.
func (a *app) completeUsage(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	byWord := map[string]candidates{"QUEUE": queueNames, "GROUP": groupNames, "HOST": hostNames, "ID": exchangeIDs}
	byWord["NAME"] = map[string]candidates{"queue": queueNames, "value": valueNames, "user": userNames, "subscriber": subscriberNames}[cmd.Parent().Name()]
	var lists []candidates
	for word := range strings.FieldsSeq(cmd.Use) {
		if list := byWord[strings.Trim(word, "[]")]; list != nil {
			lists = append(lists, list)
		}
	}
	return a.complete(lists...)(cmd, args, typed)
}

// completeFlag has the shell complete a flag of cmd from list.
func (a *app) completeFlag(cmd *cobra.Command, flag string, list candidates) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		return a.complete(list)(cmd, nil, typed)
	}))
}

// completeFlagInQueue is [app.completeFlag] for a list that depends on the queue in the first argument.
func (a *app) completeFlagInQueue(cmd *cobra.Command, flag string, list candidates) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) == 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return a.complete(queueNames, list)(cmd, args[:1], typed)
	}))
}

// completePath leaves the completion to the shell, which offers file names.
func completePath(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	return nil, cobra.ShellCompDirectiveDefault
}

func queueNames(ctx context.Context, c *client.Client, _ []string) ([]string, error) {
	queues, err := c.Queues(ctx)
	return textsOf(queues, func(q client.Queue) string { return q.Name }), err
}

func hostNames(ctx context.Context, c *client.Client, _ []string) ([]string, error) {
	hosts, err := c.Hosts(ctx)
	return textsOf(hosts, func(h client.Host) string { return h.Name }), err
}

func userNames(ctx context.Context, c *client.Client, _ []string) ([]string, error) {
	users, err := c.Users(ctx)
	return textsOf(users, func(u client.User) string { return u.Name }), err
}

func exchangeIDs(ctx context.Context, c *client.Client, args []string) ([]string, error) {
	queue, err := c.Queue(ctx, args[0])
	return textsOf(queue.Exchanges, func(x client.Exchange) string { return strconv.Itoa(x.ID) }), err
}

func groupNames(ctx context.Context, c *client.Client, args []string) ([]string, error) {
	groups, err := groupsOf(ctx, c, args[0])
	return textsOf(groups, func(g groupReport) string { return g.Name }), err
}

func subscriberNames(ctx context.Context, c *client.Client, args []string) (names []string, _ error) {
	queue, err := c.Queue(ctx, args[0])
	for _, s := range queue.Subscribers {
		names = append(names, s.Name)
	}
	return names, err
}

func valueNames(ctx context.Context, c *client.Client, args []string) ([]string, error) {
	values, err := c.Values(ctx, args[0])
	return slices.Sorted(maps.Keys(values)), err
}

func textsOf[T any](items []T, text func(T) string) (texts []string) {
	for _, item := range items {
		texts = append(texts, text(item))
	}
	return texts
}
