package hostmgr_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/storage/vfs"
	"github.com/roq-go/roq/internal/testkit"
)

// The queue q of these tests has segments of 256 KiB, and messages of 8 KiB, each in a batch of its own.
const (
	paddedBytes = 8 << 10
	limitBytes  = 2 << 20
)

func padded(i int) []byte { return fmt.Appendf(nil, "%-*s", paddedBytes, numbered(i)) }

func publishPadded(t *testing.T, c *client.Client, from, to int) {
	t.Helper()
	p, err := c.Publisher(t.Context(), "q")
	must(t, err)
	for i := from; i < to; i++ {
		must(t, errors.Join(p.Publish(t.Context(), nil, padded(i)), p.Flush(t.Context())))
		time.Sleep(time.Millisecond) // In simulated time, this lets every replica store the message before the next.
	}
	must(t, p.Close())
}

// storeSegments creates q with 100 messages, and waits until the hosts have them all. No replica falls behind, so
// all start their segments at the same messages.
func storeSegments(t *testing.T, c *client.Client, hosts ...*testkit.Node) {
	t.Helper()
	storage := bsonproto.Storage{Replicas: len(hosts), MaxBytes: limitBytes}
	must(t, c.CreateQueue(t.Context(), client.QueueConfig{Name: "q", Host: hosts[0].Name(), Storage: &storage}))
	publishPadded(t, c, 0, 1)
	for _, n := range hosts {
		awaitHolds(t, n, 0)
	}
	publishPadded(t, c, 1, 100)
	for _, n := range hosts {
		awaitHolds(t, n, 99)
	}
}

func awaitHolds(t *testing.T, n *testkit.Node, message int) {
	t.Helper()
	testkit.Eventually(t, n.Name()+" holds "+numbered(message), func() bool {
		path, _ := segmentWith(t, n, string(padded(message)))
		return path != ""
	})
}

// expectPadded reads from the start up to a message, and wants a gap for exactly those that are lost.
func expectPadded(t *testing.T, c *client.Client, end int, lost ...int) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	sub, err := c.SubscribeWith(ctx, client.SubscriberConfig{Queue: "q", From: client.FromStart})
	must(t, err)
	next := 0
	var missed []int
	for m, err := range sub.Messages(ctx) {
		if gap, is := errors.AsType[*client.Gap](err); is && !gap.Unknown {
			for range gap.Dropped {
				missed, next = append(missed, next), next+1
			}
		} else if err != nil || !bytes.Equal(m.Payload, padded(next)) {
			t.Fatalf("message %d: got %.20q, %v", next, m.Payload, err)
		} else {
			next++
		}
		if next >= end {
			break
		}
	}
	if next != end || !slices.Equal(missed, lost) {
		t.Fatalf("read up to %d of %d, with gaps for %v", next, end, missed)
	}
	must(t, sub.Close())
}

// expectJobs works in the group g until each message before end has been a job, but for those excepted.
func expectJobs(t *testing.T, c *client.Client, end int, except ...int) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	var mu sync.Mutex
	left := map[string]bool{}
	for i := range end {
		if !slices.Contains(except, i) {
			left[numbered(i)] = true
		}
	}
	must(t, c.Work(ctx, client.WorkerConfig{GroupConfig: client.GroupConfig{Queue: "q", Name: "g"}}, func(_ context.Context, job *client.Job) ([]byte, error) {
		mu.Lock()
		defer mu.Unlock()
		delete(left, strings.TrimSpace(string(job.Payload)))
		if len(left) == 0 {
			cancel()
		}
		return nil, nil
	}))
	if len(left) > 0 {
		t.Fatalf("%d messages never became jobs", len(left))
	}
}

func awaitThreeVoters(t *testing.T, c *client.Client) {
	t.Helper()
	testkit.Eventually(t, "three replicas vote", func() bool {
		q, err := c.Queue(t.Context(), "q")
		return err == nil && len(q.Exchanges[0].Replicas) == 3 &&
			!slices.ContainsFunc(q.Exchanges[0].Replicas, func(r bsonproto.Replica) bool { return r.State != bsonproto.ReplicaVoting })
	})
}

