package backup

import (
	"bytes"
	"context"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/ident"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/testkit"
)

// exportAround exports the queue, and calls meanwhile once the export has begun, and before it has read a message.
func (r rig) exportAround(meanwhile func()) ([]byte, error) {
	var file bytes.Buffer
	once := sync.OnceFunc(meanwhile)
	_, err := r.ExportQueue(r.ctx, queue, &file, func(client.TransferProgress) { once() })
	return file.Bytes(), err
}

func (r rig) leader() *testkit.Node {
	name := r.describe(queue).Exchanges[0].Host
	for _, n := range r.cluster.Hosts() {
		if n.Name() == name {
			return n
		}
	}
	r.Fatalf("no node is %s", name)
	return nil
}

const mebibyte = 1 << 20

// fill stores more than the buffers between a leader and an exporter hold.
func (r rig) fill(replicas int) (stored []string) {
	r.create(queue, client.Storage{Replicas: replicas, MaxBytes: 3 * mebibyte})
	r.publish(queue, "old", 40, 100_000)
	time.Sleep(time.Second)
	return r.replay(queue)
}

func TestAnExportOutlastsRetentionAndTheLead(t *testing.T) {
	simulate(t, testkit.Options{Hosts: 3}, func(r rig) {
		stored, leader := r.fill(3), r.leader()
		disk := leader.Machine().Disk()
		var held int64
		file, err := r.exportAround(func() {
			r.must(r.DrainHost(r.ctx, leader.Name()))
			testkit.Eventually(r, "the lead has moved", func() bool { return r.leader() != leader })
			r.publish(queue, "new", 40, 100_000)
			time.Sleep(10 * time.Second)
			held = disk.Used()
		})
		r.must(err)
		testkit.Eventually(r, "what the export held is freed", func() bool { return disk.Used() < held-mebibyte })
		if len(stored) == 40 || bytes.Contains(file, []byte("old0old0")) || bytes.Contains(file, []byte("new0new0")) {
			r.Error("the file holds messages that were deleted before the export, or stored after it")
		}
		_, err = r.ImportQueue(r.ctx, client.ImportConfig{Queue: "copy", Storage: client.Storage{Replicas: 1}}, bytes.NewReader(file))
		r.must(err)
		r.expectSame("the replay", r.replay("copy"), stored)
	})
}

func TestAnExportFailsWithTheCause(t *testing.T) {
	for cause, fault := range map[string]func(rig){
		"the connection has failed": func(r rig) {
			r.leader().Kill()
			r.cluster.Node(0).Start()
		},
		"is full": func(r rig) {
			r.publish(queue, "new", 40, 100_000)
			disk := r.leader().Machine().Disk()
			held := disk.Used()
			disk.SetCapacity(held)
			testkit.Eventually(r, "the disk has room again", func() bool { return disk.Used() < held-mebibyte })
			disk.SetCapacity(-1)
		},
		"256MiB behind retention": func(r rig) {
			for range 70 {
				r.publish(queue, "new", 40, 100_000)
				time.Sleep(time.Second)
			}
		},
	} {
		t.Run(cause, func(t *testing.T) {
			if cause == "256MiB behind retention" && !isLong() {
				t.Skip("set ROQ_TEST_LONG=1")
			}
			simulate(t, testkit.Options{}, func(r rig) {
				r.fill(1)
				file, err := r.exportAround(func() { fault(r) })
				r.expectError(err, "Exchange 1", cause)
				r.expectError(r.tryImport("copy", file), "cut short")
			})
		})
	}
}

// The exporter reaches the second Exchange late, and a publisher moves there in the meantime.
func TestNoFenceLiesBeyondAnotherCut(t *testing.T) {
	simulate(t, testkit.Options{Hosts: 2, SeparateGCM: true}, func(r rig) {
		first, second := r.cluster.Node(0), r.cluster.Node(1)
		r.createOnTwoHosts()
		r.must(r.tryImport("copy", r.exportLate(second, 1, func() {
			r.storeAt(first, 1, "before", nil)
			r.storeAt(second, 2, "after", []wire.EpochOffset{{Epoch: 1, Offset: 1}})
		})))
		r.expectSame("the replay", keysOf(r.read(client.SubscriberConfig{Queue: "copy"}, 0)), []string{"after", "before"})

		// A fence that the queue itself cannot pass does not keep it from being exported.
		r.storeAt(second, 2, "stuck", []wire.EpochOffset{{Epoch: 1, Offset: 1000}})
		r.export(queue)
	})
}

