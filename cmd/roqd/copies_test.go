package main

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/testkit"
)

func TestANewAddressDoesNotStartEmptyBesideTheOldDefaultDirectory(t *testing.T) {
	t.Parallel()
	o, second, env := testkit.NodeOptions(t), testkit.NodeOptions(t), "XDG_STATE_HOME="+t.TempDir()
	o.DataDir, second.DataDir = "", ""
	old := filepath.Join(strings.TrimPrefix(env, "XDG_STATE_HOME="), "roq", o.HostName())
	p := spawn(t, o.Args(), env)
	awaitLog(t, p, "msg=ready")
	must(t, connect(t, o).CreateQueue(t.Context(), client.QueueConfig{Name: "q"}))
	awaitLog(t, spawn(t, second.Args(), env), "msg=ready") // A directory that is in use is another roqd's.
	p.Kill()

	o.Advertise = "localhost"
	wantExit(t, spawn(t, o.Args(), env), exitMisused, "--data-dir "+old)
	o.DataDir = old
	awaitLog(t, spawn(t, o.Args(), env), "msg=ready")
	_, err := connect(t, o).Queue(t.Context(), "q")
	must(t, err)
}

// copyOf returns options for a copy of a node's data directory, at other addresses.
func copyOf(t *testing.T, n *testkit.Node) settings.Options {
	t.Helper()
	o := testkit.NodeOptions(t)
	must(t, os.CopyFS(o.DataDir, os.DirFS(n.Options().DataDir)))
	return o
}

func TestACopyNeverDisturbsItsOriginal(t *testing.T) {
	t.Parallel()
	cluster := testkit.Start(t, testkit.Options{Hosts: 4, GCMs: 3})
	c := cluster.Client()
	must(t, c.CreateQueue(t.Context(), client.QueueConfig{Name: "q", Storage: &bsonproto.Storage{}}))
	var copies []settings.Options
	var lookups []string
	for i := range 4 {
		cluster.Node(i).Stop()
		copies = append(copies, copyOf(t, cluster.Node(i)))
		cluster.Node(i).Start()
		lookups = append(lookups, lookupAddr(copies[i]))
	}
	for i := range copies {
		copies[i].GCM = strings.Join(lookups[:3], ",")
	}
	copies[3].GCM = cluster.GCM()
	refused := func(i int, words ...string) {
		t.Helper()
		wantExit(t, spawn(t, copies[i].Args()), exitFailed, append(words, "is a copy of the one that "+cluster.Node(i).Name())...)
	}
	for i := range copies {
		copies[i].MovedFrom = cluster.Node(i).Name() // No word of the user's outweighs an original that answers.
		refused(i, "A restore drill")
		copies[i].MovedFrom = ""
	}
	for _, i := range []int{0, 3} { // The first release recorded no place.
		must(t, os.Remove(filepath.Join(copies[i].DataDir, "place.roq")))
		refused(i)
	}
	cluster.Node(1).Stop()
	refused(1, "--moved-from "+cluster.Node(1).Name())

	status, err := c.ClusterStatus(t.Context())
	must(t, err)
	for i := range copies {
		if !slices.ContainsFunc(status.Hosts, func(h bsonproto.Host) bool { return h.Name == cluster.Node(i).Name() }) || len(status.GCMs) != 3 {
			t.Fatalf("the cluster has become %+v", status)
		}
	}

	copies[1].MovedFrom, copies[1].GCM = cluster.Node(1).Name(), lookups[1]+","+cluster.Node(0).LookupAddr()
	spawn(t, copies[1].Args())
	testkit.Eventually(t, "the copy has taken its original's place", func() bool {
		status, err := c.ClusterStatus(t.Context())
		return err == nil && len(status.Hosts) == 4 && len(status.GCMs) == 3 && status.Queues[0].Health == bsonproto.HealthOK &&
			slices.ContainsFunc(status.GCMs, func(m bsonproto.GCM) bool { return m.Host == copies[1].HostName() && !m.Unreachable })
	})
	wantExit(t, spawn(t, cluster.Node(1).Options().Args()), exitFailed, "is a copy of the one that "+copies[1].HostName()) // The old machine boots.
	gcms, err := c.GCMs(t.Context())
	if err != nil || len(gcms) != 3 || slices.ContainsFunc(gcms, func(m bsonproto.GCM) bool { return m.Unreachable }) {
		t.Errorf("the GCMs have become %+v, %v", gcms, err)
	}

	empty := testkit.NodeOptions(t)
	empty.MovedFrom = cluster.Node(1).Name()
	wantExit(t, spawn(t, empty.Args()), exitFailed, "holds no host")
}

func listenBeforeFounding(_ int, o *settings.Options) { o.FoundAfter = settings.Defaults().FoundAfter }

// grow makes three GCMs of a cluster whose first GCM lists only itself, and creates a queue.
func grow(t *testing.T, cluster *testkit.Cluster) *client.Client {
	t.Helper()
	c := cluster.Client()
	must(t, errors.Join(c.AddGCM(t.Context(), cluster.Node(1).Name()), c.AddGCM(t.Context(), cluster.Node(2).Name())))
	must(t, c.CreateQueue(t.Context(), client.QueueConfig{Name: "q", Host: cluster.Node(1).Name()}))
	return c
}

func awaitRejoined(t *testing.T, c *client.Client, n *testkit.Node) {
	t.Helper()
	testkit.Eventually(t, "the wiped GCM is in its old cluster", func() bool {
		status, err := c.ClusterStatus(t.Context())
		return err == nil && status.Majority && len(status.GCMs) == 3 && len(status.Hosts) == 3 && len(status.Queues) == 1 && n.IsReady()
	})
}

func TestAWipedGCMThatListsOnlyItselfRejoins(t *testing.T) {
	t.Parallel()
	testkit.Simulate(t, testkit.Options{Hosts: 3, Configure: listenBeforeFounding}, func(t *testing.T, cluster *testkit.Cluster) {
		c := grow(t, cluster)
		first := cluster.Node(0)
		first.Kill()
		first.Wipe()
		first.Launch()
		awaitRejoined(t, c, first)
	})
}

// This test needs processes, because it is main that starts the node again.
func TestASecondClusterThatIsStillUnusedGivesWay(t *testing.T) {
	t.Parallel()
	cluster := testkit.Start(t, testkit.Options{Hosts: 3, Processes: true, Configure: listenBeforeFounding})
	c := grow(t, cluster)
	first := cluster.Node(0)
	first.Kill()
	cluster.Node(1).Freeze()
	cluster.Node(2).Freeze()
	first.Wipe()
	first.Start()
	if queues, err := c.Queues(t.Context()); err != nil || len(queues) != 0 {
		t.Fatalf("got %v, %v; want a new cluster, since nobody could say otherwise", queues, err)
	}
	cluster.Node(1).Thaw()
	cluster.Node(2).Thaw()
	awaitRejoined(t, c, first)
}

func TestAWipedOnlyGCMFoundsNothingWhileItsHostsRun(t *testing.T) {
	t.Parallel()
	testkit.Simulate(t, testkit.Options{Hosts: 2, Configure: listenBeforeFounding}, func(t *testing.T, cluster *testkit.Cluster) {
		first := cluster.Node(0)
		first.Kill()
		first.Wipe()
		first.Launch()
		testkit.Eventually(t, "it says why it waits", func() bool {
			return strings.Contains(first.Log(), "the host "+cluster.Node(1).Name()+" looks for the GCM of cluster")
		})
		if first.IsReady() {
			t.Error("it is ready")
		}
		cluster.Node(1).Kill()
		first.AwaitReady()
	})
}
