package client_test

import (
	"bytes"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/testkit/memnet"
)

func simulateOneKeyedHost(t *testing.T, test scenario) {
	t.Helper()
	simulateKeyedQueue(t, testkit.Options{}, client.Storage{}, client.Keyed{}, test)
}

// moveAround splits and merges, with jobs for all keys before each move. It leaves the keys on two Exchanges.
func (l *ledger) moveAround(c *client.Client, times int, afterEach func()) {
	l.t.Helper()
	for i := range 2*times + 1 {
		l.publish(2, l.keys...)
		if homes := describe(l.t, c).Keys.Homes; len(homes) == 1 {
			split(l.t, c)
		} else {
			merge(l.t, c, homes[i/2%2].Exchange)
		}
		afterEach()
	}
	l.publish(2, l.keys...)
}

func TestFailingKeysThatLeaveAndReturnHoldUpNoOthers(t *testing.T) {
	simulateOneKeyedHost(t, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		l := newLedger(t, c, 24, client.GroupConfig{})
		failing := l.keys[:6]
		l.fail(failing...)
		l.work(c)
		l.moveAround(c, 4, func() { l.await(l.except(failing...)...) })
		l.await(l.except(failing...)...)
		l.fail()
		l.await(l.keys...)
	})
}

func TestAMovedKeyGoesOnAtOnce(t *testing.T) {
	simulateKeyedQueue(t, testkit.Options{Secure: true}, client.Storage{}, client.Keyed{}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		l := newLedger(t, c, 24, client.GroupConfig{Prefixes: []string{"k"}})
		jobs := newSeen()
		startWorker(t, c, client.WorkerConfig{}, jobs.ack)
		l.publish(1, "other") // The group's cursor passes this without a job.
		target := split(t, c)
		moved := l.keysAt(describe(t, c), target)
		l.publish(1, moved[0])
		stored := time.Now()
		jobs.expect(t, moved[0]+"#1")
		if took := time.Since(stored); took > 50*time.Millisecond { // Simulated time passes only while all wait.
			t.Errorf("the job waited for %v", took)
		}
	})
}

func TestABacklogIsReplayedInOrderAcrossItsHomes(t *testing.T) {
	simulateOneKeyedHost(t, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		l := newLedger(t, c, 24, client.GroupConfig{})
		l.moveAround(c, 3, func() {})
		w := l.work(c)
		l.await(l.keys...)

		for range 2 {
			time.Sleep(time.Second)
			l.change(func() { clear(l.done) })
			must(t, c.RewindGroup(t.Context(), queue, group, client.FromStart))
			l.await(l.keys...)
		}
		w.stopAndWait(t)

		must(t, c.RemoveGroup(t.Context(), queue, group))
		must(t, c.CreateGroup(t.Context(), client.GroupConfig{Queue: queue, Name: group, Ordered: true}))
		l.change(func() { clear(l.done) })
		l.work(c)
		l.await(l.keys...)
	})
}

func TestARepeatedJobWaitsForItsKeysRunningJobAtTheNextHome(t *testing.T) {
	for name, repeat := range map[string]func(*testing.T, *client.Client) error{
		"rewind": func(t *testing.T, c *client.Client) error {
			return c.RewindGroup(t.Context(), queue, group, client.FromStart)
		},
		"retry": func(t *testing.T, c *client.Client) error {
			_, err := c.RetryDead(t.Context(), queue, group)
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulateOneKeyedHost(t, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
				l := newLedger(t, c, 24, client.GroupConfig{MaxAttempts: 1})
				l.fail(l.keys...)
				l.publish(1, l.keys...)
				w := l.work(c)
				awaitJobsDone(t, c, 24)
				w.stopAndWait(t)
				target := split(t, c)
				key := l.keysAt(describe(t, c), target)[0]
				l.publish(1, key)
				jobs, release := newSeen(), make(chan struct{})
				startWorker(t, c, client.WorkerConfig{Concurrency: 30}, jobs.hold(t, release))
				jobs.expect(t, key+"#1")

				repeated := make(chan error, 1)
				go func() { repeated <- repeat(t, c) }()
				time.Sleep(time.Minute)
				if len(jobs) > 0 {
					t.Fatalf("%d jobs run again beside a later one", len(jobs))
				}
				close(release)
				must(t, receive(t, repeated))
				if job := receive(t, jobs); job.Exchange == target {
					t.Errorf("job %s of %s is the first to run again", job.Payload, job.Key)
				}
			})
		})
	}
}

