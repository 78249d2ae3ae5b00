package main

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
)

func (a *app) hostCommand() *cobra.Command {
	return group("host", "Inspect the cluster's hosts", "  roqctl host list", a.hostListCommand())
}

func (a *app) hostListCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List the hosts, with their load",
		Example: "  roqctl host list\n  roqctl host list --json | jq -r '.[].name'",
		Args:    takes(0, 0),
		RunE: a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
			hosts, err := c.Hosts(ctx)
			if err != nil {
				return err
			}
			if len(hosts) == 0 && !a.json {
				a.notef("There are no hosts. Start one with 'roqd --listen IP --gcm %s'.", a.gcm)
				return nil
			}
			return a.print(hosts, hostTable(hosts).String())
		}),
	}
}

func hostTable(hosts []bsonproto.Host) table {
	rows := table{{"NAME", "STATE", "MONITORS", "EXCHANGES", "CPU", "RAM", "VERSION"}}
	for _, h := range hosts {
		rows = append(rows, []string{
			h.Name, string(h.State), strconv.Itoa(h.Monitors), strconv.Itoa(h.Exchanges),
			fmt.Sprintf("%.0f%%", h.CPUPercent), fmt.Sprintf("%.0f%%", h.RAMPercent), cmp.Or(h.Version, "-"),
		})
	}
	return rows
}
