package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/storage/vfs"
)

func (a *app) gcmCommand() *cobra.Command {
	return parentCommand("gcm", "List, add and remove the GCM's members, and back it up",
		"  roqctl gcm list\n  roqctl gcm add 10.0.0.2\n  roqctl gcm backup cluster.roq",
		a.gcmListCommand(),
		a.hostChangeCommand("gcm", "add", "Have a host run a member of the GCM, and wait until it votes", "added", (*client.Client).AddGCM, a.printGCMChange),
		a.hostChangeCommand("gcm", "remove", "Remove a member of the GCM, alive or dead", "removed", (*client.Client).RemoveGCM, a.printGCMChange),
		a.gcmBackupCommand())
}

func (a *app) gcmListCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Short:   "List the GCM's members",
		Example: "  roqctl gcm list",
		RunE: a.replying(func(ctx context.Context, c *client.Client, _ []string) (reply, error) {
			members, err := c.GCMs(ctx)
			rows := table{{"HOST", "LOOKUP", "ROLE", "STATE"}}
			for _, m := range members {
				rows.add(m.Host, m.Lookup, m.Role, gcmState(m))
			}
			return reply{value: members, text: rows.String()}, err
		}),
	}
}

func gcmState(m client.GCM) string {
	if m.Unreachable {
		return "unreachable"
	}
	return "up"
}

func (a *app) printGCMChange(host, done string) error {
	a.notef("Bring --gcm up to date on every roqd and client before its next start: see 'roqctl gcm list'.")
	return a.print(hostReport{Host: host, Result: done}, fmt.Sprintf("%s the GCM on %s\n", done, host))
}

type backupReport struct {
	File  string `json:"file"`
	Bytes int    `json:"bytes"`
}

func (a *app) gcmBackupCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "backup FILE",
		Short:             "Save the cluster's definitions, for roqd --restore",
		Long:              "Save the cluster's definitions, for roqd --restore. The file holds no messages.",
		Example:           "  roqctl gcm backup cluster.roq",
		ValidArgsFunction: completePath,
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			backup, err := c.Backup(ctx)
			if err != nil {
				return err
			}
			if err := vfs.ReplaceUserFile(args[0], backup); err != nil {
				return fmt.Errorf("cannot write %s: %w", args[0], err)
			}
			return a.print(backupReport{File: args[0], Bytes: len(backup)}, fmt.Sprintf("saved the cluster's definitions in %s\n", args[0]))
		}),
	}
}
