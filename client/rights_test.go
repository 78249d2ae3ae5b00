package client_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

// oneRightEach returns clients that may only publish to the queue, and only subscribe to it.
func oneRightEach(cluster *testkit.Cluster) (publishing, subscribing *client.Client) {
	return cluster.ClientAs(cluster.AddUser("writer", client.Rights{Publish: []string{queue}})),
		cluster.ClientAs(cluster.AddUser("reader", client.Rights{Subscribe: []string{queue}}))
}

func shoutBack(_ context.Context, job *client.Job) ([]byte, error) {
	return []byte(strings.ToUpper(string(job.Payload))), nil
}

func expectShout(t *testing.T, c *client.Client) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	if result, err := c.Call(ctx, queue, []byte("call"), []byte("hello")); err != nil || string(result) != "HELLO" {
		t.Fatalf("got %q, %v", result, err)
	}
}

// inBackground returns a channel for the outcome of run.
func inBackground(run func() error) <-chan error {
	outcome := make(chan error, 1)
	go func() { outcome <- run() }()
	return outcome
}

// lastOf reads a watch to its end. It closes begun, if that is not nil, at the first value.
func lastOf[T any](watch iter.Seq2[T, error], begun chan<- struct{}) (last error) {
	for _, last = range watch {
		if last == nil && begun != nil {
			close(begun)
			begun = nil
		}
	}
	return last
}

func expectDenial(t *testing.T, what string, err error, reason string) {
	t.Helper()
	if !errors.Is(err, client.ErrRefused) || errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), reason) {
		t.Errorf("%s: got %v, want a refusal with %q", what, err, reason)
	}
}

func TestOneRightIsEnoughToFollowAMove(t *testing.T) {
	t.Parallel()
	simulateQueue(t, testkit.Options{Hosts: 2, Secure: true}, func(t *testing.T, cluster *testkit.Cluster, admin *client.Client) {
		publishing, subscribing := oneRightEach(cluster)
		r := subscribe(t, subscribing, client.SubscriberConfig{}).start(t)
		writers := steadyWriters(t, publishing, 1)
		r.awaitFlow(t, writers...)

		must(t, admin.DrainHost(t.Context(), cluster.Node(0).Name()))
		awaitHost(t, admin, cluster.Node(0).Name(), client.HostDrained)
		r.awaitFlow(t, writers...)
		finish(t, writers...)
		r.expectAll(t, writers...)
		if writers[0].Stats().Moves == 0 {
			t.Error("the publisher has not moved")
		}
	})
}

func TestOneRightIsEnoughToCallWorkAndReplay(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{Hosts: 2, Secure: true}, client.Storage{}, func(t *testing.T, cluster *testkit.Cluster, admin *client.Client) {
		publishing, subscribing := oneRightEach(cluster)
		must(t, publishing.SetValue(t.Context(), queue, "volume", []byte("11")))
		worker := startWorker(t, subscribing, with(client.GroupConfig{Prefixes: []string{"call"}}), shoutBack)
		expectShout(t, publishing)
		w := newWriter(t, publishing, 1, "k", 100)
		w.send(t, 10)

		first := describe(t, admin).Exchanges[0].ID
		must(t, admin.AddExchange(t.Context(), queue, cluster.Node(1).Name()))
		must(t, admin.RemoveExchange(t.Context(), queue, first))
		testkit.Eventually(t, "a call is stored in the new Exchange", func() bool {
			expectShout(t, publishing)
			stats, err := admin.Stats(t.Context(), queue)
			return err == nil && len(stats.Exchanges) == 2 && stats.Exchanges[1].StoredMessages > 0
		})
		w.send(t, 10)
		subscribe(t, subscribing, client.SubscriberConfig{From: client.FromStart, Prefixes: []string{"k"}}).start(t).expectAll(t, w)
		_, err := subscribing.DeadJobs(t.Context(), queue, group)
		must(t, err)
		worker.stopAndWait(t)
	})
}

