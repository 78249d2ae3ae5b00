package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/storage/vfs"
)

func (a *app) clusterStatusCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "status",
		Short:   "Show the cluster's level and majority, and the hosts and queues that are not well",
		Example: "  roqctl cluster status\n  roqctl cluster status --json | jq .level",
		RunE: a.replying(func(ctx context.Context, c *client.Client, _ []string) (reply, error) {
			status, err := c.ClusterStatus(ctx)
			return reply{value: status, text: describeCluster(status)}, err
		}),
	}
}

func describeCluster(s client.ClusterStatus) string {
	level, majority := strconv.Itoa(s.Level), "yes"
	if len(s.HeldBackBy) > 0 {
		level += ", held back by " + strings.Join(s.HeldBackBy, ", ")
	}
	if !s.Majority {
		majority = "NO: nothing can change or fail over until most GCMs run"
	}
	var hosts, queues []string
	absent, unhealthy := table{{"HOST", "STATE", "AFFECTS"}}, table{{"QUEUE", "HEALTH", "REASON"}}
	for _, h := range s.Hosts {
		hosts = append(hosts, string(h.State))
		if h.State != client.HostUp {
			absent.add(h.Name, h.State, cmp.Or(strings.Join(h.Affects, ", "), "-"))
		}
	}
	for _, q := range s.Queues {
		queues = append(queues, string(q.Health))
		if isUnhealthy(q.Health) && s.Majority {
			unhealthy.add(q.Name, q.Health, escape(q.Reason))
		}
	}
	text := table{
		{"Cluster:", s.ID}, {"Level:", level}, {"Majority:", majority},
		{"GCMs:", countEach(textsOf(s.GCMs, gcmState))}, {"Hosts:", countEach(hosts)}, {"Queues:", countEach(queues)},
	}.String()
	for _, rows := range []table{absent, unhealthy} {
		if len(rows) > 1 {
			text += "\n" + rows.String()
		}
	}
	return text
}

// countEach returns a text such as "1 lost, 2 up".
func countEach(states []string) string {
	counts := map[string]int{}
	for _, state := range states {
		counts[state]++
	}
	var parts []string
	for _, state := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprint(counts[state], " ", state))
	}
	return cmp.Or(strings.Join(parts, ", "), "none")
}

// topologyTimeout bounds the wait for a broadcast that the GCM sends to a new subscriber at once.
const topologyTimeout = 10 * time.Second

func (a *app) topologyCommand() *cobra.Command {
	var watch bool
	cmd := &cobra.Command{
		Use:     "topology",
		Short:   "Show the hosts and queues that the GCM broadcasts",
		Example: "  roqctl topology\n  roqctl topology --watch --json",
		RunE: func(cmd *cobra.Command, args []string) error {
			if watch {
				return a.streaming(a.watchTopology)(cmd, args)
			}
			return a.connected(a.showTopology)(cmd, args)
		},
	}
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "show it again at each change, until interrupted")
	return cmd
}

func (a *app) showTopology(ctx context.Context, c *client.Client, _ []string) error {
	ctx, cancel := context.WithTimeoutCause(ctx, topologyTimeout, fmt.Errorf("the GCM sent no topology within %v: see its log", topologyTimeout))
	defer cancel()
	for topology, err := range c.WatchTopology(ctx) {
		if err != nil {
			return err
		}
		return a.print(topology, describeTopology(topology))
	}
	return context.Cause(ctx)
}

func (a *app) watchTopology(ctx context.Context, c *client.Client, _ []string) error {
	var shown *client.Topology
	for topology, err := range c.WatchTopology(ctx) {
		if errors.Is(err, client.ErrRefused) {
			return err
		}
		if err != nil {
			a.notef("warning: %v; trying again", err)
			shown = nil
			continue
		}
		if reflect.DeepEqual(shown, &topology) {
			continue // The GCM repeats an unchanged topology every minute.
		}
		shown = &topology
		text := fmt.Sprintf("--- %s\n%s\n", time.Now().Format(time.TimeOnly), describeTopology(topology))
		if err := a.print(topology, text); err != nil {
			return err
		}
	}
	return nil
}

func describeTopology(topology client.Topology) string {
	hosts := table{{"HOST"}}
	for _, host := range topology.Hosts {
		hosts.add(host)
	}
	queues := table{{"QUEUE", "STATE", "HOST"}}
	for _, q := range topology.Queues {
		state := "stopped"
		if q.Running {
			state = "running"
		}
		queues.add(q.Name, state, q.Host)
	}
	return hosts.String() + "\n" + queues.String()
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
