package client_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

var orderKeys = []string{"eu", "eu.1", "eu.1.paid", "eu.1.paid.late", "us.2.paid", "us.2.sent", "*.*.paid", "eu.3.paid"}

func TestAGroupGetsEachKeyThatItMatchesOnce(t *testing.T) {
	t.Parallel()
	onBothKinds(t, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		paid, mixed := newSeen(), newSeen()
		startWorker(t, c, with(client.GroupConfig{Name: "paid", Patterns: []string{"*.*.paid", "eu.*.paid", "*.*.paid"}}), paid.ack)
		startWorker(t, c, with(client.GroupConfig{Name: "mixed", Prefixes: []string{"*.", "eu.1.p"}, Patterns: []string{"eu.>"}}), mixed.ack)
		submit(t, c, orderKeys...)
		paid.expect(t, "eu.1.paid#1", "us.2.paid#1", "*.*.paid#1", "eu.3.paid#1")
		mixed.expect(t, "eu.1#1", "eu.1.paid#1", "eu.1.paid.late#1", "*.*.paid#1", "eu.3.paid#1")
		paid.expectNone(t)
		mixed.expectNone(t)
	})
}

func TestACallFindsItsGroupByPattern(t *testing.T) {
	t.Parallel()
	onBothKinds(t, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		join := func(name string, patterns ...string) {
			startWorker(t, c, with(client.GroupConfig{Name: name, Patterns: patterns}), func(context.Context, *client.Job) ([]byte, error) {
				return []byte(name), nil
			})
		}
		expectGroup := func(named, key, want string) {
			t.Helper()
			if got, err := c.CallWith(t.Context(), client.CallConfig{Queue: queue, Group: named}, []byte(key), nil); err != nil || string(got) != want {
				t.Errorf("%s went to %q, want %q: %v", key, got, want, err)
			}
		}
		join("paid", "*.paid", "eu.paid")
		expectGroup("", "eu.paid", "paid")
		expectRefusedCall(t, c, "", "eu.sent", client.ErrNoWorker, "no group's prefix or pattern")
		join("europe", "eu.>")
		expectGroup("", "eu.sent", "europe")
		expectGroup("europe", "eu.paid", "europe")
		expectRefusedCall(t, c, "", "eu.paid", client.ErrSeveralGroups, `["europe" "paid"]`)
		expectRefusedCall(t, c, "europe", "us.paid", client.ErrNoWorker, "none of its patterns")
	})
}

func TestAWorkerMustHaveItsGroupsPatterns(t *testing.T) {
	t.Parallel()
	onBothKinds(t, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		work := func(name string, prefixes []string, patterns ...string) error {
			return c.Work(t.Context(), with(client.GroupConfig{Queue: queue, Name: name, Prefixes: prefixes, Patterns: patterns}), shout)
		}
		prefixes := []string{"x"}
		startWorker(t, c, with(client.GroupConfig{Prefixes: prefixes, Patterns: []string{"a.*", "b.>"}}), shout)
		startWorker(t, c, with(client.GroupConfig{Prefixes: prefixes, Patterns: []string{"b.>", "a.*", "a.*"}}), shout)
		if describe(t, c).Storage != nil {
			must(t, c.SetGroup(t.Context(), queue, group, client.GroupChange{MaxAttempts: new(3)})) // Other settings may differ from now on.
			startWorker(t, c, client.WorkerConfig{}, shout)
		}
		const has = `the prefixes ["x"] and the patterns ["a.*" "b.>"], not `
		expectError(t, work(group, prefixes, "a.*"), has+`the prefixes ["x"] and the patterns ["a.*"]`)
		expectError(t, work(group, prefixes), has+`the prefixes ["x"]:`)
		expectError(t, work(group, nil, "a.*", "b.>"), has+`the patterns ["a.*" "b.>"]`)

		expectError(t, work("other", nil, "a*"), "whole parts")
		var many []string
		for i := range 65 {
			many = append(many, fmt.Sprintf("%02d.%s", i, strings.Repeat("x", 253)))
		}
		expectError(t, work("other", nil, many...), "at most 64 patterns")
		startWorker(t, c, with(client.GroupConfig{Name: "other", Patterns: many[:64]}), shout)
	})
}

func TestASubscriberGetsEachKeyThatItMatchesOnce(t *testing.T) {
	t.Parallel()
	onBothKinds(t, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		paid := subscribe(t, c, client.SubscriberConfig{Patterns: []string{"*.*.paid", "eu.*.paid", "*.*.paid"}}).sub
		mixed := subscribe(t, c, client.SubscriberConfig{Prefixes: []string{"*.", "eu.1.p"}, Patterns: []string{"eu.>"}}).sub
		for range 2 {
			submit(t, c, orderKeys...)
			expectNext(t, mixed, "eu.1", "eu.1.paid", "eu.1.paid.late", "*.*.paid", "eu.3.paid")
			if paid != nil {
				expectNext(t, paid, "eu.1.paid", "us.2.paid", "*.*.paid", "eu.3.paid")
				must(t, paid.Close())
				paid = nil
			}
		}
		_, err := c.SubscribeWith(t.Context(), client.SubscriberConfig{Queue: queue, Patterns: []string{"eu.>.paid"}})
		expectError(t, err, "may only be the last part")
	})
}

func TestAnExchangeChecksPatternsItself(t *testing.T) {
	t.Parallel()
	onBothKinds(t, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		submit(t, c, "the Exchange serves")
		q := describe(t, c)
		conn, err := wire.Dialer{Socket: cluster.Dial}.Dial(t.Context(), address.OfHost(q.Host), zmtp.Dealer)
		must(t, err)
		_, _, err = wire.Greet(t.Context(), conn, wire.Hello{Service: wire.Subscribe, Queue: q.ID, Epoch: q.Exchanges[0].Epoch, Patterns: []string{""}})
		expectError(t, err, "it is empty")
	})
}

func TestPatternsOutliveALeaderAndARestart(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{Hosts: 3, GCMs: 3}, client.Storage{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		awaitReplicas(t, c, 3)
		patterns, s := []string{"*.*.sent"}, newSeen()
		must(t, c.CreateGroup(t.Context(), client.GroupConfig{Queue: queue, Name: group, Patterns: patterns}))
		sub := subscribe(t, c, client.SubscriberConfig{Patterns: patterns}).sub
		for _, fault := range []func(){func() { crashLeader(t, cluster, c) }, func() { restartAll(cluster) }} {
			submit(t, c, orderKeys...)
			fault()
			submit(t, c, "a.b", "a.b.sent")
			w := startWorker(t, c, client.WorkerConfig{}, s.ack)
			s.expect(t, "us.2.sent#1", "a.b.sent#1")
			s.expectNone(t)
			w.stopAndWait(t)
			expectNext(t, sub, "us.2.sent", "a.b.sent")
		}
	})
}

func TestASubscriberWithPatternsOpensWhileNoGCMAnswers(t *testing.T) {
	t.Parallel()
	simulateQueue(t, testkit.Options{SeparateGCM: true}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		submit(t, c, "the client knows the queue")
		cluster.GCMNode().Kill()
		sub := subscribe(t, c, client.SubscriberConfig{Patterns: []string{"*.*.sent"}}).sub
		submit(t, c, orderKeys...)
		expectNext(t, sub, "us.2.sent")
	})
}