func TestAMissingRightIsFinal(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{Secure: true}, client.Storage{}, func(t *testing.T, cluster *testkit.Cluster, admin *client.Client) {
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		jobs := client.GroupConfig{Queue: queue, Name: group}
		must(t, admin.CreateGroup(ctx, jobs))
		must(t, admin.CreateQueue(ctx, client.QueueConfig{Name: "other", NoPlainPorts: true}))
		publishing, subscribing := oneRightEach(cluster)

		anonymous := cluster.ClientConfig()
		anonymous.Credentials = nil
		_, err := anonymous.Connect(ctx)
		expectDenial(t, "Connect", err, "")
		_, err = subscribing.Publisher(ctx, queue)
		expectDenial(t, "Publisher", err, "right to publish")
		_, err = publishing.Publisher(ctx, "other")
		expectDenial(t, "Publisher of another queue", err, "no right")
		_, err = subscribing.Call(ctx, queue, nil, nil)
		expectDenial(t, "Call", err, "right to publish")
		_, err = publishing.Subscribe(ctx, queue)
		expectDenial(t, "Subscribe", err, "right to subscribe")
		expectDenial(t, "Work", publishing.Work(ctx, with(jobs), shoutBack), "right to subscribe")
		_, err = publishing.DeadJobs(ctx, queue, group)
		expectDenial(t, "DeadJobs", err, "right to subscribe")
		_, err = subscribing.PurgeDead(ctx, queue, group)
		expectDenial(t, "PurgeDead", err, "right to admin")
		expectDenial(t, "RemoveGroup", subscribing.RemoveGroup(ctx, queue, "unknown"), "right to admin")
		expectDenial(t, "RemoveUser", subscribing.RemoveUser(ctx, "writer"), "right to admin")
		expectDenial(t, "WatchKPIs", lastOf(publishing.WatchKPIs(ctx, queue), nil), "right to observe")
		expectDenial(t, "WatchEvents", lastOf(publishing.WatchEvents(ctx), nil), "right to observe")
		expectDenial(t, "WatchTopology", lastOf(publishing.WatchTopology(ctx), nil), "right to observe")
		must(t, ctx.Err())

		weak := client.UserConfig{Name: "weak", Secret: "password", Rights: client.Rights{Publish: []string{queue}}}
		if err := admin.AddUser(ctx, weak); err == nil || !strings.Contains(err.Error(), "26") {
			t.Errorf("a short secret: got %v", err)
		}
	})
}

func TestOneRightIsEnoughForEachCallOnStoredMessages(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{Secure: true}, client.Storage{}, func(t *testing.T, cluster *testkit.Cluster, admin *client.Client) {
		ctx, only, all := t.Context(), []string{queue}, []string{"*"}
		c := cluster.ClientAs(cluster.AddUser("ann", client.Rights{Publish: only}))
		rights := map[string]struct{ only, allBut client.Rights }{
			"publish":   {client.Rights{Publish: only}, client.Rights{Subscribe: all, Observe: all}},
			"subscribe": {client.Rights{Subscribe: only}, client.Rights{Publish: all, Observe: all}},
			"observe":   {client.Rights{Observe: only}, client.Rights{Publish: all, Subscribe: all}},
			"admin":     {client.Rights{Admin: only}, client.Rights{Publish: all, Subscribe: all, Observe: all}},
		}
		errorOf := func(_ any, err error) error { return err }
		for _, row := range []struct {
			name, right string
			call        func() error
		}{
			{"PublishAndWait", "publish", func() error {
				pub, err := c.Publisher(ctx, queue)
				if err != nil {
					return err
				}
				return errors.Join(errorOf(pub.PublishAndWait(ctx, client.Outgoing{Headers: client.Headers{"a": "b"}, TTL: time.Hour})), pub.Close())
			}},
			{"a named subscriber", "subscribe", func() error {
				sub, err := c.SubscribeWith(ctx, client.SubscriberConfig{Queue: queue, Name: "audit", Patterns: []string{"eu.*"}})
				if err != nil {
					return err
				}
				return errors.Join(sub.Commit(ctx), sub.Close())
			}},
			{"StoredMessage", "subscribe", func() error { return errorOf(c.StoredMessage(ctx, queue, 1, 1)) }},
			{"Subscribers", "observe", func() error { return errorOf(c.Subscribers(ctx, queue)) }},
			{"RewindSubscriber", "admin", func() error { return c.RewindSubscriber(ctx, queue, "audit", client.FromStart) }},
			{"ExportQueue", "admin", func() error { return errorOf(c.ExportQueue(ctx, queue, io.Discard, nil)) }},
			{"RemoveSubscriber", "admin", func() error { return c.RemoveSubscriber(ctx, queue, "audit") }},
			{"PreviewPurge", "admin", func() error { return errorOf(c.PreviewPurge(ctx, queue, time.Time{})) }},
			{"PurgeQueue", "admin", func() error { return errorOf(c.PurgeQueue(ctx, queue, time.Time{})) }},
		} {
			must(t, admin.SetUser(ctx, "ann", rights[row.right].allBut))
			expectDenial(t, row.name, row.call(), "right to "+row.right)
			must(t, admin.SetUser(ctx, "ann", rights[row.right].only))
			if err := row.call(); err != nil {
				t.Errorf("%s with the right to %s: %v", row.name, row.right, err)
			}
		}
	})
}

