package client_test

import (
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

func firstGroup(t *testing.T, c *client.Client) client.Group {
	t.Helper()
	return describe(t, c).Groups[0]
}

func createDurable(t *testing.T, c *client.Client, name string) {
	t.Helper()
	must(t, c.CreateQueue(t.Context(), client.QueueConfig{Name: name, NoPlainPorts: true, Storage: &client.Storage{}}))
}

func TestAGroupsSettingsChangeWithAnEventEach(t *testing.T) {
	t.Parallel()
	simulateJobs(t, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		ctx, config := t.Context(), client.GroupConfig{Queue: queue, Name: group, MaxAttempts: 3}
		createDurable(t, c, "other")
		must(t, c.CreateGroup(ctx, config))
		must(t, c.SetGroup(ctx, queue, group, client.GroupChange{
			MaxAttempts: new(7), MinBackoff: new(time.Microsecond), MaxBackoff: new(time.Hour), AckTimeout: new(time.Minute),
			Results: new("other"), AllResults: new(true), DeadTo: new("other"),
		}))
		must(t, c.SetGroup(ctx, queue, group, client.GroupChange{AllResults: new(false), DeadTo: new("")}))
		must(t, c.ResumeGroup(ctx, queue, group))
		must(t, c.PauseGroup(ctx, queue, group))
		must(t, c.PauseGroup(ctx, queue, group))

		got := firstGroup(t, c)
		want := client.Group{
			Name: group, ID: got.ID, Prefixes: []string{}, MaxAttempts: 7, MinBackoffMillis: 1, MaxBackoffMillis: 3_600_000, AckTimeoutMillis: 60_000,
			Results: "other", Edited: true, Paused: true,
		}
		if !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, want %+v", got, want)
		}
		metrics, err := cluster.GCMNode().Get(ctx, "/metrics")
		if want := `roq_group_paused{group="g",queue="q"} 1`; err != nil || !strings.Contains(metrics, want) {
			t.Errorf("the metrics lack %s: %v", want, err)
		}
		expectError(t, c.CreateGroup(ctx, config), "max attempts 7, not 3: leave that setting out, or change it with 'roqctl group set'")
		startWorker(t, c, with(config), shoutBack) // It is restarted with the settings from before the change.
		config.Prefixes = []string{"other"}
		expectError(t, c.Work(ctx, with(config), shoutBack), "the prefixes")
		expectError(t, c.SetGroup(ctx, queue, group, client.GroupChange{}), "name a setting")
		expectError(t, c.SetGroup(ctx, queue, group, client.GroupChange{MinBackoff: new(-time.Nanosecond)}), "1 ms to 7 days")
		expectError(t, c.SetGroup(ctx, queue, group, client.GroupChange{MaxBackoff: new(time.Duration(math.MaxInt64))}), "1 ms to 7 days")

		must(t, c.ResumeGroup(ctx, queue, group))
		must(t, c.RemoveGroup(ctx, queue, group))
		expectIs(t, c.PauseGroup(ctx, queue, group), client.ErrNoGroup)
		if got, want := eventTexts(t, c, client.EventGroup), []string{
			"created the group g",
			"changed the group g: max attempts 7, back-off from 1ms, back-off up to 1h0m0s, ack timeout 1m0s, results to other, all results true, dead jobs to other",
			"changed the group g: all results false, dead jobs to no queue",
			"paused the group g", "resumed the group g", "removed the group g",
		}; !slices.Equal(got, want) {
			t.Errorf("the events are %q, want %q", got, want)
		}
	})
}

func TestOnlyCreateGroupBringsARemovedNameBack(t *testing.T) {
	t.Parallel()
	simulateJobs(t, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		config, s := client.GroupConfig{Queue: queue, Name: group}, newSeen()
		submit(t, c, "a")
		w := startWorker(t, c, with(config), s.ack)
		s.expect(t, "a#1")
		awaitJobsDone(t, c, 0)
		must(t, c.RemoveGroup(t.Context(), queue, group))
		expectIs(t, w.result(), client.ErrNoGroup)

		cluster.Node(0).Kill()
		cluster.Node(0).Start()
		err := c.Work(t.Context(), with(config), s.ack)
		expectIs(t, err, client.ErrNoGroup)
		expectError(t, err, "run 'roqctl group create q g'")

		must(t, c.CreateGroup(t.Context(), config))
		startWorker(t, c, with(config), s.ack)
		s.expect(t, "a#1")
	})
}

