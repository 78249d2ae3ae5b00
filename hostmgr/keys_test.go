package hostmgr_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/protocol/keyspace"
	"github.com/roq-go/roq/internal/storage/vfs"
	"github.com/roq-go/roq/internal/testkit"
)

// publishToKeys wants each of 40 keys to be stored at its home, and returns the map.
func publishToKeys(t *testing.T, c *client.Client, delay time.Duration) client.KeyMap {
	t.Helper()
	var q client.Queue
	testkit.Eventually(t, "the queue takes messages", func() bool {
		var err error
		q, err = c.Queue(t.Context(), "q")
		return err == nil && q.Keys.Move == nil && (q.Health == client.HealthOK || q.Health == client.HealthDegraded && !strings.Contains(q.Reason, "key map"))
	})
	p, err := c.Publisher(t.Context(), "q")
	must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	for i := range 40 {
		key := fmt.Append(nil, "k", i)
		receipt, err := p.PublishAsync(ctx, client.Outgoing{Key: key, Delay: delay})
		must(t, err)
		must(t, receipt.Wait(ctx))
		if home := keyspace.HomeOf(*q.Keys, keyspace.HashOf(key, 0).Point()); receipt.Place().Exchange != home {
			t.Fatalf("%s went to %+v, and its home is %d", key, receipt.Place(), home)
		}
	}
	must(t, p.Close())
	return *q.Keys
}

func TestARestoredKeyMapCatchesUpWithTheLogs(t *testing.T) {
	t.Parallel()
	for _, hostKnowsMap := range []bool{true, false} {
		t.Run(fmt.Sprint("the host knows the map: ", hostKnowsMap), func(t *testing.T) {
			t.Parallel()
			testkit.Simulate(t, testkit.Options{SeparateGCM: true}, func(t *testing.T, cluster *testkit.Cluster) {
				c, gcm, host := cluster.Client(), cluster.GCMNode(), cluster.Node(0)
				must(t, c.CreateQueue(t.Context(), client.QueueConfig{Name: "q", Keyed: &client.Keyed{}}))
				must(t, errors.Join(c.AddExchange(t.Context(), "q", ""), c.AddExchange(t.Context(), "q", "")))
				publishToKeys(t, c, 0)
				backup, err := c.Backup(t.Context())
				must(t, err)
				must(t, errors.Join(c.RemoveExchange(t.Context(), "q", 1), c.AddExchange(t.Context(), "q", "")))
				latest := publishToKeys(t, c, time.Hour)
				q, err := c.Queue(t.Context(), "q")
				must(t, err)

				host.Kill()
				if !hostKnowsMap {
					must(t, vfs.RemoveAll(diskOf(host), filepath.Join(host.Options().DataDir, "queues", q.ID, "queue.bson")))
				}
				gcm.Stop()
				gcm.Wipe()
				restoreFrom(t, gcm, backup)
				gcm.Start()
				host.Start()
				time.Sleep(3 * time.Second)
				if restored := publishToKeys(t, c, 0); restored.Version < latest.Version || !slices.Equal(restored.Homes, latest.Homes) {
					t.Errorf("got %+v, and the logs have %+v", restored, latest)
				}
				must(t, c.AddExchange(t.Context(), "q", ""))
				publishToKeys(t, c, 0)
				testkit.Eventually(t, "all messages are there", func() bool {
					counted, err := c.PreviewPurge(t.Context(), "q", time.Time{})
					return err == nil && counted == client.PurgeResult{Messages: 120, Delayed: 40}
				})
			})
		})
	}
}

func TestSalvagedLogsAdoptANewerKeyMap(t *testing.T) {
	t.Parallel()
	testkit.Simulate(t, testkit.Options{Hosts: 3, SeparateGCM: true}, func(t *testing.T, cluster *testkit.Cluster) {
		c := cluster.Client()
		must(t, c.CreateQueue(t.Context(), client.QueueConfig{Name: "q", Host: cluster.Node(0).Name(), Keyed: &client.Keyed{}}))
		must(t, errors.Join(c.AddExchange(t.Context(), "q", ""), c.AddExchange(t.Context(), "q", "")))
		publishToKeys(t, c, 0)
		time.Sleep(time.Second)
		cluster.Node(2).Stop()
		must(t, errors.Join(c.RemoveExchange(t.Context(), "q", 1), c.AddExchange(t.Context(), "q", "")))
		latest := publishToKeys(t, c, 0)
		cluster.Node(0).Kill()
		cluster.Node(1).Kill()
		cluster.Node(2).Launch()
		time.Sleep(5 * time.Second)
		v, err := c.VerifyQueue(t.Context(), "q")
		must(t, err)
		_, err = c.SalvageQueue(t.Context(), v)
		must(t, err)
		if keys := publishToKeys(t, c, 0); !slices.Equal(keys.Homes, latest.Homes) {
			t.Errorf("got %+v, want %+v", keys, latest)
		}
		must(t, c.RemoveExchange(t.Context(), "q", 2))
		publishToKeys(t, c, 0)
	})
}
