package hostmgr_test

import (
	"context"
	"errors"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/storage/vfs"
	"github.com/roq-go/roq/internal/testkit"
)

// verify wants these verdicts, in any order.
func verify(t *testing.T, c *client.Client, want ...bsonproto.Verdict) bsonproto.Verification {
	t.Helper()
	v, err := c.VerifyQueue(t.Context(), "q")
	must(t, err)
	var got []bsonproto.Verdict
	for _, r := range v.Exchanges[0].Replicas {
		got = append(got, r.Verdict)
	}
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		t.Fatalf("got %+v, want %v", v, want)
	}
	return v
}

// salvage wants the same to be done as was announced, and returns that.
func salvage(t *testing.T, c *client.Client, v bsonproto.Verification) bsonproto.Salvage {
	t.Helper()
	after, err := c.SalvageQueue(t.Context(), v)
	must(t, err)
	announced, done := v.Exchanges[0].Salvage, after.Exchanges[0].Salvaged
	if announced == nil || !reflect.DeepEqual(announced, done) || !after.Intact {
		t.Fatalf("announced: %v; done: %v; after it: %+v", announced, done, after)
	}
	awaitEvent(t, c, "salvaged Exchange 1")
	return *done
}

const (
	intact, damaged      = bsonproto.VerdictIntact, bsonproto.VerdictDamaged
	stopped, unreachable = bsonproto.VerdictStopped, bsonproto.VerdictUnreachable
)

func TestVerifyRepairsAndLeavesNothingToSalvage(t *testing.T) {
	t.Parallel()
	simulateThree(t, func(t *testing.T, c *client.Client, hosts []*testkit.Node) {
		storeSegments(t, c, hosts...)
		verify(t, c, intact, intact, intact)
		flip(t, hosts[1], 7)
		v, err := c.VerifyQueue(t.Context(), "q") // the scrub may have been first
		must(t, err)
		if path, _ := segmentWith(t, hosts[1], string(padded(7))); path == "" || !v.Intact || v.Exchanges[0].Salvage != nil {
			t.Fatalf("got %+v", v)
		}
		v.Exchanges[0].Salvage = new(bsonproto.Salvage)
		if _, err := c.SalvageQueue(t.Context(), v); err == nil || !strings.Contains(err.Error(), "no need") {
			t.Errorf("salvaging a healthy queue: %v", err)
		}
		hosts[2].Stop()
		if v := verify(t, c, intact, intact, unreachable); v.Intact || v.Exchanges[0].Salvage != nil {
			t.Errorf("got %+v", v)
		}
	})
}

func TestSalvageKeepsEveryIntactMessageOfALoneReplica(t *testing.T) {
	t.Parallel()
	for _, also := range []string{"", "manifest", "checkpoint.state", "vote.state", "last"} {
		t.Run("and "+also, func(t *testing.T) {
			t.Parallel()
			testkit.Simulate(t, testkit.Options{}, func(t *testing.T, cluster *testkit.Cluster) {
				c, n := cluster.Client(), cluster.Node(0)
				storeSegments(t, c, n)
				must(t, c.CreateGroup(t.Context(), client.GroupConfig{Queue: "q", Name: "g"}))
				n.Stop()
				path := flip(t, n, 5)
				flip(t, n, 98)
				verdict := damaged
				if also != "" {
					verdict = stopped
					must(t, vfs.Replace(diskOf(n), filepath.Join(filepath.Dir(path), also), []byte("rubbish of some length")))
				}
				n.Launch()
				v, err := c.VerifyQueue(t.Context(), "q")
				must(t, err)
				if r := v.Exchanges[0].Replicas[0]; also != "last" && r.Verdict != verdict || !strings.Contains(r.Damage, filepath.Dir(path)) {
					t.Errorf("got %+v", r)
				}
				if done := salvage(t, c, v); done.Unreadable != 2 || done.End != 100 {
					t.Errorf("got %v", done)
				}
				publishPadded(t, c, 100, 102)
				expectPadded(t, c, 102, 5, 98)
				expectJobs(t, c, 102, 5, 98)
				n.Stop()
				n.Start()
				expectPadded(t, c, 102, 5, 98)
				verify(t, c, intact)
			})
		})
	}
}

func TestAGroupGoesOnWhenAJobInFlightIsLost(t *testing.T) {
	t.Parallel()
	testkit.Simulate(t, testkit.Options{}, func(t *testing.T, cluster *testkit.Cluster) {
		c, n := cluster.Client(), cluster.Node(0)
		storeSegments(t, c, n)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var seen atomic.Int64
		config := client.WorkerConfig{GroupConfig: client.GroupConfig{Queue: "q", Name: "g", MaxAttempts: 1000}}
		must(t, c.Work(ctx, config, func(context.Context, *client.Job) ([]byte, error) {
			if seen.Add(1) == 20 {
				cancel()
			}
			return nil, errors.New("not now")
		}))
		n.Kill() // so the checkpoint is older than the damage
		flip(t, n, 5)
		n.Launch()
		salvage(t, c, verify(t, c, stopped))
		expectJobs(t, c, 100, 5)
		testkit.Eventually(t, "the group has nothing left", func() bool {
			stats, err := c.Stats(t.Context(), "q")
			return err == nil && len(stats.Groups) == 1 && stats.Groups[0].Waiting+stats.Groups[0].InFlight+stats.Groups[0].Dead == 0
		})
	})
}

