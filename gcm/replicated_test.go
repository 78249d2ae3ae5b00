package gcm_test

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/storage/vfs"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/testkit/faultfs"
	"github.com/roq-go/roq/internal/testkit/memnet"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantRefusal(t *testing.T, err error, reason bsonproto.Reason, comment string) {
	t.Helper()
	if f, ok := errors.AsType[*bsonproto.Failure](err); !ok || f.Reason != reason || !strings.Contains(f.Comment, comment) {
		t.Fatalf("got %v, want %s with %q", err, reason, comment)
	}
}

// node is a node together with its cluster.
type node struct {
	*testkit.Node
	cluster *testkit.Cluster
}

func (n node) disk() vfs.FS { return n.Machine().Disk() }

var threeGCMs = testkit.Options{GCMs: 3}

// simulate runs test on a simulated cluster, in parallel with others. Only the first node may found a cluster.
func simulate(t *testing.T, options testkit.Options, test func(*testing.T, []node)) {
	t.Parallel()
	testkit.Simulate(t, options, func(t *testing.T, cluster *testkit.Cluster) {
		var nodes []node
		for _, n := range cluster.Hosts() {
			nodes = append(nodes, node{n, cluster})
		}
		test(t, nodes)
	})
}

// through returns a client that knows only the GCM of one node.
func through(t *testing.T, n node) *client.Client {
	t.Helper()
	config := n.cluster.ClientConfig()
	config.GCMs = n.LookupAddr()
	c, err := config.Connect(t.Context())
	must(t, err)
	t.Cleanup(func() { must(t, c.Close()) })
	return c
}

// createOn makes a queue through a node's GCM, on that node's host.
func createOn(t *testing.T, n node, queue string) error {
	t.Helper()
	return through(t, n).CreateQueue(t.Context(), client.QueueConfig{Name: queue, Host: n.Name(), NoPlainPorts: true})
}

func awaitQueues(t *testing.T, n node, want ...string) {
	t.Helper()
	c := through(t, n)
	testkit.Eventually(t, fmt.Sprint(n.Name(), " lists ", want), func() bool {
		queues, err := c.Queues(t.Context())
		return err == nil && slices.EqualFunc(queues, want, func(q bsonproto.Queue, name string) bool { return q.Name == name })
	})
}

func awaitVoters(t *testing.T, want ...node) {
	t.Helper()
	c := through(t, want[0])
	testkit.Eventually(t, fmt.Sprint(len(want), " GCMs vote"), func() bool {
		members, err := c.GCMs(t.Context())
		return err == nil && len(members) == len(want) && !slices.ContainsFunc(want, func(n node) bool {
			return !slices.ContainsFunc(members, func(m bsonproto.GCM) bool {
				return m.Host == n.Name() && m.Lookup == n.LookupAddr() && m.Role != "learner"
			})
		})
	})
}

func awaitLog(t *testing.T, n node, text string) {
	t.Helper()
	testkit.Eventually(t, n.Name()+" logs "+text, func() bool { return strings.Contains(n.Log(), text) })
}

func awaitNoGCM(t *testing.T, n node) {
	t.Helper()
	awaitLog(t, n, "GCM was removed")
	if _, err := n.disk().List(gcmDir(n)); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("a removed GCM's directory: %v", err)
	}
}

func gcmDir(n node) string { return filepath.Join(n.Options().DataDir, "gcm") }