// storeAt stores a message in one Exchange, as a publisher that has moved there would.
func (r rig) storeAt(host *testkit.Node, epoch int64, key string, fences []wire.EpochOffset) {
	hello := wire.Hello{Service: wire.Publish, Queue: r.describe(queue).ID, Epoch: epoch, Client: ident.New(), Fences: fences}
	conn, _, err := wire.Open(r.ctx, wire.Dialer{Socket: r.cluster.Dial}, host.Name(), hello)
	r.must(err)
	defer conn.Close()
	var batch message.Batch
	batch.Append([]byte(key), []byte(hello.Client), nil)
	r.must(wire.BatchFrame{Batch: batch}.Frame().Write(conn))
	for confirmed := false; !confirmed; {
		frame, err := wire.ReadFrame(conn, wire.MaxDocument)
		r.must(err)
		confirmed = frame.Kind == wire.Confirm && frame.Confirm().Next == 1
	}
}

// The exporter reaches the Exchange that keeps a name's position late, and the name reads on in the other meanwhile.
func TestNoNamedPositionLiesBeyondACut(t *testing.T) {
	for late := range 2 {
		simulate(t, testkit.Options{Hosts: 2, SeparateGCM: true}, func(r rig) {
			r.createOnTwoHosts()
			r.read(client.SubscriberConfig{Queue: queue, Name: "audit"}, 0)
			file := r.exportLate(r.cluster.Node(late), 2, func() { // The first dial is for the names.
				r.storeAt(r.cluster.Node(1-late), int64(2-late), "read", nil)
				r.read(client.SubscriberConfig{Queue: queue, Name: "audit"}, 0)
			})
			r.must(r.tryImport("copy", file))
			r.publish("copy", "new", 1, 10)
			r.expectSame("what the name gets", keysOf(r.read(client.SubscriberConfig{Queue: "copy", Name: "audit"}, 0)), []string{"new0"})
		})
	}
}

func (r rig) createOnTwoHosts() {
	r.must(r.CreateQueue(r.ctx, client.QueueConfig{Name: queue, Host: r.cluster.Node(0).Name(), NoPlainPorts: true, Storage: &client.Storage{}}))
	r.must(r.AddExchange(r.ctx, queue, r.cluster.Node(1).Name()))
}

// exportLate exports the queue, and calls meanwhile before the exporter's nth dial to a host.
func (r rig) exportLate(host *testkit.Node, nth int64, meanwhile func()) []byte {
	var dials atomic.Int64
	config := r.cluster.ClientConfig()
	config.Dial = func(ctx context.Context, addr string) (net.Conn, error) {
		if strings.HasPrefix(addr, host.Machine().Addr.String()+":") && dials.Add(1) == nth {
			time.Sleep(50 * time.Millisecond)
			meanwhile()
		}
		return r.cluster.Dial(ctx, addr)
	}
	exporter, err := config.Connect(r.ctx)
	r.must(err)
	defer exporter.Close()
	r.Client = exporter
	return r.export(queue)
}

func TestADeletedMessageDoesNotBecomeDueAgain(t *testing.T) {
	simulate(t, testkit.Options{}, func(r rig) {
		r.create(queue, client.Storage{})
		r.publishOne(queue, client.Outgoing{Key: []byte("late"), Delay: time.Minute})
		r.publishOne(queue, client.Outgoing{Key: []byte("early"), Delay: time.Second})
		time.Sleep(2 * time.Second)
		_, err := r.PurgeQueue(r.ctx, queue, time.Now())
		r.must(err)
		r.must(r.tryImport("copy", r.export(queue)))
		time.Sleep(time.Minute)
		r.expectSame("the replay", keysOf(r.read(client.SubscriberConfig{Queue: "copy"}, 0)), []string{"late"})
	})
}
