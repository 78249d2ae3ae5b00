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

// completePath leaves it to the shell.
func completePath(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	return nil, cobra.ShellCompDirectiveDefault
}

// completeQueue completes a command's first argument with the names of the queues.
func (a *app) completeQueue(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return a.complete(cmd, typed, func(ctx context.Context, c *client.Client) (names []string, err error) {
		queues, err := c.Queues(ctx)
		for _, queue := range queues {
			names = append(names, queue.Name)
		}
		return names, err
	})
}

func (a *app) completeHost(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	return a.complete(cmd, typed, func(ctx context.Context, c *client.Client) (names []string, err error) {
		hosts, err := c.Hosts(ctx)
		for _, host := range hosts {
			names = append(names, host.Name)
		}
		return names, err
	})
}

// completeFirstHost completes a command's first argument with the names of the hosts.
func (a *app) completeFirstHost(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return a.completeHost(cmd, args, typed)
}

// completeExchange completes QUEUE ID.
func (a *app) completeExchange(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if len(args) != 1 {
		return a.completeQueue(cmd, args, typed)
	}
	return a.complete(cmd, typed, func(ctx context.Context, c *client.Client) (ids []string, err error) {
		queue, err := c.Queue(ctx, args[0])
		for _, x := range queue.Exchanges {
			ids = append(ids, strconv.Itoa(x.ID))
		}
		return ids, err
	})
}

func (a *app) complete(cmd *cobra.Command, typed string,
	list func(context.Context, *client.Client) ([]string, error),
) ([]string, cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	var names []string
	c, err := a.connect(ctx)
	if err == nil {
		names, err = list(ctx, c)
		err = errors.Join(err, c.Close())
	}
	if err != nil {
		cobra.CompDebugln(err.Error(), false)
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, typed) })
	return names, cobra.ShellCompDirectiveNoFileComp
}

// addHostFlag gives cmd a --host that completes.
func (a *app) addHostFlag(cmd *cobra.Command, host *string) {
	cmd.Flags().StringVar(host, "host", "", "run it on the host of this `name`, as in 'roqctl host list' (default: the GCM chooses)")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("host", a.completeHost))
}

// completeGroup completes QUEUE GROUP.
func (a *app) completeGroup(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if len(args) != 1 {
		return a.completeQueue(cmd, args, typed)
	}
	return a.complete(cmd, typed, func(ctx context.Context, c *client.Client) (names []string, err error) {
		queue, err := c.Queue(ctx, args[0])
		for _, g := range queue.Groups {
			names = append(names, g.Name)
		}
		return names, err
	})
}

// completeUser completes a command's first argument with the names of the users.
func (a *app) completeUser(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return a.complete(cmd, typed, func(ctx context.Context, c *client.Client) (names []string, err error) {
		users, err := c.Users(ctx)
		for _, user := range users {
			names = append(names, user.Name)
		}
		return names, err
	})
}

// completeValue completes QUEUE NAME.
func (a *app) completeValue(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if len(args) != 1 {
		return a.completeQueue(cmd, args, typed)
	}
	return a.complete(cmd, typed, func(ctx context.Context, c *client.Client) ([]string, error) {
		values, err := c.Values(ctx, args[0])
		return slices.Sorted(maps.Keys(values)), err
	})
}
