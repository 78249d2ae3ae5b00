package upgrade_test

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

// expectFeaturesRefused tries on a queue all that needs level 2, which the host of a name holds back. It returns
// the publisher that was refused.
func (r *rig) expectFeaturesRefused(c *client.Client, queue, oldHost string) *client.Publisher {
	r.t.Helper()
	ctx, patterns := r.t.Context(), []string{"k.*"}
	pub, err := c.Publisher(ctx, queue)
	must(r.t, err)
	publish := func(m client.Outgoing) error {
		m.Key, m.Payload = []byte("k"), []byte("refused")
		_, err := pub.PublishAndWait(ctx, m)
		return err
	}
	subscribe := func(config client.SubscriberConfig) error {
		config.Queue = queue
		sub, err := c.SubscribeWith(ctx, config)
		if err == nil {
			must(r.t, sub.Close())
		}
		return err
	}
	_, purgeErr := c.PurgeQueue(ctx, queue, time.Time{})
	for feature, err := range map[string]error{
		"headers":                 publish(client.Outgoing{Headers: client.Headers{"a": "b"}}),
		"a delay":                 publish(client.Outgoing{Delay: time.Millisecond}),
		"a due time":              publish(client.Outgoing{At: time.Now()}),
		"a TTL":                   publish(client.Outgoing{TTL: time.Hour}),
		"a subscriber's patterns": subscribe(client.SubscriberConfig{Patterns: patterns}),
		"a subscriber's name":     subscribe(client.SubscriberConfig{Name: "refused"}),
		"a group's patterns":      c.CreateGroup(ctx, client.GroupConfig{Queue: queue, Name: "refused", Patterns: patterns}),
		"a keyed queue":           c.CreateQueue(ctx, client.QueueConfig{Name: "refused", Keyed: new(client.Keyed)}),
		"a purge":                 purgeErr,
	} {
		if err == nil || !strings.Contains(err.Error(), oldHost) {
			r.t.Errorf("%s at level 1: got %v; want a refusal that names %s", feature, err, oldHost)
		}
	}
	q, err := c.Queue(ctx, queue)
	if text, _ := json.Marshal(q); err != nil || strings.Contains(string(text), "refused") {
		r.t.Errorf("after the refusals, the queue is %s, %v", text, err)
	}
	return pub
}

func TestTheReleaseReadsAQueueWithAllFeatures(t *testing.T) {
	t.Parallel()
	r := &rig{t: t, old: needRelease(t), Cluster: testkit.Start(t, testkit.Options{Secure: true})}
	c, ctx, headers := r.Client(), t.Context(), client.Headers{"traceparent": "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"}
	must(t, c.CreateQueue(ctx, client.QueueConfig{Name: "orders", Storage: &bsonproto.Storage{}}))
	must(t, c.CreateGroup(ctx, client.GroupConfig{Queue: "orders", Name: "paid", Patterns: []string{"*.paid"}, MaxAttempts: 1}))
	pub, err := c.Publisher(ctx, "orders")
	must(t, err)
	publish := func(key, payload string, m client.Outgoing) {
		m.Key, m.Payload = []byte(key), []byte(payload)
		must(t, pub.PublishWith(ctx, m))
	}
	publish("eu.paid", "purged", client.Outgoing{Headers: headers})
	publish("eu.paid", "purged while delayed", client.Outgoing{Delay: time.Hour})
	must(t, pub.Flush(ctx))
	_, err = c.PurgeQueue(ctx, "orders", time.Time{})
	must(t, err)

	live := r.spawn("subscribed", "sub", "orders", "--count", "6")
	publish("eu.paid", "plain", client.Outgoing{})
	publish("eu.paid", "headers", client.Outgoing{Headers: headers})
	publish("eu.paid", "expired", client.Outgoing{Headers: headers, TTL: time.Nanosecond})
	publish("eu.paid", "distant", client.Outgoing{Delay: time.Hour})
	publish("us.new", "unpaid", client.Outgoing{Headers: headers})
	publish("us.paid", "fails", client.Outgoing{Headers: headers, TTL: time.Hour})
	publish("eu.paid", "lasting", client.Outgoing{TTL: time.Hour})
	publish("eu.paid", "delayed", client.Outgoing{Headers: headers, Delay: 50 * time.Millisecond, TTL: time.Hour})
	must(t, pub.Close())
	readUnderAName(t, c)

	expect := func(what, got string, want ...string) {
		t.Helper()
		if got != strings.Join(want, "\n")+"\n" {
			t.Errorf("%s has %q, want %q", what, got, want)
		}
	}
	all := []string{"plain", "headers", "unpaid", "fails", "lasting", "delayed"}
	if code := live.Wait(); code != 0 || strings.Contains(live.Stderr(), "missed") {
		t.Errorf("the subscriber exited with %d, and said %q", code, live.Stderr())
	}
	expect("the subscriber", live.Stdout(), all...)
	expect("a replay", r.run("sub", "orders", "--from", "start", "--count", "6"), all...)
	expect("a replay of a prefix", r.run("sub", "orders", "eu.", "--from", "start", "--count", "4"), "plain", "headers", "lasting", "delayed")

	record := filepath.Join(t.TempDir(), "ran")
	r.spawn("working", "work", "orders", "paid", "--", "sh", "-c", `read -r job; echo "$job" >>"$0"; [ "$job" != fails ]`, record)
	var ran []byte
	testkit.Eventually(t, "the last job has run", func() bool {
		ran, _ = os.ReadFile(record) // The first job creates it.
		return strings.HasSuffix(string(ran), "delayed\n")
	})
	expect("the worker", string(ran), "plain", "headers", "fails", "lasting", "delayed")
	var dead []string
	testkit.Eventually(t, "a job is dead", func() bool {
		var jobs []struct{ Key, Payload string }
		must(t, json.Unmarshal([]byte(r.run("group", "dead", "list", "orders", "paid", "--json")), &jobs))
		for _, job := range jobs {
			dead = append(dead, job.Key+" "+job.Payload+"\n")
		}
		return len(dead) > 0
	})
	expect("the list of dead jobs", strings.Join(dead, ""), "us.paid fails")

	if shown := r.run("queue", "show", "orders"); !strings.Contains(shown, "orders") {
		t.Errorf("the queue is shown as %q", shown)
	}
	testkit.Eventually(t, "the figures have the stored messages, with the expired one", func() bool {
		var stats bsonproto.QueueStats
		must(t, json.Unmarshal([]byte(r.run("stats", "orders", "--count", "1", "--json")), &stats))
		return len(stats.Exchanges) == 1 && stats.Exchanges[0].StoredMessages == int64(len(all)+1)
	})
}

// readUnderAName leaves a named position in the middle of the log.
func readUnderAName(t *testing.T, c *client.Client) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	sub, err := c.SubscribeWith(ctx, client.SubscriberConfig{Queue: "orders", Name: "ledger", From: client.FromStart, Patterns: []string{"us.>"}})
	must(t, err)
	for m, err := range sub.Messages(ctx) {
		if err != nil || string(m.Payload) != "unpaid" {
			t.Errorf("the named subscriber got %q, %v", m.Payload, err)
		}
		break
	}
	must(t, errors.Join(ctx.Err(), sub.Close()))
}
