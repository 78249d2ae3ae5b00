package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
)

func (a *app) gcmCommand() *cobra.Command {
	return group("gcm", "List, add and remove the GCM's members, and back it up",
		"  roqctl gcm list\n  roqctl gcm add 10.0.0.2\n  roqctl gcm backup cluster.roq",
		a.gcmListCommand(),
		a.gcmChangeCommand("add", "Have a host run a member of the GCM, and wait until it votes", "added", (*client.Client).AddGCM),
		a.gcmChangeCommand("remove", "Remove a member of the GCM, alive or dead", "removed", (*client.Client).RemoveGCM),
		a.gcmBackupCommand())
}

func (a *app) gcmListCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List the GCM's members",
		Example: "  roqctl gcm list",
		Args:    takes(0, 0),
		RunE: a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
			members, err := c.GCMs(ctx)
			if err != nil {
				return err
			}
			rows := table{{"HOST", "LOOKUP", "ROLE", "STATE"}}
			for _, m := range members {
				rows = append(rows, []string{m.Host, m.Lookup, m.Role, gcmState(m)})
			}
			return a.print(members, rows.String())
		}),
	}
}

func gcmState(m bsonproto.GCM) string {
	if m.Unreachable {
		return "unreachable"
	}
	return "up"
}

func (a *app) gcmChangeCommand(verb, short, done string, change func(*client.Client, context.Context, string) error) *cobra.Command {
	return &cobra.Command{
		Use:               verb + " HOST",
		Short:             short,
		Example:           "  roqctl gcm " + verb + " 10.0.0.2",
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeFirstHost,
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			if err := change(c, ctx, args[0]); err != nil {
				return hostError{err}
			}
			a.notef("Bring --gcm up to date on every roqd and client before its next start: see 'roqctl gcm list'.")
			return a.print(hostReport{Host: args[0], Result: done}, fmt.Sprintf("%s the GCM on %s\n", done, args[0]))
		}),
	}
}

// backupReport is the JSON of a backup.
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
		Args:              takes(1, 1),
		ValidArgsFunction: completePath,
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			backup, err := c.Backup(ctx)
			if err != nil {
				return err
			}
			if err := replaceFile(args[0], backup); err != nil {
				return fmt.Errorf("cannot write %s: %w", args[0], err)
			}
			return a.print(backupReport{File: args[0], Bytes: len(backup)}, fmt.Sprintf("saved the cluster's definitions in %s\n", args[0]))
		}),
	}
}

// replaceFile leaves an earlier backup alone unless the new one is whole and on disk.
func replaceFile(path string, content []byte) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return errors.New("it is not a regular file")
	}
	file, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err = errors.Join(err, file.Sync(), file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return nil
}