// segments returns the paths of the segments of a GCM's log.
func segments(t *testing.T, n node) (paths []string) {
	t.Helper()
	dir := filepath.Join(gcmDir(n), "log")
	sizes, err := n.disk().List(dir)
	must(t, err)
	for name := range sizes {
		if filepath.Ext(name) == ".seg" {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	return paths
}

func editFile(t *testing.T, n node, path string, edit func([]byte) []byte) {
	t.Helper()
	content, err := vfs.ReadFile(n.disk(), path)
	must(t, err)
	must(t, vfs.Replace(n.disk(), path, edit(content)))
}

func TestAnyMemberAnswers(t *testing.T) {
	simulate(t, threeGCMs, func(t *testing.T, nodes []node) {
		for i, n := range nodes {
			queue, next := fmt.Sprint("q", i), through(t, nodes[(i+1)%3])
			must(t, createOn(t, n, queue))
			must(t, next.StopQueue(t.Context(), queue))
		}
		errs := make([]error, len(nodes))
		var racing sync.WaitGroup
		for i, n := range nodes {
			c := through(t, n)
			racing.Go(func() { errs[i] = c.CreateQueue(t.Context(), client.QueueConfig{Name: "raced"}) })
		}
		racing.Wait()
		if won := slices.DeleteFunc(slices.Clone(errs), func(err error) bool { return errors.Is(err, client.ErrQueueExists) }); len(won) != 1 || won[0] != nil {
			t.Fatalf("three creations of one queue gave %v", errs)
		}
		for _, n := range nodes {
			awaitQueues(t, n, "q0", "q1", "q2", "raced")
		}
	})
}

func TestAMemberThatLagsBehindAHostGetsTheFiguresOfAnIdleQueue(t *testing.T) {
	simulate(t, testkit.Options{GCMs: 3, Hosts: 4}, func(t *testing.T, nodes []node) {
		awaitVoters(t, nodes[:3]...)
		for i, n := range nodes[:3] {
			n.cluster.Network().SetLink(n.Machine().Addr, nodes[(i+1)%3].Machine().Addr, memnet.Link{Delay: 20 * time.Millisecond})
			n.cluster.Network().SetLink(nodes[(i+1)%3].Machine().Addr, n.Machine().Addr, memnet.Link{Delay: 20 * time.Millisecond})
		}
		must(t, through(t, nodes[0]).CreateQueue(t.Context(), client.QueueConfig{Name: "q", Host: nodes[3].Name()}))
		for _, n := range nodes[:3] {
			c := through(t, n)
			testkit.Eventually(t, n.Name()+" has the queue's figures", func() bool {
				stats, err := c.Stats(t.Context(), "q")
				return err == nil && !stats.Unknown
			})
		}
	})
}

func TestEachMemberMayDie(t *testing.T) {
	simulate(t, threeGCMs, func(t *testing.T, nodes []node) {
		for i, n := range nodes {
			n.Kill()
			survivor := nodes[(i+1)%3]
			testkit.Eventually(t, "a change is taken", func() bool { return through(t, survivor).ResumeHost(t.Context(), survivor.Name()) == nil })
			must(t, createOn(t, survivor, fmt.Sprint("q", i)))
			n.Start()
		}
		for _, n := range nodes {
			n.Kill()
		}
		nodes[0].Start()
		_, err := through(t, nodes[0]).Queue(t.Context(), "q2")
		wantRefusal(t, err, bsonproto.ReasonUnavailable, "majority")
		nodes[1].Start()
		awaitQueues(t, nodes[0], "q0", "q1", "q2")
	})
}

func TestWithoutAMajorityOnlyLookupsGoOn(t *testing.T) {
	simulate(t, threeGCMs, func(t *testing.T, nodes []node) {
		last := nodes[0]
		must(t, createOn(t, last, "q"))
		nodes[1].Stop()
		nodes[2].Stop()
		wantRefusal(t, createOn(t, last, "p"), bsonproto.ReasonUnavailable, "no majority of the GCMs")
		testkit.Eventually(t, "/readyz fails", func() bool { return !last.IsReady() })
		awaitQueues(t, last, "q")
		_, err := through(t, last).Backup(t.Context())
		must(t, err)

		nodes[1].Start()
		last.AwaitReady()
		must(t, createOn(t, last, "p"))

		nodes[1].Stop()
		last.Stop()
		if strings.Contains(last.Log(), "stopping before other hosts have taken everything over") {
			t.Error("the last node waited for a hand-over that needs a majority")
		}
	})
}

func TestGrowingAndShrinking(t *testing.T) {
	simulate(t, testkit.Options{Hosts: 3}, func(t *testing.T, nodes []node) {
		a, b, c := nodes[0], nodes[1], nodes[2]
		must(t, createOn(t, a, "q"))
		admin := through(t, a)
		wantRefusal(t, admin.RemoveGCM(t.Context(), a.Name()), bsonproto.ReasonConflict, "last member")
		wantRefusal(t, admin.RemoveGCM(t.Context(), b.Name()), bsonproto.ReasonInvalid, "names no member")
		wantRefusal(t, admin.AddGCM(t.Context(), a.Name()), bsonproto.ReasonExists, "already")
		wantRefusal(t, admin.AddGCM(t.Context(), "nobody"), bsonproto.ReasonInvalid, "unknown host")
		must(t, admin.AddGCM(t.Context(), b.Name()))
		must(t, admin.AddGCM(t.Context(), c.Name()))
		awaitVoters(t, c, a, b)

		c.Stop()
		wantRefusal(t, admin.RemoveGCM(t.Context(), b.Name()), bsonproto.ReasonConflict, "no majority")
		must(t, admin.RemoveGCM(t.Context(), c.Name()))
		c.Launch() // --gcm does not name it, but its directory does
		awaitNoGCM(t, c)

		must(t, admin.RemoveGCM(t.Context(), a.Name()))
		awaitNoGCM(t, a)
		awaitVoters(t, b)
		must(t, createOn(t, b, "r"))
		must(t, through(t, b).AddGCM(t.Context(), a.Name()))
		awaitQueues(t, a, "q", "r")
	})
}

func TestAWipedFounderJoinsAndFoundsNothing(t *testing.T) {
	simulate(t, threeGCMs, func(t *testing.T, nodes []node) {
		founder := nodes[0]
		must(t, createOn(t, nodes[1], "q"))
		for _, n := range nodes {
			n.Stop()
		}
		founder.Wipe()
		founder.Launch()
		awaitLog(t, founder, "waiting for the other GCMs")
		_, err := through(t, founder).Queue(t.Context(), "q")
		wantRefusal(t, err, bsonproto.ReasonUnavailable, "no state yet")

		nodes[1].Launch()
		nodes[2].Start()
		founder.AwaitReady()
		awaitQueues(t, founder, "q")
		awaitVoters(t, nodes...)
		nodes[2].Stop() // so that the next change needs the new member's vote
		must(t, createOn(t, founder, "p"))
	})
}

func TestAGCMThatJoinsOnAFullDiskWaitsForRoom(t *testing.T) {
	for _, file := range []string{"manifest", "member.roq", "identity.roq"} {
		t.Run(file, func(t *testing.T) {
			simulate(t, threeGCMs, func(t *testing.T, nodes []node) {
				joiner := nodes[2]
				for _, n := range nodes {
					n.Stop()
				}
				joiner.Wipe()
				joiner.Launch()
				joiner.Machine().Disk().SetHook(func(op faultfs.Op, path string) error {
					if op == faultfs.Write && strings.Contains(path, file) {
						return syscall.ENOSPC
					}
					return nil
				})
				nodes[0].Launch()
				nodes[1].Start()
				awaitLog(t, joiner, "the GCM cannot store its state")

				joiner.Machine().Disk().SetHook(nil)
				joiner.AwaitReady()
				awaitVoters(t, nodes...)
				nodes[0].Stop() // The next change then needs the new member's vote.
				must(t, createOn(t, joiner, "q"))
			})
		})
	}
}

func TestTheLogStaysShortAndMembersThatMissedItCatchUp(t *testing.T) {
	simulate(t, threeGCMs, func(t *testing.T, nodes []node) {
		c := through(t, nodes[0])
		must(t, c.CreateQueue(t.Context(), client.QueueConfig{Name: "q", Storage: &bsonproto.Storage{Replicas: 3}}))
		nodes[2].Stop()
		var value []byte
		for i := range 100 { // 6 MiB in all
			value = bytes.Repeat([]byte{byte(i)}, bsonproto.MaxValueSize)
			testkit.Eventually(t, "the value is set", func() bool { return c.SetValue(t.Context(), "q", "v", value) == nil })
		}
		testkit.Eventually(t, "the log is trimmed", func() bool {
			count := len(segments(t, nodes[0]))
			return count > 0 && count <= 10 // of 256 KiB each
		})
		hasValue := func(n node) {
			c := through(t, n)
			testkit.Eventually(t, n.Name()+" has the last value", func() bool {
				values, err := c.Values(t.Context(), "q")
				return err == nil && bytes.Equal(values["v"], value)
			})
		}
		nodes[2].Start()
		hasValue(nodes[2])
		nodes[1].Stop()
		nodes[1].Wipe()
		nodes[1].Start()
		hasValue(nodes[1])
		for _, n := range nodes {
			n.Stop()
		}
		nodes[0].Launch()
		nodes[2].Launch()
		nodes[0].AwaitReady()
		hasValue(nodes[0])
	})
}

func TestADamagedMemberRejoins(t *testing.T) {
	simulate(t, threeGCMs, func(t *testing.T, nodes []node) {
		must(t, createOn(t, nodes[1], "q"))
		for i, damage := range []func(node){
			func(n node) { must(t, vfs.RemoveAll(n.disk(), filepath.Join(gcmDir(n), "log"))) },
			func(n node) {
				editFile(t, n, filepath.Join(gcmDir(n), "member.roq"), func(b []byte) []byte { return b[:20] })
			},
		} {
			n := nodes[i]
			n.Stop()
			damage(n)
			n.Start()
			awaitLog(t, n, "rejoins as a new member")
			_, err := vfs.ReadFile(n.disk(), filepath.Join(gcmDir(n)+".damaged", "member.roq"))
			must(t, err)
			awaitQueues(t, n, "q")
			awaitVoters(t, nodes...)
		}
	})
}

func TestAnyStartOrderFoundsOneCluster(t *testing.T) {
	simulate(t, threeGCMs, func(t *testing.T, nodes []node) {
		for _, order := range [][]int{{0, 1, 2}, {2, 1, 0}, {1, 0, 2}} {
			for _, n := range nodes {
				n.Stop()
				n.Wipe()
			}
			for _, i := range order {
				nodes[i].Launch()
			}
			awaitVoters(t, nodes...)
			nodes[1].AwaitReady()
			must(t, createOn(t, nodes[1], "q"))
			awaitQueues(t, nodes[2], "q")
		}
	})
}

func TestAllMembersMayChangeTheirAddress(t *testing.T) {
	simulate(t, threeGCMs, func(t *testing.T, nodes []node) {
		var lookups []string
		for _, n := range nodes {
			n.Stop()
			n.Configure(func(o *settings.Options) { o.LookupPort, o.HostPort = o.LookupPort+1000, o.HostPort+1000 })
			lookups = append(lookups, n.LookupAddr())
		}
		for _, n := range nodes {
			n.Configure(func(o *settings.Options) { o.GCM = strings.Join(lookups, ",") })
			n.Launch()
		}
		awaitVoters(t, nodes...)
	})
}

func TestBackupAndRestore(t *testing.T) {
	simulate(t, threeGCMs, func(t *testing.T, nodes []node) {
		must(t, createOn(t, nodes[1], "saved"))
		backup, err := through(t, nodes[2]).Backup(t.Context())
		must(t, err)
		const file = "/backup.roq"
		must(t, vfs.Replace(nodes[2].disk(), file, backup))
		must(t, createOn(t, nodes[1], "unsaved"))

		for _, n := range nodes {
			n.Stop()
			must(t, vfs.RemoveAll(n.disk(), gcmDir(n)))
		}
		restorer := nodes[2]
		restorer.Configure(func(o *settings.Options) { o.Restore = file })
		for _, n := range nodes {
			n.Launch()
		}
		awaitVoters(t, nodes...)
		awaitQueues(t, nodes[0], "saved")
		nodes[0].AwaitReady()
		must(t, createOn(t, nodes[0], "then"))

		restorer.Stop()
		restorer.Start()
		awaitLog(t, restorer, "ignoring --restore, because the data directory")
		restorer.Stop()
		restorer.Wipe()
		must(t, vfs.Replace(restorer.disk(), file, backup))
		restorer.Start()
		awaitLog(t, restorer, "ignoring --restore, because another GCM")
		awaitQueues(t, restorer, "saved", "then")
	})
}

func TestAnOnlyGCMNeverStartsEmpty(t *testing.T) {
	t.Parallel()
	cluster := testkit.Start(t, testkit.Options{Processes: true})
	n := node{cluster.Node(0), cluster}
	backup, err := through(t, n).Backup(t.Context())
	must(t, err)
	n.Stop()
	refuses := func(want string, args ...string) {
		t.Helper()
		p := testkit.Spawn(t, testkit.Roqd(t, append(n.Options().Args(), args...)...))
		if code := p.Wait(); code != 1 || !strings.Contains(p.Stderr(), want) || !strings.Contains(p.Stderr(), "--restore") {
			t.Fatalf("roqd ended with %d, and should name %q and --restore", code, want)
		}
	}
	log := filepath.Join(gcmDir(n), "log")
	must(t, os.RemoveAll(log))
	refuses(log)
	must(t, os.RemoveAll(gcmDir(n)))
	refuses("gcm is missing")

	file := filepath.Join(t.TempDir(), "backup.roq")
	refuses("no such file", "--restore", file)
	must(t, os.WriteFile(file, backup[:len(backup)-1], 0o600))
	refuses("checksum", "--restore", file)
}

func TestADamagedMemberBesideAWipedOneIsRepairedAndVotes(t *testing.T) {
	simulate(t, threeGCMs, func(t *testing.T, nodes []node) {
		must(t, createOn(t, nodes[1], "needle"))
		for _, n := range nodes {
			awaitQueues(t, n, "needle")
		}
		for _, n := range nodes {
			n.Stop()
		}
		nodes[2].Wipe()
		for _, path := range segments(t, nodes[0]) {
			editFile(t, nodes[0], path, func(b []byte) []byte { return bytes.ReplaceAll(b, []byte("needle"), []byte("noodle")) })
		}
		for _, n := range nodes {
			n.Launch()
		}
		awaitLog(t, nodes[0], "repaired the GCM")
		awaitVoters(t, nodes...)
		awaitQueues(t, nodes[2], "needle")
	})
}
