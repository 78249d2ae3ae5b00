package hostmgr_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/testkit"
)

var writeFixture = flag.String("write-fixture", "", "write data directories of today's format to this new `path`, and to path-crashed")

// What the fixtures hold. The group has done the first messages but one, which is dead.
const (
	storedMessages = 20
	deadMessage    = 3
	triedMessages  = 10
	userSecret     = "the-secret-of-a-stored-user" //nolint:gosec // it opens only the fixtures
)

func storedGroup() client.GroupConfig {
	return client.GroupConfig{Queue: "durable", Name: "workers", Prefixes: []string{"k"}, MaxAttempts: 1, AckTimeout: time.Minute}
}

// keptQueue has jobs whose messages retention has deleted, and timedQueue delayed, expired and purged messages.
// Only the fixtures that are named after the first have them, and the keyed queue.
const keptQueue, timedQueue = "kept", "timed"

func smallStorage() *bsonproto.Storage {
	const century = 100 * 365 * 24 * time.Hour
	return &bsonproto.Storage{MaxAgeMillis: century.Milliseconds(), MaxBytes: 64 << 10}
}

func keptGroup() client.GroupConfig {
	return client.GroupConfig{Queue: keptQueue, Name: "workers", Prefixes: []string{"job"}, MaxAttempts: 3, MinBackoff: time.Millisecond, MaxBackoff: time.Second}
}

func storedRights() bsonproto.Rights { return bsonproto.Rights{Subscribe: []string{"durable"}} }

// Each directory in testdata was written by an earlier version, and must open for ever. One that
// stopped cleanly has its state in checkpoints, and one that crashed has it in the logs' entries.
func TestStoredDataOpens(t *testing.T) {
	t.Parallel()
	if *writeFixture != "" {
		writeFixtures(t, *writeFixture)
		return
	}
	fixtures, err := filepath.Glob("testdata/format-*")
	if err != nil || len(fixtures) == 0 {
		t.Fatalf("no fixtures: %v", err)
	}
	for _, fixture := range fixtures {
		t.Run(filepath.Base(fixture), func(t *testing.T) {
			t.Parallel()
			cluster := testkit.Start(t, testkit.Options{Secure: true})
			n := cluster.Node(0)
			n.Stop()
			n.Wipe()
			must(t, os.CopyFS(n.Options().DataDir, os.DirFS(fixture)))
			n.Launch() // Start would log in as the new bundle's admin, who is a stranger to the stored cluster
			testkit.Eventually(t, "the node is ready", n.IsReady)
			c := storedUser(t, cluster, "keeper")
			if q, err := c.Queue(t.Context(), "transient"); err != nil || !q.Running {
				t.Errorf("got %+v, %v", q, err)
			}
			expectStoredRights(t, c)
			expectStored(t, storedUser(t, cluster, "reader"), "durable", storedMessages)
			expectStoredWork(t, c)
			if strings.Contains(fixture, keptQueue) {
				expectKeptJobs(t, c)
				expectTimedMessages(t, c)
				expectKeyedQueue(t, c)
			}
		})
	}
}

func writeFixtures(t *testing.T, path string) {
	cluster := testkit.Start(t, testkit.Options{Secure: true, Configure: func(_ int, o *settings.Options) { o.DataDir = path }})
	c, ctx := cluster.Client(), t.Context()
	must(t, c.AddUser(ctx, client.UserConfig{Name: "keeper", Rights: bsonproto.Rights{Admin: []string{"*"}}, Secret: userSecret}))
	must(t, c.AddUser(ctx, client.UserConfig{Name: "reader", Rights: storedRights(), Secret: userSecret}))
	must(t, c.CreateQueue(ctx, client.QueueConfig{Name: "transient"}))
	store(t, c, "durable", triedMessages)
	must(t, c.SetValue(ctx, "durable", "colour", []byte("green")))
	work(t, c, triedMessages)
	p, err := c.Publisher(ctx, "durable")
	must(t, err)
	for i := triedMessages; i < storedMessages; i++ {
		must(t, p.Publish(ctx, []byte("k"), []byte(numbered(i))))
	}
	must(t, p.Close())
	testkit.Eventually(t, "the dead job is listed", func() bool {
		dead, err := c.DeadJobs(ctx, "durable", "workers")
		return err == nil && len(dead) == 1
	})
	writeKeptJobs(t, c)
	writeTimedMessages(t, c)
	writeKeyedQueue(t, c)
	must(t, os.CopyFS(path+"-crashed", os.DirFS(path)))
	cluster.Node(0).Stop()
	for _, name := range []string{"lock", "place.roq", "spare"} { // These are about this machine.
		must(t, errors.Join(os.RemoveAll(filepath.Join(path, name)), os.RemoveAll(filepath.Join(path+"-crashed", name))))
	}
}

