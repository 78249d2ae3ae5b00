package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/client"
)

func (a *app) clusterCommand() *cobra.Command {
	return parentCommand("cluster", "Show the state of the whole cluster", "  roqctl cluster status", a.clusterStatusCommand())
}

func (a *app) clusterStatusCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "status",
		Short:   "Show the cluster's level and majority, and the hosts and queues that are not well",
		Example: "  roqctl cluster status\n  roqctl cluster status --json | jq .level",
		RunE: a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
			status, err := c.ClusterStatus(ctx)
			if err != nil {
				return err
			}
			return a.print(status, describeCluster(status))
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
	var gcms, hosts, queues []string
	absent, unhealthy := table{{"HOST", "STATE", "AFFECTS"}}, table{{"QUEUE", "HEALTH", "REASON"}}
	for _, m := range s.GCMs {
		gcms = append(gcms, gcmState(m))
	}
	for _, h := range s.Hosts {
		hosts = append(hosts, string(h.State))
		if h.State != client.HostUp {
			absent = append(absent, []string{h.Name, string(h.State), cmp.Or(strings.Join(h.Affects, ", "), "-")})
		}
	}
	for _, q := range s.Queues {
		queues = append(queues, string(q.Health))
		if isUnhealthy(q.Health) && s.Majority {
			unhealthy = append(unhealthy, []string{q.Name, string(q.Health), escape(q.Reason)})
		}
	}
	text := table{
		{"Cluster:", s.ID}, {"Level:", level}, {"Majority:", majority},
		{"GCMs:", countEach(gcms)}, {"Hosts:", countEach(hosts)}, {"Queues:", countEach(queues)},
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
