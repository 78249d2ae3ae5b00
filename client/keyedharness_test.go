package client_test

import (
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

// simulateKeyedQueue runs a test in simulated time, on a keyed queue.
func simulateKeyedQueue(t *testing.T, options testkit.Options, storage client.Storage, keyed client.Keyed, test scenario) {
	t.Helper()
	testkit.Simulate(t, options, func(t *testing.T, cluster *testkit.Cluster) {
		c := cluster.Client()
		must(t, c.CreateQueue(t.Context(), client.QueueConfig{Name: queue, Host: cluster.Node(0).Name(), Storage: &storage, Keyed: &keyed}))
		test(t, cluster, c)
	})
}

// awaitHomes waits until the queue's keys are at rest on n Exchanges.
func awaitHomes(t *testing.T, c *client.Client, n int) (q client.Queue) {
	t.Helper()
	testkit.Eventually(t, fmt.Sprintf("the keys are on %d Exchanges", n), func() bool {
		q = describe(t, c)
		return len(q.Keys.Homes) == n && q.Keys.Move == nil
	})
	return q
}

// split gives some keys to another Exchange, and returns its ID.
func split(t *testing.T, c *client.Client) int {
	t.Helper()
	before := describe(t, c).Keys.Homes
	must(t, c.AddExchange(t.Context(), queue, ""))
	after := awaitHomes(t, c, len(before)+1).Keys.Homes
	return after[slices.IndexFunc(after, func(h client.KeyHome) bool {
		return !slices.ContainsFunc(before, func(old client.KeyHome) bool { return old.Exchange == h.Exchange })
	})].Exchange
}

// merge gives an Exchange's keys to a neighbour.
func merge(t *testing.T, c *client.Client, exchange int) {
	t.Helper()
	homes := len(describe(t, c).Keys.Homes)
	must(t, c.RemoveExchange(t.Context(), queue, exchange))
	awaitHomes(t, c, homes-1)
}

// beginMerge returns as soon as an Exchange is being removed, when its keys may still be moving.
func beginMerge(t *testing.T, c *client.Client, exchange int) {
	t.Helper()
	var removing sync.WaitGroup
	t.Cleanup(removing.Wait)
	removing.Go(func() { _ = c.RemoveExchange(t.Context(), queue, exchange) }) // A fault that follows may cost it the answer.
	testkit.Eventually(t, fmt.Sprintf("Exchange %d is being removed", exchange), func() bool {
		return !slices.ContainsFunc(describe(t, c).Exchanges, func(x client.Exchange) bool {
			return x.ID == exchange && x.State != client.ExchangeRetiring && x.State != client.ExchangeSealed
		})
	})
}