func TestANamedSubscriberAndItsStandbyEndWithTheirRight(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{Secure: true}, client.Storage{}, func(t *testing.T, cluster *testkit.Cluster, admin *client.Client) {
		_, subscribing := oneRightEach(cluster)
		var running []<-chan error
		for range 2 {
			sub, err := subscribing.SubscribeWith(t.Context(), client.SubscriberConfig{Queue: queue, Name: "audit"})
			must(t, err)
			running = append(running, inBackground(func() error {
				return sub.Handle(t.Context(), func(client.Message, *client.Gap) error { return nil })
			}))
		}
		awaitStats := func(want client.NamedSubscriberStats) {
			testkit.Eventually(t, fmt.Sprintf("the statistics are %+v", want), func() bool {
				stats, err := admin.Stats(t.Context(), queue)
				return err == nil && slices.Equal(stats.Named, []client.NamedSubscriberStats{want})
			})
		}
		awaitStats(client.NamedSubscriberStats{Name: "audit", Attached: true, Standbys: 1})
		must(t, admin.SetUser(t.Context(), "reader", client.Rights{Observe: []string{queue}}))
		for _, outcome := range running {
			expectDenial(t, "Handle", receive(t, outcome), "right to subscribe")
		}
		awaitStats(client.NamedSubscriberStats{Name: "audit"})
	})
}

func TestRemovingAUserEndsAllThatItRuns(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{Secure: true}, client.Storage{}, func(t *testing.T, cluster *testkit.Cluster, admin *client.Client) {
		ctx := t.Context()
		must(t, admin.CreateQueue(ctx, client.QueueConfig{Name: "transient", NoPlainPorts: true}))
		c := cluster.ClientAs(cluster.AddUser("leaver", client.Rights{Admin: []string{"*"}}))

		running, begun := map[string]<-chan error{}, make(chan struct{})
		running["WatchTopology"] = inBackground(func() error { return lastOf(c.WatchTopology(ctx), begun) })
		running["WatchEvents"] = inBackground(func() error { return lastOf(c.WatchEvents(ctx), nil) })
		for _, name := range []string{queue, "transient"} {
			running["WatchKPIs of "+name] = inBackground(func() error { return lastOf(c.WatchKPIs(ctx, name), nil) })
			sub, err := c.Subscribe(ctx, name)
			must(t, err)
			running["Subscribe to "+name] = inBackground(func() error {
				return sub.Handle(ctx, func(_ client.Message, gap *client.Gap) error {
					if gap != nil {
						return gap
					}
					return nil
				})
			})
		}
		jobs := newSeen()
		running["Work"] = inBackground(startWorker(t, c, client.WorkerConfig{}, jobs.hold(t, nil)).result)
		running["Call"] = inBackground(func() error {
			_, err := c.Call(ctx, queue, []byte("call"), nil)
			return err
		})
		jobs.expect(t, "call#1")
		receive(t, begun)
		durable := newWriter(t, c, 1, "k", 100)
		transient := newWriterWith(t, c, client.PublisherConfig{Queue: "transient"}, 2, "k", 100)
		transient.send(t, 1)

		must(t, admin.RemoveUser(ctx, "leaver"))
		for what, outcome := range running {
			expectDenial(t, what, receive(t, outcome), "")
		}
		for _, w := range []*writer{durable, transient} {
			var err error
			testkit.Eventually(t, "the publisher fails", func() bool {
				err = errors.Join(w.publish(ctx, 1), w.Flush(ctx))
				return err != nil
			})
			expectDenial(t, "Publish", err, "")
			expectDenial(t, "a later Publish", w.publish(ctx, 1), "")
		}
	})
}

