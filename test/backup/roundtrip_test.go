package backup

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/protocol/export"
	"github.com/roq-go/roq/internal/testkit"
)

const (
	fixture = "testdata/format-1.roqx"
	delay   = 90 * time.Second
)

var writeFixture = flag.Bool("write-fixture", false, "write "+fixture+", which must never change once it is released")

// furnish makes a queue that has one of everything. Its failed jobs outlive their messages, and its first Exchange is sealed.
func (r rig) furnish(replicas int) {
	r.create(queue, client.Storage{Replicas: replicas})
	r.must(r.CreateGroup(r.ctx, client.GroupConfig{Queue: queue, Name: "mail", Patterns: []string{"*"}, MinBackoff: delay, MaxBackoff: delay}))
	r.must(r.SetValue(r.ctx, queue, "rate", []byte("0.2")))
	r.must(r.SetRules(r.ctx, queue, client.Rules{Max: 5}))
	r.publish(queue, "purged", 3, 20)
	r.work(queue, "mail", 3, func(key string) error {
		return map[string]error{"purged1": client.Permanent(errors.New("no such address"))}[key]
	})
	_, err := r.PurgeQueue(r.ctx, queue, time.Time{})
	r.must(err)
	r.publish(queue, "a", 4, 20)
	r.work(queue, "mail", 3, func(key string) error { return map[string]error{"a1": errors.New("try later")}[key] })
	r.publishOne(queue, client.Outgoing{Key: []byte("later"), Payload: []byte("wake up"), Headers: client.Headers{"trace": "a1"}, Delay: delay})
	r.must(r.AddExchange(r.ctx, queue, ""))
	r.must(r.RemoveExchange(r.ctx, queue, 1))
	r.read(client.SubscriberConfig{Queue: queue, Name: "audit"}, 2)
	r.publishOne(queue, client.Outgoing{Key: []byte("b0"), Payload: []byte{0, 255}, Headers: client.Headers{"trace": "b2"}, TTL: time.Hour})
}

func keysOf(messages []client.Message) (keys []string) {
	for _, m := range messages {
		keys = append(keys, string(m.Key))
	}
	slices.Sort(keys)
	return keys
}

// expectFurnished uses up all that furnish has left in a queue.
func (r rig) expectFurnished(name string) {
	r.Helper()
	q := r.describe(name)
	if len(q.Exchanges) != 2 || q.Exchanges[0].State != client.ExchangeSealed || q.Rules == nil || q.Rules.Max != 5 || q.PlainPorts {
		r.Fatalf("the queue is %+v", q)
	}
	if values, err := r.Values(r.ctx, name); err != nil || string(values["rate"]) != "0.2" {
		r.Fatalf("the values are %q, %v", values, err)
	}
	r.expectSame("dead jobs", r.deadJobs(name, "mail"), []string{"1:2 purged1 1 no such address purged1purged1purged"})
	r.expectSame("stored", keysOf(r.read(client.SubscriberConfig{Queue: name}, 0)), []string{"a0", "a1", "a2", "a3", "b0"})
	r.expectSame("after the named position", keysOf(r.read(client.SubscriberConfig{Queue: name, Name: "audit"}, 0)), []string{"a2", "a3", "b0"})
	r.expectSame("jobs", r.work(name, "mail", 4, succeed), []string{"a1#2", "a3#1", "b0#1", "later#1"})
	due := r.read(client.SubscriberConfig{Queue: name, Name: "audit"}, 0)
	if len(due) != 1 || due[0].Header("trace") != "a1" || string(due[0].Payload) != "wake up" {
		r.Fatalf("after the delay came %q", describeAll(due))
	}
}

