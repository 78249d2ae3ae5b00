package backup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/protocol/export"
	"github.com/roq-go/roq/internal/testkit"
)

func TestABadFileChangesNothing(t *testing.T) {
	simulate(t, testkit.Options{}, func(r rig) {
		r.create(queue, client.Storage{})
		r.publish(queue, "a", 10, 100_000)
		file, disk := r.export(queue), r.cluster.Node(0).Machine().Disk()
		damaged := bytes.Clone(file)
		damaged[len(file)-100]++
		for cause, bad := range map[string][]byte{"cut short": file[:len(file)-11], "damaged": damaged, "not what": []byte("PK\x03\x04")} {
			time.Sleep(time.Second)
			before := disk.Written()
			err := r.tryImport("copy", bad)
			r.expectError(err, cause)
			if written := disk.Written() - before; !errors.Is(err, client.ErrBadExport) || written > 10_000 {
				r.Errorf("%v, after the host has written %d bytes", err, written)
			}
			_, err = r.ImportQueue(r.ctx, client.ImportConfig{Queue: "copy"}, pipe(bad))
			r.expectError(err, cause)
			r.expectNothingImported("copy")
		}
		_, err := r.ImportQueue(r.ctx, client.ImportConfig{Queue: "copy"}, pipe(file))
		r.must(err)
		r.expectSame("the replay", r.replay("copy"), r.replay(queue))
	})
}

func TestOnlyAQueueThatNeverStoredIsReplaced(t *testing.T) {
	simulate(t, testkit.Options{}, func(r rig) {
		r.furnish(1)
		file := r.export(queue)

		r.must(r.CreateQueue(r.ctx, client.QueueConfig{Name: "transient", NoPlainPorts: true}))
		r.expectError(r.tryImport("transient", file), "needs a durable one", "roqctl queue remove transient")
		if _, err := r.ExportQueue(r.ctx, "transient", new(bytes.Buffer), nil); !errors.Is(err, client.ErrTransient) {
			r.Errorf("exporting a transient queue: %v", err)
		}
		if _, err := r.ExportQueue(r.ctx, "none", new(bytes.Buffer), nil); !errors.Is(err, client.ErrNoQueue) {
			r.Errorf("exporting no queue: %v", err)
		}
		r.create("waiting", client.Storage{})
		r.publishOne("waiting", client.Outgoing{Key: []byte("k"), Delay: time.Hour})
		for _, name := range []string{queue, "waiting"} {
			if err := r.tryImport(name, file); !errors.Is(err, client.ErrQueueExists) {
				r.Errorf("importing into %s: %v", name, err)
			}
		}

		r.create("raced", client.Storage{})
		publish := sync.OnceFunc(func() { r.publish("raced", "mine", 1, 10) })
		_, err := r.ImportQueue(r.ctx, client.ImportConfig{Queue: "raced", OnProgress: func(client.TransferProgress) { publish() }}, bytes.NewReader(file))
		r.expectError(err, "has stored messages")
		r.expectSame("the queue that came into use", keysOf(r.read(client.SubscriberConfig{Queue: "raced"}, 0)), []string{"mine0"})

		r.create("prepared", client.Storage{MaxBytes: 5 * mebibyte})
		for _, group := range []string{"mail", "extra"} {
			r.must(r.CreateGroup(r.ctx, client.GroupConfig{Queue: "prepared", Name: group}))
		}
		r.must(r.tryImport("prepared", file))
		if storage := r.describe("prepared").Storage; storage.MaxBytes != 5*mebibyte {
			r.Errorf("the prepared settings have become %+v", storage)
		}
		r.expectSame("the prepared group", r.work("prepared", "extra", 5, succeed), []string{"a0#1", "a1#1", "a2#1", "a3#1", "b0#1"})
		r.expectFurnished("prepared")
		time.Sleep(12 * time.Minute)
		if staged := r.staged(); len(staged) > 0 {
			r.Errorf("the refused import has left %v", staged)
		}
	})
}