func TestChangingRightsEndsOnlyWhatUsesALostOne(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{Hosts: 2, Secure: true}, client.Storage{}, func(t *testing.T, cluster *testkit.Cluster, admin *client.Client) {
		ctx, only := t.Context(), []string{queue}
		c := cluster.ClientAs(cluster.AddUser("ann", client.Rights{Subscribe: only}))
		r := subscribe(t, c, client.SubscriberConfig{Prefixes: []string{"k"}}).start(t)
		worker := startWorker(t, c, with(client.GroupConfig{Prefixes: []string{"call"}}), shoutBack)
		for id := range int64(2) {
			_, err := c.Call(ctx, queue, []byte("call"), nil)
			expectDenial(t, "Call", err, "right to publish")

			must(t, admin.SetUser(ctx, "ann", client.Rights{Subscribe: only, Publish: only, Observe: []string{"*"}}))
			expectShout(t, c)
			w, begun := newWriter(t, c, id, "k", 100), make(chan struct{})
			w.send(t, 10)
			r.awaitLast(t, w)
			kpis := inBackground(func() error { return lastOf(c.WatchKPIs(ctx, queue), begun) })
			receive(t, begun)

			must(t, admin.SetUser(ctx, "ann", client.Rights{Subscribe: only}))
			expectDenial(t, "WatchKPIs", receive(t, kpis), "right to observe")
			expectDenial(t, "Publish", errors.Join(w.publish(ctx, 1), w.Flush(ctx)), "right to publish")
		}
		expectShout(t, admin)
		if log := cluster.Node(0).Log() + cluster.Node(1).Log(); strings.Contains(log, "right to subscribe") {
			t.Errorf("a subscriber was cut off:\n%s", log)
		}
		must(t, r.sub.Close()) // Its reader would take the refusal for a fault.
		must(t, admin.SetUser(ctx, "ann", client.Rights{Publish: only}))
		expectDenial(t, "Work", worker.result(), "right to subscribe")
	})
}

func TestARefusedPublisherHandsBackWhatIsUnconfirmed(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{Secure: true}, client.Storage{}, func(t *testing.T, cluster *testkit.Cluster, admin *client.Client) {
		publishing, _ := oneRightEach(cluster)
		w := newWriter(t, publishing, 1, "k", 100)
		w.send(t, 2)
		must(t, admin.StopQueue(t.Context(), queue))
		must(t, w.publish(t.Context(), 3))

		must(t, admin.RemoveUser(t.Context(), "writer"))
		err := w.Flush(t.Context())
		expectDenial(t, "Flush", err, "")
		if failure, ok := errors.AsType[*client.DeliveryError](err); !ok || failure.First != 3 || len(failure.InDoubt)+len(failure.Unsent) != 3 {
			t.Errorf("got %v, want messages 3 to 5", err)
		}
	})
}

func TestExampleConnectAs(t *testing.T) {
	cluster := testkit.Start(t, testkit.Options{Secure: true})
	t.Setenv("ROQ_GCM", cluster.GCM())
	t.Setenv("ROQ_CREDENTIALS", filepath.Join(cluster.SecurityDir(), "admin.creds"))
	ExampleConnectAs()
	if users, err := cluster.Client().Users(t.Context()); err != nil || len(users) != 2 || users[1].Name != "shop" {
		t.Errorf("got %+v, %v", users, err)
	}
}

func TestTheExamplesRun(t *testing.T) {
	t.Parallel()
	testkit.Simulate(t, testkit.Options{}, func(t *testing.T, cluster *testkit.Cluster) {
		must(t, errors.Join(roundTrip(t.Context(), cluster.Client()), storeOrder(t.Context(), cluster.Client())))
	})
}

func expectSilenceIsNoRefusal(t *testing.T, cluster *testkit.Cluster) {
	createQueue(t, cluster, &client.Storage{})
	publishing, subscribing := oneRightEach(cluster)
	r, w := replay(t, subscribing), newWriter(t, publishing, 1, "k", 100)
	w.send(t, 10)

	cluster.Node(0).Freeze()
	must(t, w.publish(t.Context(), 10))
	if _, err := publishing.Queue(t.Context(), queue); !errors.Is(err, client.ErrNoGCM) || errors.Is(err, client.ErrRefused) {
		t.Errorf("got %v, want %v", err, client.ErrNoGCM)
	}
	cluster.Node(0).Kill()
	cluster.Node(0).Start()
	w.send(t, 10)
	r.expectAll(t, w)
}
