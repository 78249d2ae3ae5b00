package upgrade_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

func TestTheReleasesHostIsNotTrustedWithPatterns(t *testing.T) {
	t.Parallel()
	old := filepath.Join(needRelease(t), "roqd")
	c := testkit.Start(t, testkit.Options{Processes: true, Program: old, Configure: asRelease}).Client()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	expectRefusal := func(what string, err error) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), "level 2") || ctx.Err() != nil {
			t.Errorf("%s: got %v", what, err)
		}
	}
	patterns := []string{"eu.*"}
	for name, storage := range map[string]*client.Storage{"transient": nil, "durable": {}} {
		must(t, c.CreateQueue(ctx, client.QueueConfig{Name: name, Storage: storage}))
		_, err := c.SubscribeWith(ctx, client.SubscriberConfig{Queue: name, Prefixes: []string{"us."}, Patterns: patterns})
		expectRefusal("a subscriber of a "+name+" queue", err)
	}
	expectRefusal("a group", c.CreateGroup(ctx, client.GroupConfig{Queue: "durable", Name: "g", Patterns: patterns}))
	if q, err := c.Queue(ctx, "durable"); err != nil || len(q.Groups) > 0 {
		t.Errorf("the refused group has left %+v, %v", q.Groups, err)
	}
}

func TestTheReleasesWorkerGetsTheJobsOfAGroupWithPatterns(t *testing.T) {
	t.Parallel()
	r := &rig{t: t, old: needRelease(t), done: filepath.Join(t.TempDir(), "done"), Cluster: testkit.Start(t, testkit.Options{Secure: true})}
	c := r.Client()
	must(t, c.CreateQueue(t.Context(), client.QueueConfig{Name: jobQueue, Storage: &client.Storage{}}))
	must(t, c.CreateGroup(t.Context(), client.GroupConfig{Queue: jobQueue, Name: "paid", Patterns: []string{"*.paid"}}))
	p, err := c.Publisher(t.Context(), jobQueue)
	must(t, err)
	for _, key := range []string{"eu.sent", "eu.paid", "eu.paid.late", "us.paid"} {
		must(t, p.PublishWith(t.Context(), client.Outgoing{Key: []byte(key), Payload: []byte(key), Headers: client.Headers{"a": "b"}, TTL: time.Hour}))
	}
	must(t, p.Close())
	testkit.Spawn(t, r.roqctl("work", jobQueue, "paid", "--", "sh", "-c", loggingCommand, r.done))
	var done []byte
	testkit.Eventually(t, "the last job is done", func() bool {
		done, _ = os.ReadFile(r.done) // It is missing until the first job.
		return strings.HasSuffix(string(done), "us.paid\n")
	})
	if string(done) != "eu.paid\nus.paid\n" {
		t.Errorf("the worker has done %q", done)
	}
}
