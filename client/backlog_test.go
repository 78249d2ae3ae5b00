package client_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

// keyTurns is a handler for jobs that are numbered within their ordering key, which is the first part of their key.
// It fails the test at any that comes out of turn. The jobs of keys that begin with "bad" fail until mended is set.
type keyTurns struct {
	t      testing.TB
	mended atomic.Bool
	// takes is how long each job runs.
	takes time.Duration
	// done counts the jobs that have succeeded, once each.
	done atomic.Int64

	mu      sync.Mutex
	next    map[string]uint32
	running map[string]bool
	// published has the number of each key's next job.
	published map[string]uint32
}

func newKeyTurns(t testing.TB) *keyTurns {
	return &keyTurns{t: t, next: map[string]uint32{}, running: map[string]bool{}, published: map[string]uint32{}}
}

// publish publishes count jobs of a size, whose ordering keys are what keyOf returns.
func (k *keyTurns) publish(c *client.Client, count, size int, keyOf func(n int) string) {
	k.t.Helper()
	p, err := c.Publisher(k.t.Context(), queue)
	must(k.t, err)
	payload := make([]byte, size)
	for n := range count {
		key := keyOf(n)
		binary.BigEndian.PutUint32(payload, k.published[key])
		k.published[key]++
		if err := p.Publish(k.t.Context(), append([]byte(key), '.', 'a'+byte(n%3)), payload); err != nil {
			k.t.Fatal(err)
		}
	}
	must(k.t, p.Close())
}

func (k *keyTurns) handle(_ context.Context, job *client.Job) ([]byte, error) {
	key, _, _ := strings.Cut(string(job.Key), ".")
	n := binary.BigEndian.Uint32(job.Payload)
	k.mu.Lock()
	if next := k.next[key]; k.running[key] || n != next && n+1 != next { // A crash may repeat the last job.
		k.t.Errorf("job %d of %s came where %d was due; another was running: %v", n, key, next, k.running[key])
	}
	k.running[key] = true
	k.mu.Unlock()
	time.Sleep(k.takes)
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.running, key)
	if strings.HasPrefix(key, "bad") && !k.mended.Load() {
		return nil, errors.New("it is down")
	}
	if n >= k.next[key] {
		k.next[key] = n + 1
		k.done.Add(1)
	}
	return nil, nil
}

// await waits for so many jobs to be done, as long as there is progress.
func (k *keyTurns) await(jobs int) {
	k.t.Helper()
	for done, since := k.done.Load(), time.Now(); done < int64(jobs); time.Sleep(10 * time.Millisecond) {
		if now := k.done.Load(); now > done {
			done, since = now, time.Now()
		} else if time.Since(since) > time.Minute {
			k.t.Fatalf("%d jobs of %d are done", done, jobs)
		}
	}
}

func orderedWorker(concurrency int) client.WorkerConfig {
	return client.WorkerConfig{
		GroupConfig: client.GroupConfig{Ordered: true, MaxAttempts: 1000, MaxBackoff: time.Second, AckTimeout: 10 * time.Second}, Concurrency: concurrency,
	}
}

func awaitBacklog(t *testing.T, c *client.Client, waiting, heldKeys int64) {
	t.Helper()
	awaitGroup(t, c, fmt.Sprintf("%d jobs wait, and %d keys are held", waiting, heldKeys), func(s client.GroupStats) bool {
		return s.Waiting == waiting && s.HeldKeys == heldKeys
	})
}

// halfBad gives every other job to one of so many failing keys, and the rest to ten that work.
func halfBad(keys int) func(int) string {
	return func(n int) string {
		if n%2 == 0 {
			return fmt.Sprint("bad", n/2%keys)
		}
		return fmt.Sprint("good", n/2%10)
	}
}

func TestEachKeysJobsRunInOrderWhileWorkersAndLeadersChange(t *testing.T) {
	t.Parallel()
	simulateKeyedQueue(t, testkit.Options{Hosts: 3, GCMs: 3}, client.Storage{}, client.Keyed{Parts: 1}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		const jobs = 1200
		k, random := newKeyTurns(t), rand.New(rand.NewPCG(1, 2))
		k.takes = 200 * time.Millisecond
		k.publish(c, jobs, 4, func(int) string { return fmt.Sprint("k", random.IntN(1+random.IntN(40))) })
		startWorker(t, c, orderedWorker(3), k.handle)
		for i := range 6 {
			passing := startWorker(t, c, orderedWorker(1+10*i), k.handle)
			k.await(min(int(k.done.Load())+30, jobs))
			if node := cluster.Node(i % 3); i < 3 {
				node.Kill()
				time.Sleep(3 * time.Second)
				node.Start()
			} else {
				node.Stop()
				node.Start()
			}
			k.await(min(int(k.done.Load())+10, jobs))
			passing.stopAndWait(t)
		}
		k.await(jobs)
		awaitJobsDone(t, c, 0)
	})
}

