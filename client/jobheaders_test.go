package client_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

var traced = client.Headers{"traceparent": "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01", "city": "Zürich"}

func submitWith(t *testing.T, c *client.Client, jobs ...client.Outgoing) {
	t.Helper()
	p, err := c.Publisher(t.Context(), queue)
	must(t, err)
	for _, job := range jobs {
		must(t, p.PublishWith(t.Context(), job))
	}
	must(t, p.Close())
}

// storedIn returns the first n messages of a queue, by their keys.
func storedIn(t *testing.T, c *client.Client, name string, n int) map[string]client.Message {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	sub, err := c.SubscribeWith(ctx, client.SubscriberConfig{Queue: name, From: client.FromStart})
	must(t, err)
	stored := map[string]client.Message{}
	for m, err := range sub.Messages(ctx) {
		must(t, err)
		stored[string(m.Key)] = m
		if len(stored) == n {
			break
		}
	}
	must(t, sub.Close())
	if len(stored) < n {
		t.Fatalf("queue %s has %d keys, want %d", name, len(stored), n)
	}
	return stored
}

func expectHeaders(t *testing.T, m client.Message, want ...client.Headers) {
	t.Helper()
	all := client.Headers{}
	for _, h := range want {
		maps.Copy(all, h)
	}
	if got := m.Headers(); !maps.Equal(got, all) {
		t.Errorf("%s has the headers %.100q, want %.100q", m.Key, got, all)
	}
}

func TestAWorkerSeesTheHeadersOfJobsAndCalls(t *testing.T) {
	t.Parallel()
	onBothKinds(t, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		s := newSeen()
		startWorker(t, c, client.WorkerConfig{}, s.ack)
		submitWith(t, c, client.Outgoing{Key: []byte("with"), Headers: traced}, client.Outgoing{Key: []byte("without")})
		first := receive(t, s)
		expectHeaders(t, first.Message, traced)
		expectHeaders(t, receive(t, s).Message)
		if durable := describe(t, c).Storage != nil; first.Offset != 1 || (first.Message.Offset == 1) != durable || first.Time.IsZero() == durable {
			t.Errorf("job %d has the offset %d and the time %v", first.Offset, first.Message.Offset, first.Time)
		}

		_, err := c.CallWith(t.Context(), client.CallConfig{Queue: queue, Headers: client.Headers{"Tenant": "7"}}, []byte("call"), nil)
		must(t, err)
		expectHeaders(t, receive(t, s).Message, client.Headers{"tenant": "7"})
		_, err = c.CallWith(t.Context(), client.CallConfig{Queue: queue, Headers: client.Headers{"a": strings.Repeat("x", client.MaxHeaderBytes)}}, nil, nil)
		expectError(t, err, "the job was not sent")
		expectError(t, err, "16 KiB")
		s.expectNone(t)
	})
}

func TestHeadersFollowAJobIntoItsResultAndItsDeadLetter(t *testing.T) {
	t.Parallel()
	simulateJobs(t, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		createDurable(t, c, "results")
		createDurable(t, c, "dead")
		config := client.GroupConfig{MaxAttempts: 2, Results: "results", AllResults: true, DeadTo: "dead"}
		startWorker(t, c, with(config), func(_ context.Context, job *client.Job) ([]byte, error) {
			key := string(job.Key)
			job.Message = client.Message{} // What a handler does to its job changes nothing.
			if key == "good" {
				return []byte("done"), nil
			}
			return nil, errors.New("two\nlines\x00")
		})
		most, largest, nearly := client.Headers{}, client.Headers{"a": strings.Repeat("x", client.MaxHeaderBytes-1)}, client.Headers{}
		for i := range client.MaxHeaders {
			most[fmt.Sprint("h", i)] = "v"
		}
		nearly["a"] = largest["a"][len("roq-queue"+queue):]
		jobs := []client.Outgoing{
			{Key: []byte("bad"), Headers: traced}, {Key: []byte("again"), Headers: client.Headers{client.HeaderError: "its own"}},
			{Key: []byte("most"), Headers: most}, {Key: []byte("largest"), Headers: largest}, {Key: []byte("nearly"), Headers: nearly},
			{Key: []byte("good"), Headers: traced, Delay: time.Second},
		}
		for i := range jobs {
			jobs[i].Payload, jobs[i].TTL = jobs[i].Key, time.Hour
		}
		submitWith(t, c, jobs...)

		results, dead := storedIn(t, c, "results", 6), storedIn(t, c, "dead", 5)
		expectHeaders(t, results["good"], traced)
		marks := client.Headers{"roq-error": "two lines", "roq-attempts": "2", "roq-queue": queue, "roq-group": group, "roq-job": "1:1"}
		for _, stored := range []map[string]client.Message{results, dead} {
			expectHeaders(t, stored["bad"], traced, marks)
			expectHeaders(t, stored["again"], marks, client.Headers{"roq-error": "its own", "roq-job": "1:2"})
			expectHeaders(t, stored["most"], most)
			expectHeaders(t, stored["largest"], largest)
			expectHeaders(t, stored["nearly"], nearly, client.Headers{"roq-queue": queue})
			for _, m := range stored {
				if again := m.Outgoing(); again.TTL != 0 || again.Delay != 0 || !again.At.IsZero() {
					t.Errorf("%s is stored with the TTL %v and the delay %v", m.Key, again.TTL, again.Delay)
				}
			}
		}
		if letter, report := dead["bad"], results["bad"]; string(letter.Payload) != "bad" || string(report.Payload) != "two\nlines\x00" {
			t.Errorf("the dead letter is %q, and its error %q", letter.Payload, report.Payload)
		}
	})
}

func TestADeadJobKeepsItsHeadersThroughRetentionALeaderAndARestart(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{Hosts: 3, GCMs: 3}, client.Storage{MaxAgeMillis: 10_000}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		awaitReplicas(t, c, 3)
		createDurable(t, c, "dead")
		w := startWorker(t, c, with(client.GroupConfig{MaxAttempts: 1}), shout)
		submitWith(t, c, client.Outgoing{Key: []byte("poison"), Headers: traced, TTL: time.Hour})
		awaitJobsDone(t, c, 1)
		w.stopAndWait(t)
		passRetention := func() {
			time.Sleep(10 * time.Second)
			awaitStored(t, c, "the message is deleted", func(x client.ExchangeStats) bool { return x.StoredMessages == 0 })
		}
		for _, change := range []func(){passRetention, func() { crashLeader(t, cluster, c) }, func() { restartAll(cluster) }} {
			change()
			dead, err := c.DeadJobs(t.Context(), queue, group)
			if err != nil || len(dead) != 1 {
				t.Fatalf("got the dead jobs %+v, %v", dead, err)
			}
			expectHeaders(t, dead[0].Message, traced)
		}
		must(t, c.SetGroup(t.Context(), queue, group, client.GroupChange{DeadTo: new("dead")}))
		_, err := c.RetryDead(t.Context(), queue, group)
		must(t, err)
		startWorker(t, c, client.WorkerConfig{}, shout)
		expectHeaders(t, storedIn(t, c, "dead", 1)["poison"], traced,
			client.Headers{"roq-error": "it tastes bad", "roq-attempts": "1", "roq-queue": queue, "roq-group": group, "roq-job": "1:1"})
	})
}
