package client_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

func expectReason(t *testing.T, err error, reason client.Reason, text string) {
	t.Helper()
	if failure, ok := errors.AsType[*client.Failure](err); !ok || failure.Reason != reason || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want %s with %q", err, reason, text)
	}
}

func TestIfNotExistsAcceptsOnlyTheSameKind(t *testing.T) {
	t.Parallel()
	testkit.Simulate(t, testkit.Options{}, func(t *testing.T, cluster *testkit.Cluster) {
		c, kinds := cluster.Client(), map[string]*client.Storage{"transient": nil, "durable": {}}
		for name, storage := range kinds {
			create := func() error {
				return c.CreateQueue(t.Context(), client.QueueConfig{Name: name, Storage: storage, IfNotExists: true})
			}
			rival := inBackground(create)
			must(t, errors.Join(create(), receive(t, rival), create()))
		}
		for name, other := range map[string]string{"transient": "durable", "durable": "transient"} {
			err := c.CreateQueue(t.Context(), client.QueueConfig{Name: name, Storage: kinds[other], IfNotExists: true})
			if !errors.Is(err, client.ErrQueueExists) || !strings.Contains(err.Error(), "is "+name+", not "+other) {
				t.Errorf("%s as %s: %v", name, other, err)
			}
		}
	})
}

func TestAConditionalChangeNoticesWhatHappenedMeanwhile(t *testing.T) {
	t.Parallel()
	simulateQueue(t, testkit.Options{GCMs: 3}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		ctx, id := t.Context(), describe(t, c).ID
		must(t, c.ReplaceRulesIf(ctx, queue, id, nil, &client.Rules{Max: 2, Host: &client.HostRule{}}))
		seen := describe(t, c).Rules
		expectReason(t, c.ReplaceRulesIf(ctx, queue, id, nil, &client.Rules{Max: 3}), client.ReasonConflict, "changed meanwhile")
		expectReason(t, c.ReplaceRulesIf(ctx, queue, id, seen, &client.Rules{Host: &client.HostRule{CPU: 101}}), client.ReasonInvalid, "a host's CPU")
		must(t, c.AddExchange(ctx, queue, ""))
		must(t, c.ReplaceRulesIf(ctx, queue, id, seen, &client.Rules{Max: 3}))
		expectReason(t, c.ReplaceRulesIf(ctx, queue, id, seen, nil), client.ReasonConflict, "changed meanwhile")
		must(t, c.ReplaceRulesIf(ctx, queue, id, describe(t, c).Rules, nil))
		if rules := describe(t, c).Rules; rules != nil {
			t.Errorf("the rules are still %+v", rules)
		}

		must(t, c.RemoveQueueIf(ctx, queue, id))
		if err := c.RemoveQueueIf(ctx, queue, id); !errors.Is(err, client.ErrNoQueue) {
			t.Errorf("a second removal: %v", err)
		}
		must(t, c.CreateQueue(ctx, client.QueueConfig{Name: queue}))
		expectReason(t, c.RemoveQueueIf(ctx, queue, id), client.ReasonConflict, "created anew")
		expectReason(t, c.RemoveQueueIf(ctx, queue, ""), client.ReasonInvalid, "needs the queue's ID")
		expectReason(t, c.ReplaceRulesIf(ctx, queue, id, nil, seen), client.ReasonConflict, "created anew")
		describe(t, c)
	})
}

func TestAQueueThatCannotGrowSaysWhyOnce(t *testing.T) {
	t.Parallel()
	simulateQueue(t, testkit.Options{}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		must(t, c.SetRules(t.Context(), queue, client.Rules{Queue: &client.QueueRule{Producers: 1}}))
		for id := range int64(3) {
			newWriter(t, c, id, "k", 100).send(t, 1)
		}
		q := awaitExchanges(t, c, 2)
		if _, most := q.Rules.Bounds(q.DefaultMax); most != 2 {
			t.Errorf("the maximum is shown as %d", most)
		}
		time.Sleep(client.DefaultScaleOutCooldown / 2)
		if texts := eventTexts(t, c, client.EventScaleBlocked); len(texts) != 0 {
			t.Errorf("during the cooldown: %q", texts)
		}
		time.Sleep(90 * time.Second)
		texts := eventTexts(t, c, client.EventScaleBlocked)
		if len(texts) != 1 || !strings.Contains(texts[0], "(1.5 publishers per Exchange, limit 1), and cannot have one: it is at the default maximum of 2") {
			t.Errorf("got the events %q", texts)
		}
	})
}

func TestAQueueThatLacksHostsSaysSoOnce(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{Hosts: 2}, client.Storage{Replicas: 2}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		must(t, c.DrainHost(t.Context(), cluster.Node(1).Name()))
		must(t, c.SetRules(t.Context(), queue, client.Rules{Queue: &client.QueueRule{Producers: 1}}))
		for id := range int64(2) {
			newWriter(t, c, id, "k", 100).send(t, 1)
		}
		time.Sleep(90 * time.Second)
		if texts := eventTexts(t, c, client.EventScaleBlocked); len(texts) != 1 || !strings.Contains(texts[0], "these take no work: "+cluster.Node(1).Name()) {
			t.Errorf("got the events %q", texts)
		}
	})
}
