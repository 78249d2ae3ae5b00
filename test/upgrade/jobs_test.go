package upgrade_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/testkit"
)

const (
	jobQueue = "jobs"
	// largeJob is more than all the copies that the release makes, so it copies only the first group's.
	largeJob = 8<<20 + 1
	maxBytes = 20 << 20
)

// storedJobs is one host, whose jobs have keys that say what the release has left them as.
type storedJobs struct {
	*testkit.Cluster
	t *testing.T
	// writer is the client of the release's roqd.
	writer *client.Client
}

// The groups "early" and "late" are left with the same jobs. The first goes on at once after the upgrade, and the
// second only when retention has passed its jobs, and the host has restarted.
func TestTheReleasesJobsAreAllKept(t *testing.T) {
	t.Parallel()
	old := filepath.Join(needRelease(t), "roqd")
	for name, end := range map[string]func(*testkit.Node){"stopped": (*testkit.Node).Stop, "killed": (*testkit.Node).Kill} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := storedJobs{t: t, Cluster: testkit.Start(t, testkit.Options{Processes: true, Program: old, Configure: asRelease})}
			writer, err := s.ClientConfig().Connect(t.Context())
			must(t, err)
			s.writer = writer
			s.leaveJobs()
			end(s.Node(0))
			_ = writer.Close() // It may complain of the jobs that it holds.

			s.Node(0).SetProgram("")
			s.Node(0).Start()
			c := s.Client()
			s.expectDead("early")
			s.expectDead("late")
			s.expectRuns("early", map[string]int{"job.running": 2, "job.retrying": 2, "waiting": 1})
			testkit.Eventually(t, "the level has risen", func() bool {
				status, err := c.ClusterStatus(t.Context())
				return err == nil && status.Level == 2
			})
			s.passRetention(c, maxBytes)
			end(s.Node(0))
			s.Node(0).Start()

			s.expectRuns("late", map[string]int{"job.running": 2, "job.retrying": 2})
			s.expectRuns("retried", map[string]int{"job.trimmed": 1})
			for _, group := range []string{"early", "late"} {
				s.expectDead(group)
				_, err := c.RetryDead(t.Context(), jobQueue, group)
				must(t, err)
				s.expectRuns(group, map[string]int{"job.trimmed": 1, "job.dead": 1, "job.large": 1})
				s.awaitFigures(c, group, bsonproto.GroupStats{})
			}
		})
	}
}

// asRelease leaves out the flag that the release lacks.
func asRelease(_ int, o *settings.Options) { o.FoundAfter = settings.Defaults().FoundAfter }

func payloadOf(key string) []byte {
	if key == "job.large" {
		return bytes.Repeat([]byte("L"), largeJob)
	}
	return []byte("the payload of " + key)
}

func errorOf(key string, attempt int) error { return fmt.Errorf("attempt %d of %s", attempt, key) }

func (s storedJobs) leaveJobs() {
	c, ctx := s.writer, s.t.Context()
	const smallest = 64 << 10
	must(s.t, c.CreateQueue(ctx, client.QueueConfig{Name: jobQueue, Storage: &bsonproto.Storage{MaxBytes: smallest}}))
	groups := map[string][]string{"early": {"job.", "waiting"}, "late": {"job."}, "retried": {"job.trimmed"}}
	for name, prefixes := range groups {
		must(s.t, c.CreateGroup(ctx, client.GroupConfig{Queue: jobQueue, Name: name, Prefixes: prefixes, MaxAttempts: 2, AckTimeout: time.Minute}))
	}
	s.publish("job.trimmed")
	for name := range groups {
		stop := s.startOldWorker(name)
		s.awaitDead(name, 1)
		stop()
	}
	s.passRetention(c, smallest)
	_, err := c.RetryDead(ctx, jobQueue, "retried")
	must(s.t, err)

	must(s.t, c.SetStorage(ctx, jobQueue, bsonproto.Storage{MaxBytes: maxBytes}))
	s.publish("job.running", "job.done", "job.dead", "job.large")
	for _, name := range []string{"early", "late"} {
		s.startOldWorker(name)
		s.awaitDead(name, 3)
	}
	s.publish("job.retrying", "waiting")
	s.awaitFigures(c, "early", bsonproto.GroupStats{Waiting: 2, InFlight: 1, Dead: 3})
	s.awaitFigures(c, "late", bsonproto.GroupStats{Waiting: 1, InFlight: 1, Dead: 3})
	s.publish("other") // Its confirm says that all before it is on the disk.
}

func (s storedJobs) publish(keys ...string) {
	pub, err := s.writer.Publisher(s.t.Context(), jobQueue)
	must(s.t, err)
	for _, key := range keys {
		must(s.t, pub.Publish(s.t.Context(), []byte(key), payloadOf(key)))
	}
	must(s.t, pub.Close())
}