func TestWhatTheTargetLacksIsNamed(t *testing.T) {
	var file, large []byte
	simulate(t, testkit.Options{Hosts: 3}, func(r rig) {
		r.create(queue, client.Storage{MaxAgeMillis: 60_000})
		r.create("failures", client.Storage{Replicas: 1})
		r.must(r.CreateGroup(r.ctx, client.GroupConfig{Queue: queue, Name: "mail", DeadTo: "failures"}))
		r.publish(queue, "old", 3, 100_000)
		time.Sleep(30 * time.Second)
		r.publish(queue, "new", 2, 100_000)
		r.publish("failures", "large", 1, 3*mebibyte)
		file, large = r.export(queue), r.export("failures")
	})
	simulate(t, testkit.Options{Configure: func(_ int, o *settings.Options) { o.MaxMessage = 100_000 }}, func(r rig) {
		try := func(storage client.Storage, file []byte) error {
			_, err := r.ImportQueue(r.ctx, client.ImportConfig{Queue: queue, Storage: storage}, bytes.NewReader(file))
			return err
		}
		time.Sleep(75 * time.Second)
		r.expectError(try(client.Storage{}, file), "3 replicas need as many hosts", "--replicas")
		r.expectError(try(client.Storage{Replicas: 1}, file), "the group mail", `"failures" does not exist`)
		r.create("failures", client.Storage{})
		err := try(client.Storage{Replicas: 1}, file)
		r.expectError(err, "3 of the 5 messages are older than --max-age 1m")
		if _, piped := r.ImportQueue(r.ctx, client.ImportConfig{Queue: queue, Storage: client.Storage{Replicas: 1}}, pipe(file)); !errors.Is(piped, client.ErrOverLimits) {
			r.Errorf("from a pipe: %v", piped)
		}
		enough := client.Storage{Replicas: 1, MaxAgeMillis: 3600_000}
		r.expectError(try(client.Storage{Replicas: 1, MaxAgeMillis: 3600_000, MaxBytes: 200_000}, file), "over --max-bytes")
		r.expectError(try(enough, large), "--max-message")

		time.Sleep(time.Second) // The refused uploads are deleted meanwhile.
		host := r.cluster.Node(0)
		disk := host.Machine().Disk()
		disk.SetCapacity(disk.Used() + settings.Defaults().DiskReserve + 300_000)
		time.Sleep(time.Second)
		r.expectError(try(enough, file), host.Name(), "needs about 1MiB on its disk")
		disk.SetCapacity(-1)
		time.Sleep(time.Second)
		r.expectNothingImported(queue)

		r.must(try(enough, file))
		if stored := r.replay(queue); len(stored) != 5 {
			r.Errorf("a higher limit has kept %d messages", len(stored))
		}
		agreed := client.ImportConfig{Queue: "agreed", Storage: client.Storage{Replicas: 1, MaxAgeMillis: 60_000}, OnOverLimits: func(string) error { return nil }}
		_, err = r.ImportQueue(r.ctx, agreed, bytes.NewReader(file))
		r.must(err)

		host.Stop()
		host.Configure(func(o *settings.Options) { o.MaxMessage-- })
		host.Start()
		_, err = r.ImportQueue(r.ctx, client.ImportConfig{Queue: "copy", Storage: enough}, bytes.NewReader(file))
		r.expectError(err, "a message has 100000 bytes", "--max-message")
	})
}

func TestBothNeedTheAdminRight(t *testing.T) {
	simulate(t, testkit.Options{Secure: true}, func(r rig) {
		r.create(queue, client.Storage{})
		r.create("secret", client.Storage{})
		r.publish(queue, "a", 3, 10)
		all := []string{"*"}
		user := r.cluster.ClientAs(r.cluster.AddUser("user", client.Rights{Publish: all, Subscribe: all, Observe: all}))
		admin := r.cluster.ClientAs(r.cluster.AddUser("owner", client.Rights{Admin: []string{queue, "copy", "leak"}}))
		var file bytes.Buffer
		_, exportErr := user.ExportQueue(r.ctx, queue, &file, nil)
		_, err := admin.ExportQueue(r.ctx, queue, &file, nil)
		r.must(err)
		importAs := func(c *client.Client, name string, file []byte) error {
			_, err := c.ImportQueue(r.ctx, client.ImportConfig{Queue: name}, bytes.NewReader(file))
			return err
		}
		r.must(importAs(admin, "copy", file.Bytes()))
		r.must(r.CreateGroup(r.ctx, client.GroupConfig{Queue: queue, Name: "g", Results: "secret"}))
		for i, err := range []error{exportErr, importAs(user, "other", file.Bytes()), importAs(admin, "other", file.Bytes()), importAs(admin, "leak", r.export(queue))} {
			if !errors.Is(err, client.ErrRefused) {
				r.Errorf("attempt %d: got %v, want a refusal", i, err)
			}
		}
	})
}

