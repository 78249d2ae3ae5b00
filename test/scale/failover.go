package main

import (
	"context"
	"fmt"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

// failovers takes away the only host of a transient queue in three ways, and times the pause at a subscriber. Each way
// strikes a host that leads the GCMs, and one that does not. The cluster is secured, since its dials wait longest.
func failovers(r *rig, rounds int) {
	links := r.startOnBridge(testkit.Options{Hosts: 3, GCMs: 3, Secure: true})
	for _, fault := range []struct {
		name         string
		limit        float64
		strike, mend func(host int)
	}{
		{"kill -9", 1.5, func(i int) { r.hosts[i].Kill() }, func(i int) { r.hosts[i].Start() }},
		{"SIGSTOP", 3.5, func(i int) { r.hosts[i].Freeze() }, func(i int) { r.hosts[i].Thaw() }},
		{"unplugged", 3.5, func(i int) { r.Must(links[i].Unplug()) }, func(i int) { r.Must(links[i].PlugIn()) }},
	} {
		for _, role := range []string{"voter", "leader"} {
			var pauses []float64
			for round := range rounds {
				victim, queue := r.hostWithRole(role), fmt.Sprint("q", len(r.figures), "-", round)
				r.createQueue(client.QueueConfig{Name: queue, Host: r.hosts[victim].Name()})
				f := r.startFlow(queue, 2, 1, 1000*flowPayload)
				r.sleep(time.Second + time.Duration(round)*time.Second/time.Duration(rounds)) // The rounds meet the timers in different phases.
				fault.strike(victim)
				r.sleep(100 * time.Millisecond)
				f.awaitMore(500)
				pauses = append(pauses, f.finish(1).Seconds())
				fault.mend(victim)
				r.hosts[victim].AwaitReady()
			}
			name := fmt.Sprintf("%s, GCM %s: ", fault.name, role)
			r.report(
				figure{name: name + "median", value: medianOf(pauses), unit: "s"},
				figure{name: name + "longest", value: slices.Max(pauses), unit: "s", limit: fault.limit})
		}
	}
}

// hostWithRole waits until all GCMs answer, and returns the index of a host whose GCM has the role.
func (r *rig) hostWithRole(role string) (index int) {
	r.await("all GCMs answer", func(ctx context.Context) error {
		members, err := r.client.GCMs(ctx)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(members, func(m client.GCM) bool { return m.Role == role })
		if i < 0 || slices.ContainsFunc(members, func(m client.GCM) bool { return m.Unreachable }) {
			return fmt.Errorf("they are %v", members)
		}
		index = slices.IndexFunc(r.hosts, func(h *testkit.Node) bool { return h.Name() == members[i].Host })
		return nil
	})
	return index
}

func (f *flow) awaitMore(messages int64) {
	want := f.received() + messages
	f.awaitCount("messages flow", int(want), func() int { return int(min(f.received(), want)) })
}

// busyHosts counts the hosts that are taken for lost while other programs starve them of CPU.
func busyHosts(r *rig, seconds int) {
	const spinnersPerCore = 16
	r.startOnBridge(testkit.Options{Hosts: 3, GCMs: 3})
	var flows []*flow
	for i, host := range r.hosts {
		queue := fmt.Sprint("q", i)
		r.createQueue(client.QueueConfig{Name: queue, Host: host.Name()})
		flows = append(flows, r.startFlow(queue, 2, 1, 10_000*flowPayload))
	}
	var spinners []*testkit.Process
	for range spinnersPerCore * runtime.NumCPU() {
		spinners = append(spinners, testkit.Spawn(r, exec.Command("sh", "-c", "while :; do :; done")))
	}
	r.sleep(time.Duration(seconds) * time.Second)
	for _, spinner := range spinners {
		spinner.Kill()
	}
	events, err := r.client.Events(r.Context())
	r.Must(err)
	losses := slices.DeleteFunc(events, func(e client.Event) bool { return !strings.HasPrefix(e.Text, "lost the host") })
	r.report(figure{name: "false failovers", value: float64(len(losses)), limit: 1})
	var pause time.Duration
	for _, f := range flows {
		pause = max(pause, f.finish(0))
	}
	r.report(figure{name: "longest pause", value: pause.Seconds(), unit: "s"})
}