// startOldWorker has two slots, which the running and the retrying job take for good.
func (s storedJobs) startOldWorker(group string) (stop func()) {
	ctx, cancel := context.WithCancel(s.t.Context())
	var worker sync.WaitGroup
	worker.Go(func() {
		config := client.WorkerConfig{GroupConfig: client.GroupConfig{Queue: jobQueue, Name: group}, Concurrency: 2}
		// It ends with an error when its client closes. Any other shows in the jobs.
		_ = s.writer.Work(ctx, config, func(connected context.Context, job *client.Job) ([]byte, error) {
			err := client.RetryAfter(time.Millisecond, errorOf(string(job.Key), job.Attempt))
			switch string(job.Key) {
			case "job.done":
				return nil, nil
			case "job.retrying":
				job.Nack(err)
				<-connected.Done()
			case "job.running":
				<-connected.Done()
			}
			return nil, err
		})
	})
	s.t.Cleanup(func() {
		_ = s.writer.Close() // If the test has failed, this frees the handlers.
		worker.Wait()
	})
	return func() {
		cancel()
		worker.Wait()
	}
}

func (s storedJobs) awaitDead(group string, count int) {
	s.t.Helper()
	testkit.Eventually(s.t, fmt.Sprintf("%d jobs of %s are dead", count, group), func() bool {
		dead, err := s.writer.DeadJobs(s.t.Context(), jobQueue, group)
		return err == nil && len(dead) == count
	})
}

func (s storedJobs) awaitFigures(c *client.Client, group string, want bsonproto.GroupStats) {
	s.t.Helper()
	must(s.t, testkit.Poll(s.t.Context(), 50*time.Millisecond, 30*time.Second, fmt.Sprintf("%s has %+v", group, want), func(ctx context.Context) error {
		stats, err := c.Stats(ctx, jobQueue)
		if err == nil && !slices.ContainsFunc(stats.Groups, func(g bsonproto.GroupStats) bool {
			return g.Name == group && g.Waiting == want.Waiting && g.InFlight == want.InFlight && g.Dead == want.Dead
		}) {
			return fmt.Errorf("the figures are %+v", stats.Groups)
		}
		return err
	}))
}

// passRetention publishes messages that are no jobs, until retention has deleted all before them.
func (s storedJobs) passRetention(c *client.Client, limit int) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), time.Minute)
	defer cancel()
	pub, err := c.Publisher(ctx, jobQueue)
	must(s.t, err)
	key := fmt.Appendf(nil, "filler %d", limit)
	for range 16 {
		// The queue is full until its groups have recorded that they skip these.
		must(s.t, testkit.Poll(ctx, 100*time.Millisecond, 30*time.Second, "a message is stored", func(ctx context.Context) error {
			return errors.Join(pub.Publish(ctx, key, make([]byte, limit/10)), pub.Flush(ctx))
		}))
	}
	must(s.t, pub.Close())
	testkit.Eventually(s.t, "retention has passed the jobs", func() bool {
		sub, err := c.SubscribeWith(ctx, client.SubscriberConfig{Queue: jobQueue, From: client.FromStart})
		must(s.t, err)
		defer sub.Close()
		for m, err := range sub.Messages(ctx) {
			return err == nil && bytes.Equal(m.Key, key)
		}
		return false
	})
}

func (s storedJobs) expectDead(group string) {
	s.t.Helper()
	dead, err := s.Client().DeadJobs(s.t.Context(), jobQueue, group)
	must(s.t, err)
	var keys []string
	for _, job := range dead {
		key := string(job.Key)
		keys = append(keys, key)
		if !bytes.Equal(job.Payload, payloadOf(key)) || job.Attempts != 2 || job.Error != errorOf(key, 2).Error() {
			s.t.Errorf("%s of %s is %.32q, after %d attempts, with the error %q", key, group, job.Payload, job.Attempts, job.Error)
		}
	}
	if want := []string{"job.trimmed", "job.dead", "job.large"}; !slices.Equal(keys, want) {
		s.t.Errorf("the dead jobs of %s are %q, want %q", group, keys, want)
	}
}

// expectRuns does as many jobs as it expects, and compares their attempts by key.
func (s storedJobs) expectRuns(group string, want map[string]int) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), 30*time.Second)
	defer cancel()
	got := map[string]int{}
	config := client.WorkerConfig{GroupConfig: client.GroupConfig{Queue: jobQueue, Name: group}, MaxJobs: len(want)}
	must(s.t, s.Client().Work(ctx, config, func(_ context.Context, job *client.Job) ([]byte, error) {
		got[string(job.Key)] = job.Attempt
		if !bytes.Equal(job.Payload, payloadOf(string(job.Key))) {
			s.t.Errorf("%s of %s is %.32q", job.Key, group, job.Payload)
		}
		return nil, nil
	}))
	if !maps.Equal(got, want) {
		s.t.Errorf("%s has run %v, want %v", group, got, want)
	}
}
