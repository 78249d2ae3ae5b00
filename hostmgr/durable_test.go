package hostmgr_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/storage/vfs"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

func numbered(i int) string { return fmt.Sprintf("message %03d", i) }

// store creates a durable queue that holds count messages, each in a batch of its own.
func store(t *testing.T, c *client.Client, queue string, count int) {
	t.Helper()
	const century = 100 * 365 * 24 * time.Hour
	must(t, c.CreateQueue(t.Context(), client.QueueConfig{Name: queue, Storage: &bsonproto.Storage{MaxAgeMillis: century.Milliseconds()}}))
	p, err := c.Publisher(t.Context(), queue)
	must(t, err)
	for i := range count {
		must(t, errors.Join(p.Publish(t.Context(), []byte("k"), []byte(numbered(i))), p.Flush(t.Context())))
	}
	must(t, p.Close())
}

func expectStored(t *testing.T, c *client.Client, queue string, count int) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	sub, err := c.SubscribeWith(ctx, client.SubscriberConfig{Queue: queue, From: client.FromStart})
	must(t, err)
	got := 0
	for m, err := range sub.Messages(ctx) {
		if err != nil || string(m.Payload) != numbered(got) {
			t.Fatalf("message %d: got %q, %v", got, m.Payload, err)
		}
		got++
		if got == count {
			must(t, sub.Close())
			return
		}
	}
	t.Fatalf("got %d of %d messages", got, count)
}

func TestAReplicaWithoutItsVoteIsRebuiltFromTheOthers(t *testing.T) {
	t.Parallel()
	testkit.Simulate(t, testkit.Options{Hosts: 3}, func(t *testing.T, cluster *testkit.Cluster) {
		c, n := cluster.Client(), cluster.Node(2)
		store(t, c, "q", 50)
		testkit.Eventually(t, "this replica has all messages too", func() bool { // a confirm needs only the other two
			path, _ := segmentWith(t, n, numbered(49))
			return path != ""
		})
		n.Stop()
		path, _ := segmentWith(t, n, numbered(5))
		must(t, diskOf(n).Remove(filepath.Join(filepath.Dir(path), "vote.state")))
		n.Launch()
		testkit.Eventually(t, "three replicas vote, and the damaged one is deleted", func() bool {
			q, err := c.Queue(t.Context(), "q")
			must(t, err)
			replicas := q.Exchanges[0].Replicas
			return !vfs.Exists(diskOf(n), path) && len(replicas) == 3 &&
				!slices.ContainsFunc(replicas, func(r bsonproto.Replica) bool { return r.State != bsonproto.ReplicaVoting })
		})
		expectStored(t, c, "q", 50)
	})
}

func TestAFullDiskRefusesPublishes(t *testing.T) {
	t.Parallel()
	testkit.Simulate(t, testkit.Options{}, func(t *testing.T, cluster *testkit.Cluster) {
		c, n := cluster.Client(), cluster.Node(0)
		store(t, c, "q", 3)
		restart := func(reserve int64) {
			n.Stop()
			n.Configure(func(o *settings.Options) { o.DiskReserve = reserve })
			n.Launch()
		}
		restart(1 << 60)
		p, err := c.Publisher(t.Context(), "q")
		must(t, err)
		publish := func() error {
			return errors.Join(p.Publish(t.Context(), nil, []byte(numbered(3))), p.Flush(t.Context()))
		}
		if err := publish(); !errors.Is(err, client.ErrNoRoom) || !strings.Contains(err.Error(), "is full") || n.IsReady() {
			t.Fatalf("got %v, ready: %v", err, n.IsReady())
		}
		restart(1)
		must(t, publish())
		expectStored(t, c, "q", 4)
	})
}

func TestPlainSocketsUseADurableQueue(t *testing.T) {
	t.Parallel()
	c := testkit.Start(t, testkit.Options{Hosts: 3}).Client()
	store(t, c, "q", 2)
	q, err := c.Queue(t.Context(), "q")
	must(t, err)
	sub, err := wire.Dialer{}.Dial(t.Context(), q.Exchanges[0].Back, zmtp.Sub)
	must(t, err)
	defer sub.Close()
	must(t, sub.Send([]byte("\x01b")))
	testkit.Eventually(t, "the subscriber is attached", func() bool {
		stats, err := c.Stats(t.Context(), "q")
		return err == nil && stats.Subscribers == 1
	})
	push, err := wire.Dialer{}.Dial(t.Context(), q.Exchanges[0].Front, zmtp.Push)
	must(t, err)
	defer push.Close()
	must(t, errors.Join(push.Send([]byte("a"), []byte("id"), []byte(numbered(2))), push.Send([]byte("b"), []byte(numbered(3)))))
	frames, err := sub.Receive(1 << 10)
	if got := string(bytes.Join(frames, []byte("|"))); err != nil || got != "b||"+numbered(3) {
		t.Errorf("got %q, %v", got, err)
	}
	expectStored(t, c, "q", 4)
}