func TestADeadJobAtAFormerHomeHoldsItsKeyOnceTheGroupSaysSo(t *testing.T) {
	simulateOneKeyedHost(t, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		l := newLedger(t, c, 24, client.GroupConfig{MaxAttempts: 1})
		l.fail(l.keys...)
		l.publish(1, l.keys...)
		l.work(c)
		split(t, c)
		awaitJobsDone(t, c, 24)
		must(t, c.SetGroup(t.Context(), queue, group, client.GroupChange{HoldOnDead: new(true)}))
		l.fail()
		l.publish(1, l.keys...)
		time.Sleep(3 * time.Second)
		awaitBacklog(t, c, 24, 24) // A key that waits at two homes is one held key.
		_, err := c.RetryDead(t.Context(), queue, group)
		must(t, err)
		l.await(l.keys...)
	})
}

func TestKeysWaitThroughTheirFormerHomesChangeOfLeader(t *testing.T) {
	options := testkit.Options{Hosts: 3, GCMs: 3}
	simulateKeyedQueue(t, options, client.Storage{Replicas: 3}, client.Keyed{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		l := newLedger(t, c, 16, client.GroupConfig{AckTimeout: 3 * time.Second})
		l.fail(l.keys[:8]...)
		l.work(c)
		l.moveAround(c, 0, func() {})
		l.await(l.keys[8:]...)
		nodeOfExchange(t, cluster, describe(t, c), 1).Kill()
		time.Sleep(3 * time.Second)
		l.fail()
		l.await(l.keys...)

		time.Sleep(time.Second) // A rewind needs no host that is down.
		l.change(func() { clear(l.done) })
		must(t, c.RewindGroup(t.Context(), queue, group, client.FromStart))
		l.await(l.keys...)
	})
}

func TestOnlyItsOwnFormerKeysWaitForAHomeThatIsDown(t *testing.T) {
	simulateKeyedQueue(t, testkit.Options{Hosts: 2}, client.Storage{Replicas: 1}, client.Keyed{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		l := newLedger(t, c, 24, client.GroupConfig{})
		must(t, c.AddExchange(t.Context(), queue, cluster.Node(1).Name()))
		moved := l.keysAt(awaitHomes(t, c, 2), 2)
		l.publish(2, l.keys...)
		merge(t, c, 2)
		cluster.Node(1).Kill()
		l.publish(2, l.keys...)
		l.work(c)
		l.await(l.except(moved...)...)
		time.Sleep(15 * time.Second)
		if left := l.left(moved...); left != 4*len(moved) || !strings.Contains(cluster.Node(0).Log(), "wait for their former home") {
			t.Fatalf("%d jobs of %d moved keys are left, or the log does not say why", left, len(moved))
		}

		l.change(func() {
			for _, key := range moved {
				l.done[key] = 2
			}
		})
		must(t, c.DiscardExchange(t.Context(), queue, 2))
		l.await(l.keys...)
	})
}

func TestAHeldKeyStaysHeldThroughRetentionAMoveAndAnImport(t *testing.T) {
	storage := client.Storage{MaxAgeMillis: time.Minute.Milliseconds()}
	simulateKeyedQueue(t, testkit.Options{}, storage, client.Keyed{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		l := newLedger(t, c, 24, client.GroupConfig{MaxAttempts: 1, HoldOnDead: true})
		held := l.keys[:8]
		l.fail(held...)
		w := l.work(c)
		l.moveAround(c, 1, func() {})
		l.await(l.except(held...)...)
		time.Sleep(90 * time.Second)
		w.stopAndWait(t)

		var file bytes.Buffer
		_, err := c.ExportQueue(t.Context(), queue, &file, nil)
		must(t, err)
		must(t, c.RemoveQueue(t.Context(), queue))
		_, err = c.ImportQueue(t.Context(), client.ImportConfig{Queue: queue}, &file)
		must(t, err)
		restartAll(cluster)
		l.publisher, err = c.Publisher(t.Context(), queue)
		must(t, err)
		defer l.publisher.Close()

		l.fail()
		l.publish(1, l.keys...)
		l.work(c)
		l.await(l.except(held...)...)
		_, err = c.RetryDead(t.Context(), queue, group)
		must(t, err)
		l.await(l.keys...)
	})
}

