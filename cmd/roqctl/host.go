package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/roq-go/roq/client"
)

func (a *app) hostListCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Short:   "List the hosts, with their load",
		Example: "  roqctl host list\n  roqctl host list --json | jq -r '.[].name'",
		RunE: a.replying(func(ctx context.Context, c *client.Client, _ []string) (reply, error) {
			hosts, err := c.Hosts(ctx)
			text := hostTable(hosts).String()
			for _, h := range hosts {
				if len(h.Affects) > 0 {
					text += fmt.Sprintf("%s is %s, which affects %s\n", h.Name, h.State, strings.Join(h.Affects, ", "))
				}
			}
			return listReply(hosts, text, fmt.Sprintf("There are no hosts. Start one with 'roqd --listen IP --gcm %s'.", a.gcm)), err
		}),
	}
}

func hostTable(hosts []client.Host) table {
	rows := table{{"NAME", "STATE", "MONITORS", "EXCHANGES", "CPU", "RAM", "VERSION"}}
	for _, h := range hosts {
		cpu, ram := fmt.Sprintf("%.0f%%", h.CPUPercent), fmt.Sprintf("%.0f%%", h.RAMPercent)
		if h.Unknown {
			cpu, ram = "-", "-"
		}
		rows.add(h.Name, h.State, h.Monitors, h.Exchanges, cpu, ram, cmp.Or(h.Version, "-"))
	}
	return rows
}

// hostChangeCommand makes a command that needs only a host's name.
func (a *app) hostChangeCommand(parent, verb, short, done string, change changeByName, report func(host, done string) error) *cobra.Command {
	return &cobra.Command{
		Use:     verb + " HOST",
		Short:   short,
		Example: "  roqctl " + parent + " " + verb + " 10.0.0.2",
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			if err := change(c, ctx, args[0]); err != nil {
				return shownBy{err, "roqctl host list"}
			}
			return report(args[0], done)
		}),
	}
}

func (a *app) hostDrainCommand() *cobra.Command {
	var wait waitFlags
	cmd := &cobra.Command{
		Use:   "drain HOST",
		Short: "Move a host's Monitors and Exchanges to other hosts",
		Long: `Move a host's Monitors and Exchanges to other hosts, and wait until it runs nothing.

Clients follow by themselves. The host gets no work until 'roqctl host resume'.`,
		Example: "  roqctl host drain 10.0.0.2\n  roqctl host drain 10.0.0.2 --timeout 10m",
		PreRunE: func(*cobra.Command, []string) error { return wait.check() },
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			host := args[0]
			if err := c.DrainHost(ctx, host); err != nil {
				return shownBy{err, "roqctl host list"}
			}
			if wait.skip {
				return a.printHostChange(host, "draining")
			}
			left := func(ctx context.Context) (string, error) {
				hosts, err := c.Hosts(ctx)
				if err != nil {
					return "", err
				}
				return leftOnHost(hosts, host)
			}
			if err := a.await(ctx, wait.timeout, "roqctl host list", left); err != nil {
				return err
			}
			return a.printHostChange(host, "drained")
		}),
	}
	wait.addFlags(cmd)
	return cmd
}

// leftOnHost says what keeps a host from being drained, or returns "" once it is drained.
func leftOnHost(hosts []client.Host, name string) (string, error) {
	i := slices.IndexFunc(hosts, func(h client.Host) bool { return h.Name == name })
	if i < 0 {
		return "", fmt.Errorf("host %s is not listed any more: see 'roqctl host list'", name)
	}
	h := hosts[i]
	switch {
	case h.State == client.HostUp:
		return "", errors.New("the drain was called off, and the host is up again: see 'roqctl events'")
	case h.State == client.HostDrained, h.State != client.HostDraining && h.Monitors+h.Exchanges == 0:
		return "", nil
	}
	return fmt.Sprintf("%s is %s, with %s and %s left", name, h.State,
		english.Plural(h.Monitors, "Monitor", ""), english.Plural(h.Exchanges, "Exchange", "")), nil
}

// hostReport is the JSON of a command that changed a host.
type hostReport struct {
	Host   string `json:"host"`
	Result string `json:"result"`
}

func (a *app) printHostChange(host, done string) error {
	return a.print(hostReport{Host: host, Result: done}, fmt.Sprintf("%s host %s\n", done, host))
}
