package simulation

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/testkit/memnet"
)

const (
	queueName, groupName = "jobs", "workers"
	mebibyte             = 1 << 20
)

// sized returns the full size if ROQ_TEST_LONG is 1.
func sized(short, full int) int {
	if os.Getenv("ROQ_TEST_LONG") == "1" {
		return full
	}
	return short
}

// jobRig is a simulated cluster with one group, whose jobs are numbered from 0.
type jobRig struct {
	*testkit.Cluster
	t      *testing.T
	client *client.Client
	// published is the next job's number.
	published int

	mu sync.Mutex
	// successes has, for each job, how often a handler has returned nil.
	successes map[int]int
}

// simulateJobs runs test on as many hosts as the queue has replicas.
func simulateJobs(t *testing.T, storage bsonproto.Storage, group client.GroupConfig, test func(*jobRig)) {
	t.Parallel()
	options := testkit.Options{
		Hosts: storage.Replicas, GCMs: storage.Replicas,
		Configure: func(_ int, o *settings.Options) { o.RebuildAfter = 2 * time.Second },
	}
	testkit.Simulate(t, options, func(t *testing.T, c *testkit.Cluster) {
		r := &jobRig{Cluster: c, t: t, client: c.Client(), successes: map[int]int{}}
		r.must(r.client.CreateQueue(t.Context(), client.QueueConfig{Name: queueName, NoPlainPorts: true, Storage: &storage}))
		group.Queue, group.Name = queueName, groupName
		r.must(r.client.CreateGroup(t.Context(), group))
		r.awaitVoters()
		test(r)
	})
}

func (r *jobRig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// slowLinks keeps each packet on its way for so long.
func (r *jobRig) slowLinks(delay time.Duration) {
	for _, to := range r.Hosts() {
		r.Network().SetLink(r.ClientAddr(), to.Machine().Addr, memnet.Link{Delay: delay})
		for _, from := range r.Hosts() {
			if from != to {
				r.Network().SetLink(from.Machine().Addr, to.Machine().Addr, memnet.Link{Delay: delay})
			}
		}
	}
}

func numbered(number, size int) []byte {
	return bytes.Repeat(binary.BigEndian.AppendUint64(nil, uint64(number)), size/8)
}

func numberOf(payload []byte) int { return int(binary.BigEndian.Uint64(payload)) }

// longError has 1 KiB, and differs for each job.
func longError(number int) error {
	return errors.New(strings.Repeat(fmt.Sprintf("job %010d; ", number), 64))
}

// publish returns when so many more jobs are confirmed.
func (r *jobRig) publish(count, size int) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), time.Minute)
	defer cancel()
	pub, err := r.client.Publisher(ctx, queueName)
	r.must(err)
	for range count {
		r.must(pub.Publish(ctx, []byte("job"), numbered(r.published, size)))
		r.published++
	}
	r.must(errors.Join(pub.Flush(ctx), pub.Close()))
}

// work runs a worker until stop is called, or the test ends.
func (r *jobRig) work(handle func(number int) error) (stop func()) {
	ctx, cancel := context.WithCancel(r.t.Context())
	var worker sync.WaitGroup
	worker.Go(func() {
		config := client.WorkerConfig{GroupConfig: client.GroupConfig{Queue: queueName, Name: groupName}, Concurrency: 64}
		err := r.client.Work(ctx, config, func(_ context.Context, job *client.Job) ([]byte, error) {
			number := numberOf(job.Payload)
			err := handle(number)
			r.mu.Lock()
			defer r.mu.Unlock()
			if err == nil {
				r.successes[number]++
			}
			return nil, err
		})
		if err != nil {
			r.t.Errorf("the worker has ended: %v", err)
		}
	})
	r.t.Cleanup(worker.Wait)
	return func() {
		cancel()
		worker.Wait()
	}
}

func succeed(int) error { return nil }

