package hostmgr_test

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/shirou/gopsutil/v4/disk"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/testkit"
)

func awaitVoters(t *testing.T, c *client.Client, queue string, voters int) {
	t.Helper()
	testkit.Eventually(t, fmt.Sprintf("%s has %d voting replicas", queue, voters), func() bool {
		q, err := c.Queue(t.Context(), queue)
		return err == nil && len(q.Exchanges[0].Replicas) == voters &&
			!slices.ContainsFunc(q.Exchanges[0].Replicas, func(r bsonproto.Replica) bool { return r.State != bsonproto.ReplicaVoting })
	})
}

func TestDefaultReplicasCountTheHostsThatAreDown(t *testing.T) {
	t.Parallel()
	testkit.Simulate(t, testkit.Options{Hosts: 3}, func(t *testing.T, cluster *testkit.Cluster) {
		c := cluster.Client()
		cluster.Node(2).Stop()
		store(t, c, "q", 5)
		awaitVoters(t, c, "q", 2)

		cluster.Node(1).Stop()
		for _, err := range []error{
			c.CreateQueue(t.Context(), client.QueueConfig{Name: "other", Storage: &bsonproto.Storage{}}),
			c.AddExchange(t.Context(), "q", ""),
		} {
			if err == nil || !strings.Contains(err.Error(), cluster.Node(1).Name()) {
				t.Errorf("without a majority: got %v, want a refusal that names the hosts", err)
			}
		}

		cluster.Node(1).Start()
		cluster.Node(2).Start()
		awaitVoters(t, c, "q", 3)
		expectStored(t, c, "q", 5)
	})
}

func TestDefaultReplicasGrowWithTheCluster(t *testing.T) {
	t.Parallel()
	testkit.Simulate(t, testkit.Options{Hosts: 3}, func(t *testing.T, cluster *testkit.Cluster) {
		c, ctx := cluster.Client(), t.Context()
		cluster.Node(2).Stop()
		testkit.Eventually(t, "the host is removed", func() bool { return c.RemoveHost(ctx, cluster.Node(2).Name()) == nil })
		store(t, c, "default", 5)
		store(t, c, "set", 5)
		one := bsonproto.Storage{Replicas: 1}
		must(t, errors.Join(c.SetStorage(ctx, "set", one), c.SetStorage(ctx, "default", bsonproto.Storage{MaxBytes: 1 << 20}),
			c.CreateQueue(ctx, client.QueueConfig{Name: "given", Storage: &one})))
		awaitVoters(t, c, "default", 1)

		cluster.Node(2).Start()
		awaitVoters(t, c, "default", 3)
		awaitVoters(t, c, "set", 1)
		awaitVoters(t, c, "given", 1)
		expectStored(t, c, "default", 5)
	})
}

func TestDefaultRetentionFitsTheDisk(t *testing.T) {
	t.Parallel()
	usage, err := disk.Usage(t.TempDir())
	must(t, err)
	c := testkit.Start(t, testkit.Options{})
	c.Node(0).Stop()
	c.Node(0).Configure(func(o *settings.Options) { o.DiskReserve = int64(usage.Total) - 768<<20 }) // This leaves what a volume of 1 GiB does.
	c.Node(0).Launch()
	testkit.Eventually(t, "the queue is created", func() bool {
		return c.Client().CreateQueue(t.Context(), client.QueueConfig{Name: "q", Storage: &bsonproto.Storage{}}) == nil
	})
	q, err := c.Client().Queue(t.Context(), "q")
	if err != nil || q.Storage.MaxBytes != 384<<20 {
		t.Errorf("got %+v, %v", q.Storage, err)
	}
}

func TestNoSharedValueThatIsAcceptedKeepsAHostFromComingBack(t *testing.T) {
	if os.Getenv("ROQ_TEST_LONG") == "" {
		t.Skip("this takes minutes under the race detector: set ROQ_TEST_LONG=1")
	}
	t.Parallel()
	cluster := testkit.Start(t, testkit.Options{})
	c, ctx, value := cluster.Client(), t.Context(), make([]byte, bsonproto.MaxValueSize)
	var refusal error
	for i := 0; refusal == nil && i < 65*bsonproto.MaxValues; i++ {
		queue := fmt.Sprint("q", i/bsonproto.MaxValues)
		if i%bsonproto.MaxValues == 0 {
			refusal = c.CreateQueue(ctx, client.QueueConfig{Name: queue, NoPlainPorts: true, Storage: &bsonproto.Storage{}})
		}
		testkit.Eventually(t, "the GCM has answered for good", func() bool {
			err := cmp.Or(refusal, c.SetValue(ctx, queue, fmt.Sprint("v", i%bsonproto.MaxValues), value))
			if failure, ok := errors.AsType[*bsonproto.Failure](err); ok && failure.Reason == bsonproto.ReasonPending {
				return false // Saving so large a state can outlast a request on a busy machine.
			}
			refusal = err
			return true
		})
	}
	if refusal == nil || !strings.Contains(refusal.Error(), "their limit of") {
		t.Fatalf("got %v, want the limit", refusal)
	}
	cluster.Node(0).Stop()
	cluster.Node(0).Start()
	_, err := c.Backup(ctx)
	must(t, errors.Join(err, c.SetValue(ctx, "q0", "v0", nil), c.SetValue(ctx, "q0", "v0", value[:1])))
}