func TestVeryManyFailingKeysHoldUpNoOtherAtTheNextHome(t *testing.T) {
	simulateOneKeyedHost(t, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		keys := 5000 // They fill more than one frame.
		if os.Getenv("ROQ_TEST_LONG") != "" {
			keys = 100_000
		}
		l := newLedger(t, c, keys, client.GroupConfig{MaxAttempts: 1, HoldOnDead: true})
		l.takes = 0
		l.fail(l.keys[20:]...)
		l.publish(1, l.keys...)
		startWorker(t, c, client.WorkerConfig{Concurrency: 256}, l.handle)
		awaitJobsDone(t, c, int64(keys-20))
		split(t, c)
		merge(t, c, 1)
		l.fail()
		l.publish(1, l.keys...)
		l.publish(1, l.keys[:20]...)
		l.await(l.keys[:20]...)
		_, err := c.RetryDead(t.Context(), queue, group)
		must(t, err)
		l.await(l.keys...)
	})
}

func TestOrderHoldsThroughMovesKillsAndPartitions(t *testing.T) {
	seeds := 1
	if os.Getenv("ROQ_TEST_LONG") != "" {
		seeds = 20
	}
	for seed := range seeds {
		t.Run(strconv.Itoa(seed), func(t *testing.T) {
			options := testkit.Options{Hosts: 3, GCMs: 3}
			simulateKeyedQueue(t, options, client.Storage{Replicas: 3}, client.Keyed{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
				random := rand.New(rand.NewPCG(uint64(seed), 0))
				l := newLedger(t, c, 16, client.GroupConfig{AckTimeout: 3 * time.Second})
				l.takes = 700 * time.Millisecond
				l.work(c)
				l.work(connect(t, cluster))
				l.moveAround(c, 2, func() {
					l.fail(l.keys[random.IntN(len(l.keys))])
					l.publish(1, l.keys...)
					time.Sleep(time.Duration(random.IntN(1000)) * time.Millisecond)
					strike(cluster, random)
				})
				l.fail()
				l.await(l.keys...)
			})
		})
	}
}

// strike kills a host, or cuts it off from the other hosts or from the clients, for a few seconds.
func strike(cluster *testkit.Cluster, random *rand.Rand) {
	victim, network, fault := cluster.Node(random.IntN(3)), cluster.Network(), random.IntN(3)
	switch fault {
	case 0:
		victim.Kill()
	case 1:
		network.SetLink(cluster.ClientAddr(), victim.Machine().Addr, memnet.Link{Cut: true})
	default:
		for _, other := range cluster.Hosts() {
			if other != victim {
				network.SetLink(other.Machine().Addr, victim.Machine().Addr, memnet.Link{Cut: true})
				network.SetLink(victim.Machine().Addr, other.Machine().Addr, memnet.Link{Cut: true})
			}
		}
	}
	time.Sleep(time.Duration(1+random.IntN(4)) * time.Second)
	network.Heal()
	if fault == 0 {
		victim.Start()
	}
	time.Sleep(3 * time.Second)
}

func TestUnsentJobsGoOnOnceTheWorkersHaveFoundTheNextLeader(t *testing.T) {
	options := testkit.Options{Hosts: 3, GCMs: 3}
	simulateKeyedQueue(t, options, client.Storage{Replicas: 3}, client.Keyed{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		l := newLedger(t, c, 64, client.GroupConfig{MaxAttempts: 1})
		l.takes = time.Second
		l.work(c)
		l.work(c)
		l.publish(1, l.keys...)
		time.Sleep(l.takes / 2) // The workers are busy, and further attempts are staged.
		nodeOfExchange(t, cluster, describe(t, c), 1).Kill()
		killed := time.Now()
		l.await(l.keys...)
		if took := time.Since(killed); took > 15*time.Second {
			t.Errorf("the jobs took %v, so some have waited for the ack timeout", took)
		}
	})
}