// writeKeptJobs leaves a dead job, and one that is due for its second attempt, in a group that is paused.
func writeKeptJobs(t *testing.T, c *client.Client) {
	ctx := t.Context()
	must(t, c.CreateQueue(ctx, client.QueueConfig{Name: keptQueue, Storage: smallStorage()}))
	p, err := c.Publisher(ctx, keptQueue)
	must(t, err)
	must(t, errors.Join(p.Publish(ctx, []byte("job"), []byte("dead")), p.Publish(ctx, []byte("job"), []byte("retrying")), p.Flush(ctx)))
	must(t, c.Work(ctx, client.WorkerConfig{GroupConfig: keptGroup(), MaxJobs: 2}, func(_ context.Context, job *client.Job) ([]byte, error) {
		if string(job.Payload) == "dead" {
			return nil, client.Permanent(errors.New("it cannot be done"))
		}
		return nil, errors.New("not yet")
	}))
	passRetention(t, p)
	must(t, errors.Join(p.Close(), c.PauseGroup(ctx, keptQueue, "workers")))
}

func passRetention(t *testing.T, p *client.Publisher) {
	testkit.Eventually(t, "retention has deleted the first segment", func() bool {
		must(t, errors.Join(p.Publish(t.Context(), []byte("filler"), bytes.Repeat([]byte("f"), int(smallStorage().MaxBytes/4))), p.Flush(t.Context())))
		time.Sleep(time.Second) // Retention runs twice a second, and the fixture should stay small.
		segments, err := filepath.Glob(filepath.Join(*writeFixture, "queues", "*", "*", "000000000001.seg"))
		must(t, err)
		return len(segments) == 1 // That is that of the queue "durable".
	})
}

func expectKeptJobs(t *testing.T, c *client.Client) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	if q, err := c.Queue(ctx, keptQueue); err != nil || len(q.Groups) != 1 || !q.Groups[0].Paused {
		t.Errorf("got %+v, %v; want a group that is paused", q, err)
	}
	dead, err := c.DeadJobs(ctx, keptQueue, "workers")
	if err != nil || len(dead) != 1 || string(dead[0].Payload) != "dead" || dead[0].Attempts != 1 || dead[0].Error != "it cannot be done" {
		t.Errorf("the dead jobs are %+v, %v", dead, err)
	}
	_, err = c.RetryDead(ctx, keptQueue, "workers")
	must(t, errors.Join(err, c.ResumeGroup(ctx, keptQueue, "workers")))
	attempts := map[string]int{}
	must(t, c.Work(ctx, client.WorkerConfig{GroupConfig: keptGroup(), MaxJobs: 2}, func(_ context.Context, job *client.Job) ([]byte, error) {
		attempts[string(job.Payload)] = job.Attempt
		return nil, nil
	}))
	if want := map[string]int{"dead": 1, "retrying": 2}; !maps.Equal(attempts, want) {
		t.Errorf("the group has run %v, want %v", attempts, want)
	}
}

// timedMessage has its name as its payload, and in a header.
func timedMessage(name string, delay, ttl time.Duration) client.Outgoing {
	return client.Outgoing{Key: []byte("k"), Payload: []byte(name), Headers: client.Headers{"name": name}, Delay: delay, TTL: ttl}
}

// writeTimedMessages leaves two messages delayed. The queue is stopped, so they stay so however old the fixture gets.
func writeTimedMessages(t *testing.T, c *client.Client) {
	const delay = 12 * time.Second
	ctx, due := t.Context(), time.Now().Add(delay)
	must(t, c.CreateQueue(ctx, client.QueueConfig{Name: timedQueue, Storage: smallStorage()}))
	p, err := c.Publisher(ctx, timedQueue)
	must(t, err)
	must(t, p.PublishWith(ctx, timedMessage("carried", delay, 0)))
	passRetention(t, p)
	_, err = c.PurgeQueue(ctx, timedQueue, time.Now())
	must(t, err)
	for _, m := range []client.Outgoing{
		timedMessage("read", 0, 0), timedMessage("expired", 0, time.Nanosecond), timedMessage("released", time.Millisecond, 0),
		timedMessage("delayed", time.Until(due)+time.Second, 0),
	} {
		must(t, p.PublishWith(ctx, m))
	}
	must(t, p.Close())
	expectTimed(t, c, client.SubscriberConfig{From: client.FromStart}, "read", "released")
	expectTimed(t, c, client.SubscriberConfig{From: client.FromStart, Name: "ledger"}, "read")
	time.Sleep(time.Second) // The leader records its count of expired messages twice a second.
	must(t, c.StopQueue(ctx, timedQueue))
	if time.Now().After(due) {
		t.Fatal("the delayed messages were due before the queue had stopped: try again on a quiet machine")
	}
}

