package main

import (
	"context"
	"fmt"
	"time"

	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/test/netns"
)

// networkCases give each host a network namespace. Each runs once, in a process of its own.
func networkCases() []scaleCase {
	return []scaleCase{
		{"failover", 5, "rounds of six faults", failovers},
		{"busy-hosts", 20, "seconds", busyHosts},
		{"scale-out", 40, "Mbit/s for each host", scaleOut{name: "scale-out"}.run},
		{"scale-out-keyed", 40, "Mbit/s for each host", scaleOut{name: "scale-out-keyed", keyed: true}.run},
	}
}

// measureConfined runs one of the networkCases, in namespaces that end with it.
func (c scaleCase) measureConfined(ctx context.Context, roqd string, size int) error {
	if netns.IsConfined() {
		_, err := c.measure(ctx, roqd, size, nil)
		return err
	}
	cmd, err := netns.Confine("-roqd", roqd, "-charts", *charts, "-size", fmt.Sprint(size), c.name)
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() {
		time.Sleep(5 * time.Second) // A Ctrl-C has reached the case too, which then removes its files.
		_ = cmd.Process.Kill()      // It may have ended.
	})()
	return cmd.Wait()
}

// startOnBridge is [rig.start] for nodes in namespaces. It returns those of the hosts.
func (r *rig) startOnBridge(options testkit.Options) []*netns.Host {
	first := 0
	if options.SeparateGCM {
		first = 1
	}
	namespaces := netns.NewHosts(r.Scope, first+options.Hosts)
	for _, n := range namespaces {
		options.Addresses = append(options.Addresses, n.IP)
	}
	options.Processes, options.Program, options.KillAtEnd = true, r.program, true
	options.Prefix = func(i int) []string { return namespaces[first+i].Inside() }
	r.cluster = testkit.Start(r, options)
	r.host, r.hosts, r.client = r.cluster.Node(0), r.cluster.Hosts(), r.connect()
	return namespaces[first:]
}