func awaitEvent(t *testing.T, c *client.Client, text string) {
	t.Helper()
	testkit.Eventually(t, "an event says "+text, func() bool {
		events, err := c.Events(t.Context())
		return err == nil && slices.ContainsFunc(events, func(e bsonproto.Event) bool { return strings.Contains(e.Text, text) })
	})
}

// simulateThree runs a test on three hosts, whose GCM runs apart from them.
func simulateThree(t *testing.T, test func(*testing.T, *client.Client, []*testkit.Node)) {
	options := testkit.Options{Hosts: 3, SeparateGCM: true, Configure: func(_ int, o *settings.Options) { o.RebuildAfter = 3 * time.Second }}
	testkit.Simulate(t, options, func(t *testing.T, cluster *testkit.Cluster) {
		test(t, cluster.Client(), []*testkit.Node{cluster.Node(0), cluster.Node(1), cluster.Node(2)})
	})
}

func TestADamagedLeaderBesideAWipedHostHealsByItself(t *testing.T) {
	t.Parallel()
	simulateThree(t, func(t *testing.T, c *client.Client, hosts []*testkit.Node) {
		storeSegments(t, c, hosts...)
		hosts[2].Stop()
		hosts[2].Wipe()
		path := flip(t, hosts[0], 5)
		hosts[2].Start()
		awaitHolds(t, hosts[2], 99)
		awaitThreeVoters(t, c)
		awaitHolds(t, hosts[0], 5)
		if repaired, _ := segmentWith(t, hosts[0], numbered(5)); repaired != path {
			t.Errorf("%s was replaced by %s", path, repaired)
		}
		publishPadded(t, c, 100, 101)
		expectPadded(t, c, 101)
		awaitEvent(t, c, "repaired the replica of Exchange 1 on "+hosts[0].Name())
	})
}

func TestReadersAndGroupsWaitForRepairsOfEveryReplica(t *testing.T) {
	t.Parallel()
	for name, read := range map[string]func(*testing.T, *client.Client, int, ...int){"subscriber": expectPadded, "group": expectJobs} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			simulateThree(t, func(t *testing.T, c *client.Client, hosts []*testkit.Node) {
				storeSegments(t, c, hosts...)
				for _, n := range hosts {
					n.Stop()
				}
				for i, n := range hosts {
					flip(t, n, 99-i) // in the active segment
					path, _ := segmentWith(t, n, numbered(1+34*i))
					truncate(t, n, path, int64(i)*100_000)
				}
				for _, n := range hosts {
					n.Launch()
				}
				flip(t, hosts[0], 60) // only a read can find these
				flip(t, hosts[2], 20)
				read(t, c, 100)
				awaitThreeVoters(t, c)
			})
		})
	}
}

func TestTheScrubFindsWhatNobodyReads(t *testing.T) {
	t.Parallel()
	simulateThree(t, func(t *testing.T, c *client.Client, hosts []*testkit.Node) {
		storeSegments(t, c, hosts...)
		hosts[1].Stop()
		flip(t, hosts[1], 40)
		hosts[1].Start()
		awaitHolds(t, hosts[1], 40)
	})
}

func TestRetentionPassesDamageInALoneReplica(t *testing.T) {
	t.Parallel()
	testkit.Simulate(t, testkit.Options{}, func(t *testing.T, cluster *testkit.Cluster) {
		c, n := cluster.Client(), cluster.Node(0)
		storeSegments(t, c, n)
		n.Stop()
		path := flip(t, n, 0)
		n.Start()
		publishPadded(t, c, 100, 400)
		testkit.Eventually(t, "the damaged segment is gone", func() bool {
			return !vfs.Exists(diskOf(n), path)
		})
	})
}
