package client_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/testkit/memnet"
)

// idRun is messages that each have a key and an ID of their own. Every tenth is delayed, if delay is set.
type idRun struct {
	name        string
	count, size int
	delay       time.Duration
}

func (r idRun) send(t *testing.T, p *client.Publisher) (receipts []client.Receipt) {
	t.Helper()
	payload := make([]byte, r.size)
	for n := range r.count {
		m := client.Outgoing{Key: fmt.Append(nil, "k", n), ID: r.name, Payload: payload}
		if n%10 == 9 {
			m.Delay = r.delay
		}
		receipt, err := p.PublishAsync(t.Context(), m)
		must(t, err)
		receipts = append(receipts, receipt)
	}
	return receipts
}

func placesOf(t *testing.T, receipts []client.Receipt) (places []client.Place) {
	t.Helper()
	for _, r := range receipts {
		must(t, r.Wait(t.Context()))
		places = append(places, r.Place())
	}
	return places
}

// publish publishes the messages from a publisher of their own.
func (r idRun) publish(t *testing.T, c *client.Client) []client.Place {
	t.Helper()
	p, err := c.Publisher(t.Context(), queue)
	must(t, err)
	defer func() { must(t, p.Close()) }()
	return placesOf(t, r.send(t, p))
}

// expectNew publishes the messages, and returns a check that they are duplicates of these from now on.
func (r idRun) expectNew(t *testing.T, c *client.Client) (expectDuplicates func(when string)) {
	t.Helper()
	first := r.publish(t, c)
	for n, place := range first {
		if place.Duplicate {
			t.Fatalf("message %d of %s is a duplicate of %+v", n, r.name, place)
		}
	}
	return func(when string) {
		t.Helper()
		expectDuplicatesOf(t, when, first, r.publish(t, c))
	}
}

func expectDuplicatesOf(t *testing.T, when string, first, again []client.Place) {
	t.Helper()
	for n, got := range again {
		if want := first[n]; !got.Duplicate || got.Exchange != want.Exchange || got.Offset != want.Offset || !got.Time.Equal(want.Time) {
			t.Fatalf("%s, message %d is at %+v, and the first at %+v", when, n, got, want)
		}
	}
}

func awaitRememberedIDs(t *testing.T, c *client.Client, count int64) {
	t.Helper()
	testkit.Eventually(t, fmt.Sprintf("%d IDs are remembered", count), func() bool {
		stats, err := c.Stats(t.Context(), queue)
		return err == nil && stats.RememberedIDs == count
	})
}

func TestIDsFollowTheirKeysWhateverTheClocksSay(t *testing.T) {
	t.Parallel()
	const window = time.Minute
	keyed := client.Keyed{DedupeWindowMillis: window.Milliseconds()}
	simulateKeyedQueue(t, testkit.Options{Hosts: 3, GCMs: 3}, client.Storage{}, keyed, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		awaitReplicas(t, c, 3)
		cluster.Node(1).Machine().StepClock(time.Hour)
		cluster.Node(2).Machine().StepClock(2 * time.Hour)
		early, began := idRun{name: "early", count: 200, delay: time.Second}, time.Now()
		expectEarly := early.expectNew(t, c)
		cluster.Node(0).Kill()
		expectEarly("after a failover")
		cluster.Node(0).Start()
		second := split(t, c)
		expectEarly("after a split")
		expectLate := idRun{name: "late", count: 200}.expectNew(t, c)
		split(t, c)
		restartAll(cluster)
		expectLate("after a restart")
		awaitRememberedIDs(t, c, 400)
		merge(t, c, second)
		expectLate("after a merge")
		awaitRememberedIDs(t, c, 400)
		time.Sleep(time.Until(began.Add(window - time.Second)))
		expectEarly("at the window's end")
		awaitUndelayed(t, c, queue, 400)

		time.Sleep(window / 2)
		awaitRememberedIDs(t, c, 0)
		early.expectNew(t, c)
	})
}

func TestIDsOutliveTheirMessages(t *testing.T) {
	t.Parallel()
	storage := client.Storage{MaxBytes: 1 << 20, MaxAgeMillis: 2000}
	simulateKeyedQueue(t, testkit.Options{}, storage, client.Keyed{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		disk := cluster.Node(0).Machine().Disk()
		empty := disk.Used()
		expectOld := idRun{name: "old", count: 5000, delay: time.Second}.expectNew(t, c)
		for round := range 12 {
			idRun{name: fmt.Sprint(round), count: 10, size: 100 << 10}.expectNew(t, c)
			time.Sleep(time.Second)
		}
		if used := disk.Used() - empty; used > 4<<20 {
			t.Errorf("the log takes %d bytes", used)
		}
		restartAll(cluster)
		expectOld("after retention")

		expectPurged := idRun{name: "purged", count: 100, delay: time.Hour}.expectNew(t, c)
		_, err := c.PurgeQueue(t.Context(), queue, time.Time{})
		must(t, err)
		expectDelayed := idRun{name: "delayed", count: 10, delay: time.Millisecond}.expectNew(t, c)
		var file bytes.Buffer
		_, err = c.ExportQueue(t.Context(), queue, &file, nil)
		must(t, err)
		must(t, c.RemoveQueue(t.Context(), queue))
		cluster.Node(0).Machine().StepClock(time.Hour)
		config := client.ImportConfig{Queue: queue, OnOverLimits: func(string) error { return nil }}
		_, err = c.ImportQueue(t.Context(), config, bytes.NewReader(file.Bytes()))
		must(t, err)
		for _, expect := range []func(string){expectOld, expectPurged, expectDelayed} {
			expect("after an import")
		}
	})
}

