package sdk_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

// The host that stops is both the workers' gateway and the leader of their queues. Each job has one attempt.
func TestJobsOutlastTheirGateway(t *testing.T) {
	t.Parallel()
	const ackTimeout = 6 * time.Second
	cluster := testkit.Start(t, testkit.Options{Hosts: 3, GCMs: 3})
	first, other := cluster.Node(1), cluster.Node(0).GatewayAddr()
	dir := t.TempDir()
	release := func(name string) { must(t, os.WriteFile(filepath.Join(dir, name), nil, 0o600)) }
	type run struct {
		scene
		working, long, next, unheard call
	}
	var runs []run
	lossy := startProxy(t, first.GatewayAddr())
	for _, library := range libraries {
		d := startDriver(t, library)
		s := scene{d, d.connect(other, with{"timeout": 120}), library, other, cluster.Client()}
		must(t, s.admin.CreateQueue(t.Context(), client.QueueConfig{Name: s.q, Host: first.Name(), Storage: &client.Storage{Replicas: 3}, Keyed: &client.Keyed{}}))
		s.c.do("create_group", s.q, "ordered", with{"prefix": "long", "ordered": true, "ack_timeout": ackTimeout.Seconds(), "max_attempts": 1})
		s.c.do("create_group", s.q, "plain", with{"prefix": "unheard", "max_attempts": 1})
		s.connect(lossy.addr+","+other, with{"link_timeout": 600}).call("work", s.q, "plain")
		r := run{scene: s, unheard: s.c.call("call", s.q, "unheard", "await "+filepath.Join(dir, "early"))}
		s.awaitEvent("started unheard")
		r.working = s.connect(first.GatewayAddr()+","+other, nil).call("work", s.q, "ordered", with{"concurrency": 2})
		r.long = s.c.call("call", s.q, "long", "await "+filepath.Join(dir, "late"))
		s.awaitEvent("started long")
		runs = append(runs, r)
	}

	lossy.dropRequests.Store(true)
	release("early")
	for _, r := range runs {
		r.awaitEvent("finished unheard")
	}
	first.Stop()
	for i, r := range runs {
		r.unheard.returns("unheard 1  ")
		runs[i].next = r.c.call("call", r.q, "long", "reject")
	}
	<-time.After(ackTimeout) // Only extensions at another gateway keep the jobs for so long.
	for _, r := range runs {
		r.awaitGroups("only the long job has begun", func(g client.GroupStats) bool { return g.Dead == 0 })
	}
	release("late")
	for _, r := range runs {
		r.long.returns("long 1  ")
		r.next.fails("JobDead")
		r.c.do("stop", r.q)
		r.working.returns(nil)
	}
}
