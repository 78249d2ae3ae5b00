package client_test

import (
	"context"
	"errors"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

func TestAdminCallsThroughAQueuesLife(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c, err := client.Connect(ctx, testkit.Start(t, testkit.Options{Hosts: 2}).GCM())
	if err != nil {
		t.Fatal(err)
	}
	want := func(err, want error) {
		t.Helper()
		if !errors.Is(err, want) || err != nil && !strings.Contains(err.Error(), `"orders"`) {
			t.Fatalf("got error %v, want %v", err, want)
		}
	}
	defer func() { want(c.Close(), nil) }()

	hosts, err := c.Hosts(ctx)
	if err != nil || len(hosts) != 2 {
		t.Fatalf("got hosts %v and error %v", hosts, err)
	}
	config := client.QueueConfig{Name: "orders", Host: hosts[1].Name}
	want(c.CreateQueue(ctx, config), nil)
	want(c.CreateQueue(ctx, config), client.ErrQueueExists)
	want(c.AddExchange(ctx, "orders", hosts[0].Name), nil)
	rules := client.Rules{Name: "peak", Queue: &client.QueueRule{Producers: 4}}
	want(c.SetRules(ctx, "orders", rules), nil)

	queue, err := c.Queue(ctx, "orders")
	if err != nil || queue.Host != hosts[1].Name || len(queue.Exchanges) != 2 || !reflect.DeepEqual(queue.Rules, &rules) {
		t.Fatalf("got %+v and error %v", queue, err)
	}
	if all, err := c.AllStats(ctx); err != nil || len(all) != 1 || all[0].Name != "orders" {
		t.Fatalf("got %+v and error %v", all, err)
	}
	for kpi, err := range c.WatchKPIs(ctx, "orders") {
		want(err, nil)
		if kpi.Queue != nil && kpi.Queue.Name == "orders" {
			break
		}
	}

	want(c.StopQueue(ctx, "orders"), nil)
	want(c.StopQueue(ctx, "orders"), client.ErrQueueStopped)
	want(c.AddExchange(ctx, "orders", ""), client.ErrQueueStopped)
	want(c.StartQueue(ctx, "orders"), nil)
	want(c.RemoveQueue(ctx, "orders"), nil)
	want(c.RemoveQueue(ctx, "orders"), client.ErrNoQueue)
	_, err = c.Stats(ctx, "orders")
	want(err, client.ErrNoQueue)
}

func TestWatchEventsOutlastsTheGCM(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	cluster := testkit.Start(t, testkit.Options{Hosts: 2, SeparateGCM: true})
	c, first, second := cluster.Client(), cluster.Node(0).Name(), cluster.Node(1).Name()
	must(t, c.DrainHost(ctx, first))

	var outages int
	seen, stop := map[client.Event]bool{}, sync.OnceFunc(cluster.GCMNode().Stop)
	for event, err := range c.WatchEvents(ctx) {
		switch {
		case err != nil && outages > 0:
			t.Fatalf("one outage gave a second error: %v", err)
		case err != nil:
			outages++
			cluster.GCMNode().Start()
			testkit.Eventually(t, "the first host is resumed", func() bool { return c.ResumeHost(ctx, first) == nil })
			testkit.Eventually(t, "the second host drains", func() bool { return c.DrainHost(ctx, second) == nil })
		case seen[event]:
			t.Fatalf("%+v came twice", event)
		case outages > 0 && strings.Contains(event.Text, second):
			return
		default:
			seen[event] = true
			stop()
		}
	}
	t.Fatalf("the watch ended after %d outages, with %v", outages, seen)
}

func TestAStoppedHostCanBeRemoved(t *testing.T) {
	t.Parallel()
	cluster := testkit.Start(t, testkit.Options{Hosts: 2})
	c := cluster.Client()
	cluster.Node(1).Stop()
	testkit.Eventually(t, "the host is removed", func() bool { return c.RemoveHost(t.Context(), cluster.Node(1).Name()) == nil })
	if hosts, err := c.Hosts(t.Context()); err != nil || len(hosts) != 1 || hosts[0].Name != cluster.Node(0).Name() {
		t.Errorf("got hosts %+v and error %v", hosts, err)
	}
}