func TestABacklogOutlivesRetentionARestartAndAnExport(t *testing.T) {
	t.Parallel()
	storage := client.Storage{MaxBytes: 4 << 20, MaxAgeMillis: 5000}
	simulateKeyedQueue(t, testkit.Options{}, storage, client.Keyed{Parts: 1}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		const held, passing = 1500, 120
		k := newKeyTurns(t)
		w := startWorker(t, c, orderedWorker(20), k.handle)
		k.publish(c, 2*held, 1000, halfBad(3))
		// Until the group has come this far, these count toward the limit.
		k.await(held)
		awaitBacklog(t, c, held, 3)
		for range 6 { // Three times the limit passes the backlog.
			k.publish(c, passing/6, 100<<10, func(n int) string { return fmt.Sprint("good", n%10) })
			time.Sleep(time.Second)
		}
		k.await(held + passing)
		awaitBacklog(t, c, held, 3)
		awaitUndelayed(t, c, queue, 0)
		restartAll(cluster)
		awaitBacklog(t, c, held, 3)
		w.stopAndWait(t)

		var file bytes.Buffer
		_, err := c.ExportQueue(t.Context(), queue, &file, nil)
		must(t, err)
		if file.Len() > 2*held*1000 {
			t.Errorf("the log still holds %d bytes", file.Len())
		}
		must(t, c.RemoveQueue(t.Context(), queue))
		_, err = c.ImportQueue(t.Context(), client.ImportConfig{Queue: queue}, &file)
		must(t, err)
		k.mended.Store(true)
		startWorker(t, c, orderedWorker(20), k.handle)
		k.await(2*held + passing)
		awaitJobsDone(t, c, 0)
	})
}

func TestASealedExchangeStaysForItsBacklog(t *testing.T) {
	t.Parallel()
	simulateKeyedQueue(t, testkit.Options{}, client.Storage{MaxAgeMillis: 2000}, client.Keyed{Parts: 1}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		k := newKeyTurns(t)
		startWorker(t, c, orderedWorker(20), k.handle)
		second := split(t, c)
		k.publish(c, 200, 4, halfBad(20))
		awaitBacklog(t, c, 100, 20)
		merge(t, c, second)
		time.Sleep(10 * time.Second)
		awaitBacklog(t, c, 100, 20)
		k.mended.Store(true)
		k.await(200)
		awaitExchanges(t, c, 1)
	})
}

func TestACallWaitsForItsKeysTurnOrIsWithdrawn(t *testing.T) {
	t.Parallel()
	simulateKeyedQueue(t, testkit.Options{}, client.Storage{}, client.Keyed{Parts: 1}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		s, release := newSeen(), make(chan struct{})
		startWorker(t, c, orderedWorker(4), func(ctx context.Context, job *client.Job) ([]byte, error) {
			_, err := s.hold(t, release)(ctx, job)
			return job.Key, err
		})
		submit(t, c, "k.first")
		s.expect(t, "k.first#1")
		brief, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := c.Call(brief, queue, []byte("k.impatient"), nil)
		expectIs(t, err, context.DeadlineExceeded)
		time.AfterFunc(time.Second, func() { close(release) })
		result, err := c.Call(t.Context(), queue, []byte("k.patient"), nil)
		if string(result) != "k.patient" || err != nil {
			t.Errorf("got %q: %v", result, err)
		}
		s.expect(t, "k.patient#1")
	})
}

// A real roqd gets a million keys, and among their jobs the backlog of a failing key.
func TestABacklogCostsNextToNoMemory(t *testing.T) {
	if os.Getenv("ROQ_TEST_LONG") == "" {
		t.Skip("this stores 1.5 GB: set ROQ_TEST_LONG=1")
	}
	const keys, limit = 1_000_000, 400 << 20
	for _, held := range []struct{ keys, jobs int }{{1, keys}, {1, 10 * keys}, {10_000, keys}, {keys / 2, keys}} {
		t.Run(fmt.Sprintf("%d jobs of %d keys", held.jobs, held.keys), func(t *testing.T) {
			cluster := testkit.Start(t, testkit.Options{Processes: true, KillAtEnd: true})
			c, k, roqd := cluster.Client(), newKeyTurns(t), cluster.Node(0).Process()
			must(t, c.CreateQueue(t.Context(), client.QueueConfig{Name: queue, Storage: &client.Storage{}, Keyed: &client.Keyed{Parts: 1}}))
			config := orderedWorker(1000)
			config.MinBackoff, config.MaxBackoff = time.Hour, time.Hour
			startWorker(t, c, config, k.handle)
			began, every := time.Now(), 1+held.jobs/keys
			k.publish(c, keys+held.jobs, 100, func(n int) string {
				if n%every == every-1 {
					return strconv.Itoa(n)
				}
				return "bad" + strconv.Itoa(n/every%held.keys)
			})
			k.await(keys)
			awaitBacklog(t, c, int64(held.jobs), int64(held.keys))
			t.Logf("the other keys were done after %v, with %v of roqd's CPU and %d MiB", time.Since(began), roqd.CPUTime(), roqd.PeakRSS()>>20)

			k.mended.Store(true)
			must(t, c.SetGroup(t.Context(), queue, group, client.GroupChange{MinBackoff: new(time.Second), MaxBackoff: new(time.Second)}))
			k.await(keys + 1)
			began, cpu, released := time.Now(), roqd.CPUTime(), min(held.jobs, 5000*held.keys)
			k.await(keys + released)
			t.Logf("%d released jobs ran in %v, with %v of roqd's CPU and %d MiB", released, time.Since(began), roqd.CPUTime()-cpu, roqd.PeakRSS()>>20)
			if peak := roqd.PeakRSS(); peak > limit && held.keys == 1 {
				t.Errorf("roqd took %d MiB", peak>>20)
			}
		})
	}
}
