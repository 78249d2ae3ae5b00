package hostmgr_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/testkit"
)

// awaitHealth waits until a queue has a health whose reason holds some words.
func awaitHealth(t *testing.T, c *client.Client, queue string, want bsonproto.Health, words string) (q bsonproto.Queue) {
	t.Helper()
	defer func() {
		if t.Failed() {
			t.Logf("%s was last %s: %s", queue, q.Health, q.Reason)
		}
	}()
	testkit.Eventually(t, fmt.Sprintf("%s is %s, with %q in the reason", queue, want, words), func() bool {
		q, _ = c.Queue(t.Context(), queue)
		return q.Health == want && strings.Contains(q.Reason, words)
	})
	return q
}

func TestHealthFollowsTheLossOfHosts(t *testing.T) {
	t.Parallel()
	testkit.Simulate(t, testkit.Options{Hosts: 3}, func(t *testing.T, cluster *testkit.Cluster) {
		c, ctx, last := cluster.Client(), t.Context(), cluster.Node(2)
		must(t, c.CreateQueue(ctx, client.QueueConfig{Name: "lone", Host: last.Name(), Storage: &bsonproto.Storage{Replicas: 1}}))
		must(t, c.CreateQueue(ctx, client.QueueConfig{Name: "three", Host: cluster.Node(0).Name(), Storage: &bsonproto.Storage{}}))
		awaitHealth(t, c, "lone", bsonproto.HealthOK, "")
		awaitHealth(t, c, "three", bsonproto.HealthOK, "")
		p, err := c.Publisher(ctx, "three")
		must(t, err)
		testkit.Eventually(t, "a rate is shown", func() bool {
			must(t, p.Publish(ctx, nil, nil))
			stats, err := c.Stats(ctx, "three")
			return err == nil && stats.PerSecond.MessagesIn > 0
		})
		must(t, p.Close())

		last.Kill()
		q := awaitHealth(t, c, "lone", bsonproto.HealthUnavailable, last.Name()+" is lost")
		if state := q.Exchanges[0].Replicas[0].State; state != bsonproto.ReplicaLost {
			t.Errorf("the replica on a dead host is %s", state)
		}
		awaitHealth(t, c, "three", bsonproto.HealthDegraded, last.Name()+" is lost")
		awaitEvent(t, c, "it affects the queues lone, three")
		awaitEvent(t, c, "unavailable: Exchange 1: it has no majority")

		cluster.Node(1).Kill()
		awaitHealth(t, c, "three", bsonproto.HealthUnavailable, "no majority")
		all, err := c.AllStats(ctx)
		must(t, err)
		for _, stats := range all {
			if !stats.Unknown || !stats.Exchanges[0].Unknown || stats.PerSecond.MessagesIn != 0 {
				t.Errorf("an unavailable queue has the figures %+v", stats)
			}
		}
		status, err := c.ClusterStatus(ctx)
		must(t, err)
		i := slices.IndexFunc(status.Hosts, func(h bsonproto.Host) bool { return h.Name == last.Name() })
		if h := status.Hosts[i]; !status.Majority || status.Level != level.Current || !h.Unknown || !slices.Equal(h.Affects, []string{"lone", "three"}) {
			t.Errorf("the status is %+v", status)
		}

		last.Start()
		cluster.Node(1).Start()
		awaitHealth(t, c, "three", bsonproto.HealthOK, "")
		awaitEvent(t, c, "ok: it takes messages")
		must(t, c.StopQueue(ctx, "three"))
		awaitHealth(t, c, "three", bsonproto.HealthStopped, "")
	})
}

func TestAGCMWithoutAMajorityKnowsNoHealth(t *testing.T) {
	t.Parallel()
	testkit.Simulate(t, testkit.Options{GCMs: 3}, func(t *testing.T, cluster *testkit.Cluster) {
		c := cluster.Client()
		must(t, c.CreateQueue(t.Context(), client.QueueConfig{Name: "q"}))
		awaitHealth(t, c, "q", bsonproto.HealthOK, "")
		cluster.Node(1).Stop()
		cluster.Node(2).Stop()
		awaitHealth(t, c, "q", bsonproto.HealthUnknown, "majority")
		awaitEvent(t, c, "has lost touch with a majority")
		status, err := c.ClusterStatus(t.Context())
		must(t, err)
		answering := slices.DeleteFunc(slices.Clone(status.GCMs), func(m bsonproto.GCM) bool { return m.Unreachable })
		if status.Majority || len(answering) != 1 {
			t.Errorf("the status is %+v", status)
		}
	})
}

func TestAFullQueueNamesWhatFillsIt(t *testing.T) {
	t.Parallel()
	testkit.Simulate(t, testkit.Options{}, func(t *testing.T, cluster *testkit.Cluster) {
		c, ctx := cluster.Client(), t.Context()
		for queue, policy := range map[string]bsonproto.WhenFull{"limit": bsonproto.RefuseNew, "group": bsonproto.DropOldest} {
			must(t, c.CreateQueue(ctx, client.QueueConfig{Name: queue, Storage: &bsonproto.Storage{MaxBytes: 64 << 10, WhenFull: policy}}))
			must(t, c.CreateGroup(ctx, client.GroupConfig{Queue: queue, Name: "idle"}))
			p, err := c.Publisher(ctx, queue)
			must(t, err)
			must(t, errors.Join(p.Publish(ctx, nil, make([]byte, 70<<10)), p.Close()))
		}
		for _, queue := range []string{"limit", "group"} {
			awaitHealth(t, c, queue, bsonproto.HealthFull, "the group idle")
			must(t, c.RemoveGroup(ctx, queue, "idle"))
		}
		awaitHealth(t, c, "limit", bsonproto.HealthFull, "its limit of 64KiB; raise --max-bytes")
		awaitHealth(t, c, "group", bsonproto.HealthOK, "")

		cluster.Node(0).Stop()
		cluster.Node(0).Configure(func(o *settings.Options) { o.DiskReserve = 1 << 60 })
		cluster.Node(0).Launch()
		awaitHealth(t, c, "group", bsonproto.HealthFull, "the disk of")
	})
}