// failBelow fails the jobs with numbers below end.
func failBelow(end int) func(int) error {
	return func(number int) error {
		if number < end {
			return longError(number)
		}
		return nil
	}
}

func (r *jobRig) await(what string, check func(context.Context) error) {
	r.t.Helper()
	r.must(testkit.Poll(r.t.Context(), 100*time.Millisecond, time.Minute, what, check))
}

// awaitGroup waits until the group has so many waiting and dead jobs, and none in flight.
func (r *jobRig) awaitGroup(waiting, dead int) {
	r.t.Helper()
	time.Sleep(2 * time.Second) // The figures are renewed once a second.
	r.await(fmt.Sprintf("%d jobs are waiting and %d dead", waiting, dead), func(ctx context.Context) error {
		stats, err := r.client.Stats(ctx, queueName)
		if err != nil || stats.Unknown || len(stats.Groups) != 1 {
			return errors.Join(err, errors.New("the figures are not known"))
		}
		if g := stats.Groups[0]; g.Waiting != int64(waiting) || g.Dead != int64(dead) || g.InFlight != 0 {
			return fmt.Errorf("the figures are %+v", g)
		}
		return nil
	})
}

// awaitVoters waits until the queue is healthy and all its replicas vote.
func (r *jobRig) awaitVoters() {
	r.t.Helper()
	r.await("all replicas vote", func(ctx context.Context) error {
		q, err := r.client.Queue(ctx, queueName)
		if err != nil || q.Health != bsonproto.HealthOK {
			return errors.Join(err, fmt.Errorf("the queue is %s: %s", q.Health, q.Reason))
		}
		x := q.Exchanges[0]
		if len(x.Replicas) != len(r.Hosts()) || slices.ContainsFunc(x.Replicas, func(r bsonproto.Replica) bool { return r.State != bsonproto.ReplicaVoting }) {
			return fmt.Errorf("the replicas are %v", x.Replicas)
		}
		return nil
	})
}

func (r *jobRig) restartAll() {
	r.StopAll()
	for _, n := range r.Hosts() {
		n.Launch()
	}
	r.awaitVoters()
}

// expectDone fails the test unless each job from first on has succeeded once, and no other has.
func (r *jobRig) expectDone(first int) {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	for number := first; number < r.published; number++ {
		if r.successes[number] != 1 {
			r.t.Fatalf("job %d of %d has succeeded %d times", number, r.published, r.successes[number])
		}
	}
	if len(r.successes) != r.published-first {
		r.t.Fatalf("%d jobs have succeeded, want %d", len(r.successes), r.published-first)
	}
}

// expectDead fails the test unless the dead jobs are the first count, each with its payload and its error.
func (r *jobRig) expectDead(count, size int) {
	r.t.Helper()
	number := 0
	for job, err := range r.client.DeadJobsAfter(r.t.Context(), queueName, groupName, client.JobID{}, 0) {
		r.must(err)
		if !bytes.Equal(job.Payload, numbered(number, size)) || job.Error != longError(number).Error() {
			r.t.Fatalf("dead job %d is %.16q, with the error %.64q", number, job.Payload, job.Error)
		}
		number++
	}
	if number != count {
		r.t.Fatalf("%d jobs are dead, want %d", number, count)
	}
}

func (r *jobRig) retryDead(want int) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), time.Minute)
	defer cancel()
	if count, err := r.client.RetryDead(ctx, queueName, groupName); err != nil || count != want {
		r.t.Fatalf("the retry covered %d of %d jobs: %v", count, want, err)
	}
}

// oldestStored returns the number of the oldest message that retention has left.
func (r *jobRig) oldestStored() int {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), 10*time.Second)
	defer cancel()
	sub, err := r.client.SubscribeWith(ctx, client.SubscriberConfig{Queue: queueName, From: client.FromStart})
	r.must(err)
	defer sub.Close()
	for m, err := range sub.Messages(ctx) {
		r.must(err)
		return numberOf(m.Payload)
	}
	return r.published
}