func TestAGroupStartsFromATime(t *testing.T) {
	t.Parallel()
	simulateJobs(t, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		submit(t, c, "before")
		time.Sleep(time.Second)
		config, s := client.GroupConfig{Queue: queue, Name: group, From: time.Now()}, newSeen()
		submit(t, c, "after")
		time.Sleep(time.Second)
		must(t, c.CreateGroup(t.Context(), config))
		must(t, c.CreateGroup(t.Context(), config))

		config.From = config.From.Add(-time.Hour)
		expectError(t, c.CreateGroup(t.Context(), config), "use 'roqctl group rewind'")
		startWorker(t, c, with(config), s.ack) // A worker's time may differ at each start.
		s.expect(t, "after#1")

		config.Name, config.From = "late", time.Now().Add(2*time.Second)
		expectError(t, c.CreateGroup(t.Context(), config), "cannot start in the future")
		config.FromNow = true
		expectError(t, c.CreateGroup(t.Context(), config), "not both")
	})
}

func TestSteeringNeedsTheRightToAdminister(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{Secure: true}, client.Storage{}, func(t *testing.T, cluster *testkit.Cluster, admin *client.Client) {
		ctx, chosen := t.Context(), []client.JobID{{Exchange: 1, Offset: 1}}
		createDurable(t, admin, "other")
		c := cluster.ClientAs(cluster.AddUser("worker", client.Rights{Publish: []string{queue}, Subscribe: []string{queue}}))
		must(t, c.CreateGroup(ctx, client.GroupConfig{Queue: queue, Name: group}))
		errorOf := func(_ int, err error) error { return err }
		for what, err := range map[string]error{
			"SetGroup":      c.SetGroup(ctx, queue, group, client.GroupChange{MaxAttempts: new(1)}),
			"PauseGroup":    c.PauseGroup(ctx, queue, group),
			"ResumeGroup":   c.ResumeGroup(ctx, queue, group),
			"RewindGroup":   c.RewindGroup(ctx, queue, group, client.FromStart),
			"PurgeGroup":    errorOf(c.PurgeGroup(ctx, queue, group)),
			"RetryDeadJobs": errorOf(c.RetryDeadJobs(ctx, queue, group, chosen)),
			"PurgeDeadJobs": errorOf(c.PurgeDeadJobs(ctx, queue, group, chosen)),
		} {
			expectDenial(t, what, err, "right to admin")
		}

		c = cluster.ClientAs(cluster.AddUser("owner", client.Rights{Admin: []string{queue}}))
		for what, err := range map[string]error{
			"a new group's DeadTo": c.CreateGroup(ctx, client.GroupConfig{Queue: queue, Name: "new", DeadTo: "other"}),
			"DeadTo":               c.SetGroup(ctx, queue, group, client.GroupChange{DeadTo: new("other")}),
			"Results":              c.SetGroup(ctx, queue, group, client.GroupChange{Results: new("other")}),
		} {
			expectDenial(t, what, err, "right to publish")
		}
		must(t, admin.SetGroup(ctx, queue, group, client.GroupChange{DeadTo: new("other")}))
		must(t, c.SetGroup(ctx, queue, group, client.GroupChange{DeadTo: new("")}))
	})
}

func TestParseJobID(t *testing.T) {
	t.Parallel()
	want := client.JobID{Exchange: 3, Offset: math.MaxInt64}
	if got, err := client.ParseJobID(want.String()); got != want || err != nil {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
	for _, text := range []string{"", "1", "1:", ":1", "1:2:3", "-1:2", "1:-2", "+1:2", "1: 2", "a:b", "1:9223372036854775808"} {
		_, err := client.ParseJobID(text)
		expectError(t, err, "write EXCHANGE:OFFSET")
	}
}
