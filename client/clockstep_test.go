package client_test

import (
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

func withTTL(key string, ttl time.Duration) client.Outgoing {
	return client.Outgoing{Key: []byte(key), TTL: ttl}
}

func TestMessagesGrowOldAfterAClockWasAhead(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{}, client.Storage{MaxAgeMillis: 600_000}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		const month = 30 * 24 * time.Hour
		node := cluster.Node(0)
		node.Machine().StepClock(month)
		publishEach(t, c, withTTL("ahead", 0))
		node.Machine().StepClock(-month)
		time.Sleep(5 * time.Minute)
		publishEach(t, c, withTTL("short", time.Minute), withTTL("long", 3*time.Minute), withTTL("kept", 0))
		node.Stop()
		time.Sleep(2 * time.Minute)
		node.Start()
		submit(t, c, "last")
		expectNext(t, from(t, c, client.FromStart), "ahead", "long", "kept", "last")
		time.Sleep(4 * time.Minute)
		expectNext(t, from(t, c, client.FromStart), "kept", "last")
		time.Sleep(5 * time.Minute)
		expectNext(t, from(t, c, client.FromStart), "last")
	})
}

func TestNothingExpiresEarlyAfterAClockWasBehind(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{}, client.Storage{MaxAgeMillis: 600_000}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		const years = 20 * 365 * 24 * time.Hour
		node := cluster.Node(0)
		publishEach(t, c, withTTL("before", time.Minute))
		node.Machine().StepClock(-years)
		time.Sleep(2 * time.Second)
		publishEach(t, c, withTTL("behind", time.Minute))
		node.Stop()
		node.Machine().StepClock(years - 30*time.Second) // The clock is still behind the log, as another host's may be.
		node.Start()
		submit(t, c, "last")
		time.Sleep(5 * time.Second)
		expectNext(t, from(t, c, client.FromStart), "before", "behind", "last")
	})
}