func expectTimedMessages(t *testing.T, c *client.Client) {
	t.Helper()
	must(t, c.StartQueue(t.Context(), timedQueue))
	testkit.Eventually(t, "the expired message is counted, although nobody has read the queue", func() bool {
		stats, err := c.Stats(t.Context(), timedQueue)
		return err == nil && stats.ExpiredMessages == 1
	})
	expectTimed(t, c, client.SubscriberConfig{From: client.FromStart}, "read", "released", "carried", "delayed")
	expectTimed(t, c, client.SubscriberConfig{Name: "ledger"}, "released", "carried", "delayed")
}

// expectTimed compares the first messages that a subscriber gets.
func expectTimed(t *testing.T, c *client.Client, config client.SubscriberConfig, want ...string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	config.Queue = timedQueue
	sub, err := c.SubscribeWith(ctx, config)
	must(t, err)
	var got []string
	for m, err := range sub.Messages(ctx) {
		must(t, err)
		if !maps.Equal(m.Headers(), timedMessage(string(m.Payload), 0, 0).Headers) {
			t.Errorf("%.32q has the headers %v", m.Payload, m.Headers())
		}
		if got = append(got, string(m.Payload)); len(got) == len(want) {
			break
		}
	}
	must(t, sub.Close())
	if !slices.Equal(got, want) {
		t.Errorf("with %+v, got %.32q, want %q", config, got, want)
	}
}

// work handles count of the group's jobs, and returns their payloads.
func work(t *testing.T, c *client.Client, count int) (payloads []string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	must(t, c.Work(ctx, client.WorkerConfig{GroupConfig: storedGroup()}, func(_ context.Context, job *client.Job) ([]byte, error) {
		if payloads = append(payloads, string(job.Payload)); len(payloads) == count {
			cancel()
		}
		if string(job.Payload) == numbered(deadMessage) {
			return nil, errors.New("it cannot be done")
		}
		return nil, nil
	}))
	return payloads
}

func expectStoredWork(t *testing.T, c *client.Client) {
	t.Helper()
	if values, err := c.Values(t.Context(), "durable"); err != nil || !reflect.DeepEqual(values, map[string][]byte{"colour": []byte("green")}) {
		t.Errorf("the values are %q, %v", values, err)
	}
	dead, err := c.DeadJobs(t.Context(), "durable", "workers")
	if err != nil || len(dead) != 1 || string(dead[0].Payload) != numbered(deadMessage) || dead[0].Attempts != 1 || dead[0].Error != "it cannot be done" {
		t.Errorf("the dead jobs are %+v, %v", dead, err)
	}
	var want []string
	for i := triedMessages; i < storedMessages; i++ {
		want = append(want, numbered(i))
	}
	if got := work(t, c, len(want)); !slices.Equal(got, want) {
		t.Errorf("the group goes on with %q, want %q", got, want)
	}
}

func expectStoredRights(t *testing.T, c *client.Client) {
	t.Helper()
	users, err := c.Users(t.Context())
	if err != nil || !slices.ContainsFunc(users, func(u bsonproto.User) bool { return u.Name == "reader" && reflect.DeepEqual(u.Rights, storedRights()) }) {
		t.Errorf("the users are %+v, %v", users, err)
	}
}

// storedUser logs in with the secret whose hash the fixture holds.
func storedUser(t *testing.T, cluster *testkit.Cluster, name string) *client.Client {
	t.Helper()
	user := cluster.Admin()
	user.User, user.Secret, user.Path = name, userSecret, filepath.Join(t.TempDir(), name+".creds")
	file, err := json.Marshal(user.CredentialsFile)
	must(t, err)
	must(t, os.WriteFile(user.Path, file, 0o600))
	return cluster.ClientAs(user)
}