func TestAnImportIntoAnotherClusterHasEverything(t *testing.T) {
	var file []byte
	var stored []string
	var sourceID int64
	simulate(t, testkit.Options{Hosts: 3}, func(r rig) {
		r.furnish(3)
		file, stored, sourceID = r.export(queue), r.replay(queue), r.describe(queue).Groups[0].ID
	})
	if bytes.Contains(file, []byte("purged0")) || bytes.Contains(file, []byte("purged2")) {
		t.Error("the file holds purged messages")
	}
	simulate(t, testkit.Options{Hosts: 3, GCMs: 3}, func(r rig) {
		var progress []client.TransferProgress
		config := client.ImportConfig{Queue: "copy", OnProgress: func(p client.TransferProgress) { progress = append(progress, p) }}
		result, err := r.ImportQueue(r.ctx, config, bytes.NewReader(file))
		r.must(err)
		want := client.ExportSummary{Queue: queue, Time: result.Export.Time, Exchanges: 2, Messages: 5, Delayed: 1, Groups: 1, Subscribers: 1, Bytes: int64(len(file))}
		if last := progress[len(progress)-1]; result.Export != want || result.AlreadyImported || !progress[0].Checking || last.Checking || last.Done != 1 {
			r.Fatalf("got %+v, after %+v", result, progress)
		}
		r.expectSame("the replay", r.replay("copy"), stored)

		// The replicas that were copied take over from the one that was imported.
		r.awaitHealthy("copy")
		for _, n := range r.cluster.Hosts() {
			n.Kill()
			time.Sleep(3 * time.Second)
			r.expectSame("the replay without "+n.Name(), r.replay("copy"), stored)
			n.Start()
			r.awaitHealthy("copy")
		}
		r.expectFurnished("copy")
		if v, err := r.VerifyQueue(r.ctx, "copy"); err != nil || !v.Intact {
			r.Fatalf("verified %+v, %v", v, err)
		}
		r.must(r.CreateGroup(r.ctx, client.GroupConfig{Queue: "copy", Name: "new"}))
		if q := r.describe("copy"); q.Groups[0].ID != sourceID || q.Groups[1].ID <= q.Revision {
			r.Fatalf("at the revision %d, the groups are %+v", q.Revision, q.Groups)
		}

		before := r.describe("copy")
		result, err = r.ImportQueue(r.ctx, config, bytes.NewReader(file))
		if after := r.describe("copy"); err != nil || !result.AlreadyImported || after.ID != before.ID || after.Revision != before.Revision {
			r.Fatalf("the second import gave %+v, %v", result, err)
		}
		r.expectError(r.tryImport("copy", file[:len(file)-1]), "cut short")
	})
}

func TestTheFixtureStillImports(t *testing.T) {
	if *writeFixture {
		simulate(t, testkit.Options{}, func(r rig) {
			r.furnish(1)
			r.must(os.WriteFile(fixture, r.export(queue), 0o644))
		})
	}
	simulate(t, testkit.Options{}, func(r rig) {
		file, err := os.ReadFile(fixture)
		r.must(err)
		r.must(r.tryImport(queue, file))
		r.expectFurnished(queue)
	})
}

func TestAnImportedGroupOfAHighIDCanBeRemoved(t *testing.T) {
	var file []byte
	simulate(t, testkit.Options{}, func(r rig) {
		r.create(queue, client.Storage{MaxAgeMillis: 5000})
		for i := range 50 {
			r.must(r.SetValue(r.ctx, queue, "n", fmt.Append(nil, i)))
		}
		r.must(r.CreateGroup(r.ctx, client.GroupConfig{Queue: queue, Name: "idle"}))
		r.publish(queue, "a", 3, 10)
		r.must(r.StopQueue(r.ctx, queue))
		file = r.export(queue)
	})
	simulate(t, testkit.Options{}, func(r rig) {
		r.must(r.tryImport(queue, file))
		time.Sleep(10 * time.Second)
		if stored := r.replay(queue); len(stored) != 3 {
			r.Fatalf("the group holds %q", stored)
		}
		r.must(r.tryImport("copy", r.rewrite(r.export(queue), func(m *export.Manifest, _ []export.Block) { m.Queue.Storage.MaxAgeMillis *= 100 })))
		r.expectSame("jobs of a copy of the copy", r.work("copy", "idle", 3, succeed), []string{"a0#1", "a1#1", "a2#1"})
		r.must(r.RemoveGroup(r.ctx, queue, "idle"))
		testkit.Eventually(r, "retention has gone on", func() bool { return len(r.replay(queue)) == 0 })
	})
}

func TestTheLargestDefinitionAndMoreExchangesThanARevisionHasIDs(t *testing.T) {
	if !isLong() {
		t.Skip("set ROQ_TEST_LONG=1")
	}
	simulate(t, testkit.Options{}, func(r rig) {
		r.create(queue, client.Storage{})
		for i := range 16 {
			r.must(r.SetValue(r.ctx, queue, fmt.Sprint("v", i), make([]byte, 64<<10)))
		}
		for range 33 {
			r.must(r.AddExchange(r.ctx, queue, ""))
		}
		r.publish(queue, "a", 10, 10)
		r.must(r.tryImport("copy", r.export(queue)))
		r.create("next", client.Storage{})
		r.expectSame("the replay", r.replay("copy"), r.replay(queue))
		if values, err := r.Values(r.ctx, "copy"); err != nil || len(values) != 16 {
			r.Fatalf("got %d values, %v", len(values), err)
		}
		members := map[string]bool{}
		for _, name := range []string{queue, "copy", "next"} {
			dirs, err := r.cluster.Node(0).Machine().Disk().List(testkit.DataDir + "/queues/" + r.describe(name).ID)
			r.must(err)
			for member := range dirs {
				if members[member] && !strings.Contains(member, ".") {
					r.Errorf("two replicas have the ID %s", member)
				}
				members[member] = true
			}
		}
	})
}