func TestSalvageUnderLoadLosesOnlyWhatEveryReplicaHasLost(t *testing.T) {
	t.Parallel()
	simulateThree(t, func(t *testing.T, c *client.Client, hosts []*testkit.Node) {
		storeSegments(t, c, hosts...)
		for _, n := range hosts {
			n.Stop()
		}
		for _, n := range hosts {
			flip(t, n, 50)
			n.Launch()
		}
		must(t, c.SetStorage(t.Context(), "q", bsonproto.Storage{MaxBytes: 1 << 30}))
		publishPadded(t, c, 100, 101)
		v := verify(t, c, damaged, damaged, damaged)
		salvaged := make(chan error, 1)
		go func() {
			_, err := c.SalvageQueue(t.Context(), v)
			salvaged <- err
		}()
		p, err := c.Publisher(t.Context(), "q")
		must(t, err)
		end := 101
		for ; len(salvaged) == 0; end++ {
			must(t, errors.Join(p.Publish(t.Context(), nil, padded(end)), p.Flush(t.Context())))
			time.Sleep(5 * time.Millisecond) // Simulated time passes only while the publisher waits too.
		}
		must(t, errors.Join(<-salvaged, p.Close()))
		awaitThreeVoters(t, c)
		hosts[0].Stop()
		expectPadded(t, c, end, 50)
	})
}

func expectOneGroup(t *testing.T, c *client.Client, old []string, hosts []*testkit.Node) {
	t.Helper()
	awaitThreeVoters(t, c)
	for _, n := range hosts {
		awaitHolds(t, n, 100)
		testkit.Eventually(t, "the replicas that were left out are deleted", func() bool {
			return !slices.ContainsFunc(replicaDirs(t, n), func(dir string) bool { return slices.Contains(old, dir) })
		})
	}
	publishPadded(t, c, 101, 102)
	expectPadded(t, c, 102)
}

func TestSalvageRevivesAnExchangeFromAMinority(t *testing.T) {
	t.Parallel()
	simulateThree(t, func(t *testing.T, c *client.Client, hosts []*testkit.Node) {
		storeSegments(t, c, hosts...)
		hosts[2].Stop()
		publishPadded(t, c, 500, 503) // The survivor never gets these.
		hosts[0].Stop()
		hosts[1].Stop()
		old := slices.Concat(replicaDirs(t, hosts[0]), replicaDirs(t, hosts[1]))
		hosts[2].Launch()
		testkit.Eventually(t, "the survivor is back", hosts[2].IsReady)
		if done := salvage(t, c, verify(t, c, intact, unreachable, unreachable)); done.End != 100 || len(done.Unread) != 2 {
			t.Errorf("got %v", done)
		}
		publishPadded(t, c, 100, 101)
		hosts[0].Launch()
		hosts[1].Launch()
		expectOneGroup(t, c, old, hosts)
	})
}

// The hosts that were left out know more of the queue than the backup, but nothing of the salvage.
func TestASalvageAfterARestoreOutlastsTheReturnOfTheMajority(t *testing.T) {
	t.Parallel()
	testkit.Simulate(t, testkit.Options{Hosts: 3, GCMs: 3, Configure: func(_ int, o *settings.Options) { o.RebuildAfter = time.Hour }}, func(t *testing.T, cluster *testkit.Cluster) {
		c, hosts := cluster.Client(), []*testkit.Node{cluster.Node(0), cluster.Node(1), cluster.Node(2)}
		storeSegments(t, c, hosts...)
		backup, err := c.Backup(t.Context())
		must(t, err)
		hosts[0].Stop()
		must(t, c.SetStorage(t.Context(), "q", bsonproto.Storage{MaxBytes: 2 * limitBytes}))
		hosts[1].Stop()
		hosts[2].Stop()
		old := slices.Concat(replicaDirs(t, hosts[1]), replicaDirs(t, hosts[2]))
		for _, n := range hosts {
			must(t, vfs.RemoveAll(diskOf(n), filepath.Join(n.Options().DataDir, "gcm")))
		}

		restoreFrom(t, hosts[0], backup)
		hosts[0].Launch()
		hosts[0].AwaitReady()
		salvage(t, c, verify(t, c, intact, unreachable, unreachable))
		publishPadded(t, c, 100, 101)
		hosts[1].Launch()
		hosts[2].Launch()
		hosts[1].AwaitReady()
		hosts[2].AwaitReady()
		expectOneGroup(t, c, old, hosts)
	})
}

func TestACopyOfAnotherReplicaCanBeSalvaged(t *testing.T) {
	t.Parallel()
	simulateThree(t, func(t *testing.T, c *client.Client, hosts []*testkit.Node) {
		storeSegments(t, c, hosts...)
		for _, n := range hosts {
			n.Stop()
		}
		dir := replicaDirs(t, hosts[0])[0]
		disk := diskOf(hosts[0])
		must(t, errors.Join(vfs.RemoveAll(disk, dir), disk.Mkdir(dir)))
		for _, path := range pathsIn(t, hosts[1], replicaDirs(t, hosts[1])[0]) {
			content, err := vfs.ReadFile(diskOf(hosts[1]), path)
			must(t, errors.Join(err, vfs.Replace(disk, filepath.Join(dir, filepath.Base(path)), content)))
		}
		hosts[0].Launch()
		awaitEvent(t, c, "a copy of another replica's")
		salvage(t, c, verify(t, c, stopped, unreachable, unreachable))
		expectPadded(t, c, 100)
	})
}
