package main

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/client"
)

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
		hosts = append(hosts, []string{host})
	}
	queues := table{{"QUEUE", "STATE", "HOST"}}
	for _, q := range topology.Queues {
		state := "stopped"
		if q.Running {
			state = "running"
		}
		queues = append(queues, []string{q.Name, state, q.Host})
	}
	return hosts.String() + "\n" + queues.String()
}