func TestARestoreKeepsAQueueThatIsNewerThanTheBackup(t *testing.T) {
	t.Parallel()
	testkit.Simulate(t, testkit.Options{SeparateGCM: true}, func(t *testing.T, cluster *testkit.Cluster) {
		c, gcm := cluster.Client(), cluster.GCMNode()
		store(t, c, "old", 3)
		backup, err := c.Backup(t.Context())
		must(t, err)
		store(t, c, "new", 4)

		gcm.Stop()
		gcm.Wipe()
		restoreFrom(t, gcm, backup)
		gcm.Start()
		testkit.Eventually(t, "the newer queue is adopted", func() bool {
			_, err := c.Queue(t.Context(), "new")
			return err == nil
		})
		expectStored(t, c, "old", 3)
		expectStored(t, c, "new", 4)
	})
}

func TestAHostOutlastsAStrangerAtItsGCMsAddress(t *testing.T) {
	t.Parallel()
	cluster := testkit.Start(t, testkit.Options{SeparateGCM: true})
	store(t, cluster.Client(), "q", 1)
	// The publisher must not reach the stranger, which would rightly tell it that it has no such queue.
	var replaced atomic.Bool
	gcm, config := cluster.GCMNode(), cluster.ClientConfig()
	config.Dial = func(ctx context.Context, addr string) (net.Conn, error) {
		if replaced.Load() && addr == gcm.LookupAddr() {
			return nil, syscall.ECONNREFUSED
		}
		return new(net.Dialer).DialContext(ctx, "tcp", addr)
	}
	c, err := config.Connect(t.Context())
	must(t, err)
	defer func() { must(t, c.Close()) }()
	p, err := c.Publisher(t.Context(), "q")
	must(t, err)
	gcm.Stop()
	replaced.Store(true)
	gcm.Wipe()
	// The stranger's cluster is founded elsewhere, and is in use: an unused one would give way.
	stranger := testkit.Start(t, testkit.Options{Configure: func(_ int, o *settings.Options) { o.DataDir = gcm.Options().DataDir }})
	must(t, stranger.Client().CreateQueue(t.Context(), client.QueueConfig{Name: "other"}))
	stranger.Node(0).Stop()
	gcm.Start()
	testkit.Eventually(t, "the host is refused", func() bool { return strings.Contains(cluster.Node(0).Log(), "a GCM refuses this host") })
	must(t, errors.Join(p.Publish(t.Context(), nil, []byte(numbered(1))), p.Close()))
}

func TestAMessageOutlastsTheLimitThatLetItIn(t *testing.T) {
	t.Parallel()
	large := bytes.Repeat([]byte("x"), 5<<20)
	cluster := testkit.Start(t, testkit.Options{Configure: func(_ int, o *settings.Options) { o.MaxMessage = int64(len(large)) }})
	c, n := cluster.Client(), cluster.Node(0)
	store(t, c, "q", 0)
	p, err := c.Publisher(t.Context(), "q")
	must(t, err)
	must(t, errors.Join(p.Publish(t.Context(), nil, large), p.Close()))
	n.Stop()
	n.Configure(func(o *settings.Options) { o.MaxMessage = 1000 })
	n.Start()

	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	working, done := context.WithCancel(ctx)
	defer done()
	must(t, c.Work(working, client.WorkerConfig{GroupConfig: client.GroupConfig{Queue: "q", Name: "g"}}, func(_ context.Context, job *client.Job) ([]byte, error) {
		if bytes.Equal(job.Payload, large) {
			done()
		}
		return nil, nil
	}))
	must(t, ctx.Err()) // else no worker got it
	sub, err := c.SubscribeWith(ctx, client.SubscriberConfig{Queue: "q", From: client.FromStart})
	must(t, err)
	for m, err := range sub.Messages(ctx) {
		if err != nil || !bytes.Equal(m.Payload, large) {
			t.Fatalf("got %d bytes, %v", len(m.Payload), err)
		}
		must(t, sub.Close())
		return
	}
	t.Fatal("the message did not arrive")
}