func TestMalformedRecordsAreRefused(t *testing.T) {
	simulate(t, testkit.Options{}, func(r rig) {
		r.furnish(1)
		file := r.export(queue)
		replace := func(old, with string) func(*export.Manifest, []export.Block) {
			return func(_ *export.Manifest, blocks []export.Block) {
				for i, b := range blocks {
					blocks[i].Body = bytes.Replace(b.Body, []byte(old), []byte(with), 1)
				}
			}
		}
		for cause, edit := range map[string]func(*export.Manifest, []export.Block){
			"malformed message":          replace("\x01\x02a2", "\x01\xffa2"),
			"is unknown to this roqd":    replace("\x00\x00\x2ap\x00", "\x00\x00\x2a?\x00"),
			"is unknown to this version": replace("largest", "longest"),
			"header":                     replace("b2", "\n2"),
			"not that of the log's end": func(m *export.Manifest, _ []export.Block) {
				m.Cuts[0].Base, m.Cuts[0].Last = m.Cuts[0].Base+1, m.Cuts[0].Last+1
			},
			"the group mail": func(m *export.Manifest, _ []export.Block) { m.Queue.Groups[0].Patterns = []string{">.a"} },
			"the rules":      func(m *export.Manifest, _ []export.Block) { m.Queue.Rules.Min = -1 },
		} {
			r.expectError(r.tryImport("copy", r.rewrite(file, edit)), cause)
			r.expectNoQueue("copy")
		}
	})
}

// Whatever a file with valid checksums holds, it is refused or makes a queue that the host can run and remove.
func TestAlteredFilesHarmNoHost(t *testing.T) {
	files := 15
	if isLong() {
		files = 3000
	}
	simulate(t, testkit.Options{}, func(r rig) {
		r.furnish(1)
		file, random, accepted := r.export(queue), rand.New(rand.NewPCG(1, 1)), 0
		for i := range files {
			altered := r.rewrite(file, func(_ *export.Manifest, blocks []export.Block) {
				body := blocks[random.IntN(len(blocks))].Body
				for range 1 + random.IntN(3) {
					at := random.IntN(len(body))
					body[at] = []byte{0, 1, 0x7f, 0xff, body[at] + 1, body[at] - 2, body[at] ^ 0x80}[random.IntN(7)]
				}
			})
			name := fmt.Sprint("copy", i)
			if r.tryImport(name, altered) != nil {
				r.expectNoQueue(name)
				continue
			}
			accepted++
			r.exercise(name)
			r.must(r.RemoveQueue(r.ctx, name))
		}
		r.Logf("%d of %d files were accepted", accepted, files)
		if log := r.cluster.Node(0).Log(); strings.Contains(log, "panic") {
			r.Error("a replica has panicked")
		}
		r.awaitHealthy(queue)
	})
}

// exercise has the host read all of a queue. The queue may be senseless, so errors do not count.
func (r rig) exercise(name string) {
	ctx, cancel := context.WithTimeout(r.ctx, time.Second)
	defer cancel()
	_, _ = r.DeadJobs(ctx, name, "mail")
	_, _ = r.RetryDead(ctx, name, "mail")
	if sub, err := r.SubscribeWith(ctx, client.SubscriberConfig{Queue: name, Name: "audit"}); err == nil {
		defer func() { _ = sub.Abort() }() // Only a crash of the host would matter here.
	}
	_ = r.Work(ctx, client.WorkerConfig{GroupConfig: client.GroupConfig{Queue: name, Name: "mail"}}, func(context.Context, *client.Job) ([]byte, error) { return nil, nil })
}