func TestALostConfirmStillNamesTheDuplicates(t *testing.T) {
	t.Parallel()
	simulateKeyedQueue(t, testkit.Options{}, client.Storage{}, client.Keyed{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		p, err := c.Publisher(t.Context(), queue)
		must(t, err)
		first := placesOf(t, idRun{name: "id", count: 15, delay: time.Hour}.send(t, p))
		host := cluster.Node(0).Machine().Addr
		cluster.Network().SetLink(cluster.ClientAddr(), host, memnet.Link{Delay: 100 * time.Millisecond})
		receipts := idRun{name: "id", count: 28, delay: time.Hour}.send(t, p)
		time.Sleep(150 * time.Millisecond)
		cluster.Network().SetLink(cluster.ClientAddr(), host, memnet.Link{Cut: true})
		cluster.Node(0).Kill()
		time.Sleep(time.Minute / 4) // The publisher gives up the connection, with the confirms that are on their way.
		cluster.Network().Heal()
		cluster.Node(0).Start()
		again := placesOf(t, receipts)
		must(t, p.Close())
		expectDuplicatesOf(t, "after a lost confirm", first, again[:len(first)])
		expectDuplicatesOf(t, "later", again, idRun{name: "id", count: 28}.publish(t, c))
	})
}

func TestNewIDsAreRefusedAtTheBoundOfMemory(t *testing.T) {
	t.Parallel()
	if os.Getenv("ROQ_TEST_LONG") == "" {
		t.Skip("this fills the memory for IDs: set ROQ_TEST_LONG=1")
	}
	const maxMessage = 1 << 20
	options := testkit.Options{Configure: func(_ int, o *settings.Options) { o.MaxMessage, o.MaxMemory = maxMessage, memory.Least(maxMessage) }}
	keyed := client.Keyed{DedupeWindowMillis: 30_000}
	simulateKeyedQueue(t, options, client.Storage{}, keyed, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		expectOld := idRun{name: "old", count: 100}.expectNew(t, c)
		p, err := c.Publisher(t.Context(), queue)
		must(t, err)
		count := 0
		for ; err == nil; count++ {
			err = p.PublishWith(t.Context(), client.Outgoing{Key: fmt.Append(nil, count), ID: "new"})
			if count%4000 == 0 && err == nil {
				err = p.Flush(t.Context())
			}
		}
		_ = p.Close() // It repeats the error.
		if !errors.Is(err, client.ErrNoRoom) || !strings.Contains(err.Error(), "raise --max-memory") || count < 300_000 {
			t.Fatalf("after %d IDs: %v", count, err)
		}
		testkit.Eventually(t, "the queue is full", func() bool { return describe(t, c).Health == client.HealthFull })
		expectOld("at the bound")
		publishEach(t, c, client.Outgoing{Key: []byte("without an ID")})

		split(t, c) // Both Exchanges are on one host, so the copy takes it past the bound.
		expectOld("after a split")
		time.Sleep(35 * time.Second)
		awaitRememberedIDs(t, c, 0)
		idRun{name: "old", count: 100}.expectNew(t, c)
	})
}

// The Go client refuses these itself, so the test speaks for it.
func TestAnExchangeRefusesIDsThatItCannotHonour(t *testing.T) {
	t.Parallel()
	for want, keyed := range map[string]*client.Keyed{"create it with --keyed": nil, "a batch with IDs has at most": {}} {
		testkit.Simulate(t, testkit.Options{}, func(t *testing.T, cluster *testkit.Cluster) {
			c := cluster.Client()
			must(t, c.CreateQueue(t.Context(), client.QueueConfig{Name: queue, Storage: &client.Storage{}, Keyed: keyed}))
			publishEach(t, c, client.Outgoing{Key: []byte("first")})
			q := describe(t, c)
			hello := wire.Hello{Service: wire.Publish, Queue: q.ID, Epoch: q.Exchanges[0].Epoch, Client: "ab"}
			conn, _, err := wire.Open(t.Context(), wire.Dialer{Socket: cluster.Dial}, q.Exchanges[0].Host, hello)
			must(t, err)
			defer conn.Close()
			var batch message.Batch
			for range 2 {
				batch.AppendWith((&message.Attributes{ID: []byte("id")}).AppendBlock(nil), []byte("key"), nil, make([]byte, wire.MaxBatch/2))
			}
			must(t, wire.BatchFrame{Batch: batch}.Frame().Write(conn))
			var answer wire.Frame
			for answer.Kind != wire.Refusal {
				answer, err = wire.ReadFrame(conn, wire.Overhead)
				must(t, err)
				if answer.Kind == wire.Confirm && answer.Confirm().Next > 0 {
					t.Fatal("the batch is confirmed")
				}
			}
			if reason := answer.Refusal().Reason; !strings.Contains(reason, want) {
				t.Errorf("it is refused with %q", reason)
			}
		})
	}
}
