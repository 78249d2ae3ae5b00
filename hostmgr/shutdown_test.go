package hostmgr_test

import (
	"context"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/testkit/faultfs"
)

func TestAShutdownDoesNotWaitForEveryReplicaThatIsYetToStart(t *testing.T) {
	t.Parallel()
	testkit.Simulate(t, testkit.Options{}, func(t *testing.T, c *testkit.Cluster) {
		const queues, syncTime = 100, time.Second
		disk := c.Node(0).Machine().Disk()
		disk.SetHook(func(op faultfs.Op, path string) error {
			if op == faultfs.SyncDir && strings.Contains(path, "queues") {
				time.Sleep(syncTime)
			}
			return nil
		})
		create := func(ctx context.Context, i int) error {
			return c.Client().CreateQueue(ctx, client.QueueConfig{Name: "q" + strconv.Itoa(i), Storage: &client.Storage{Replicas: 1}, NoPlainPorts: true})
		}
		for i := range queues {
			ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
			if create(ctx, i) == nil {
				t.Fatal("the disk is not slow")
			}
			cancel()
		}
		time.Sleep(10 * syncTime) // The round that has all the other queues begins once the first has started.
		c.Node(0).Stop()          // This fails the test at the limit of a shutdown.

		disk.SetHook(nil)
		c.Node(0).Start()
		testkit.Eventually(t, "all queues run", func() bool {
			all, err := c.Client().Queues(t.Context())
			return err == nil && len(all) == queues && all[queues-1].Health == client.HealthOK
		})
	})
}
