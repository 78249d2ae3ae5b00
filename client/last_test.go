package client_test

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

const smallestLimit = 64 << 10

var threeGCMs = testkit.Options{Hosts: 3, GCMs: 3}

func simulateLastValues(t *testing.T, options testkit.Options, storage client.Storage, test scenario) {
	t.Helper()
	simulateKeyedQueue(t, options, storage, client.Keyed{KeepLast: true}, test)
}

func tryPut(t *testing.T, c *client.Client, messages ...client.Outgoing) error {
	t.Helper()
	p, err := c.Publisher(t.Context(), queue)
	must(t, err)
	for i := 0; i < len(messages) && err == nil; i++ {
		err = p.PublishWith(t.Context(), messages[i])
	}
	return errors.Join(err, p.Close())
}

func put(t *testing.T, c *client.Client, messages ...client.Outgoing) {
	t.Helper()
	must(t, tryPut(t, c, messages...))
}

func valueOf(key, payload string) client.Outgoing {
	return client.Outgoing{Key: []byte(key), Payload: []byte(payload)}
}

// valuesOf gives the payload to so many keys with a prefix.
func valuesOf(prefix string, count int, payload string) (messages []client.Outgoing) {
	for n := range count {
		messages = append(messages, valueOf(fmt.Sprint(prefix, n), payload))
	}
	return messages
}

// expectValue expects no value if the payload is "".
func expectValue(t *testing.T, c *client.Client, key, payload string) client.Message {
	t.Helper()
	m, err := c.Last(t.Context(), queue, []byte(key))
	if string(m.Payload) != payload || payload == "" != errors.Is(err, client.ErrNoMessage) {
		t.Fatalf("%s has %.40q, %v; want %.40q", key, m.Payload, err, payload)
	}
	return m
}

// allValues returns the last message of each key that a subscriber gets from the last values to the end.
func allValues(t *testing.T, c *client.Client) map[string]client.Message {
	t.Helper()
	sub, err := c.SubscribeWith(t.Context(), client.SubscriberConfig{Queue: queue, From: client.FromLast, UntilEnd: true})
	must(t, err)
	values := map[string]client.Message{}
	for m, err := range sub.Messages(t.Context()) {
		must(t, err)
		values[string(m.Key)] = m
	}
	must(t, sub.Close())
	return values
}

func expectValues(t *testing.T, c *client.Client, when string, want map[string]client.Message) {
	t.Helper()
	got := allValues(t, c)
	for key, m := range want {
		if !reflect.DeepEqual(got[key], m) {
			t.Fatalf("%s, %s has %+v, and had %+v", when, key, got[key], m)
		}
	}
	if len(got) != len(want) {
		t.Fatalf("%s, there are %d values, and there were %d", when, len(got), len(want))
	}
}

func awaitValueStats(t *testing.T, c *client.Client, values int, stored int64) {
	t.Helper()
	testkit.Eventually(t, fmt.Sprintf("there are %d values and %d messages", values, stored), func() bool {
		stats, err := c.Stats(t.Context(), queue)
		count, previewErr := c.PreviewPurge(t.Context(), queue, time.Time{})
		return err == nil && previewErr == nil && stats.LastValues == int64(values) && count.LastValues == int64(values) && count.Messages == stored
	})
}

// churn has retention pass all that is stored, several times over.
func churn(t *testing.T, c *client.Client, bytes int) {
	t.Helper()
	for range 4 {
		for range bytes / 4 / (32 << 10) {
			put(t, c, valuesOf("churn", 8, strings.Repeat("x", 4<<10))...)
		}
		time.Sleep(time.Second)
	}
	for _, m := range valuesOf("churn", 8, "") {
		must(t, c.Forget(t.Context(), queue, m.Key))
	}
}

func killLeaders(t *testing.T, cluster *testkit.Cluster) {
	t.Helper()
	for _, n := range cluster.Hosts() {
		n.Kill()
		time.Sleep(3 * time.Second)
		n.Start()
	}
}

func TestALastValueIsTheNewestMessageThatWasStored(t *testing.T) {
	t.Parallel()
	simulateKeyedQueue(t, testkit.Options{}, client.Storage{}, client.Keyed{Parts: 1, KeepLast: true}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		expectValue(t, c, "a.1", "")
		must(t, c.Forget(t.Context(), queue, []byte("a.1")))
		second := client.Outgoing{Key: []byte("a.1"), Payload: []byte("second"), ID: "id", Headers: client.Headers{"trace": "t"}}
		put(t, c, valueOf("a.1", "first"), valueOf("a.2", "other"), second, valueOf("", "empty key"))
		stored, err := c.StoredMessage(t.Context(), queue, 1, 3)
		must(t, err)
		if m := expectValue(t, c, "a.1", "second"); !reflect.DeepEqual(m, stored) || m.ID() != "id" || m.Header("trace") != "t" {
			t.Errorf("got %+v, and %+v is stored", m, stored)
		}
		expectValue(t, c, "a", "")
		expectValue(t, c, "", "empty key")

		put(t, c, valueOf("a.1", "third"), second, valueOf("a.3", "after a duplicate"))
		expectValue(t, c, "a.1", "third")
		if m := expectValue(t, c, "a.3", "after a duplicate"); m.Offset != 6 {
			t.Errorf("its offset is %d", m.Offset)
		}

		put(t, c, client.Outgoing{Key: []byte("a.1"), Payload: []byte("delayed"), Delay: time.Second, TTL: 2500 * time.Millisecond})
		expectValue(t, c, "a.1", "third")
		must(t, c.Forget(t.Context(), queue, []byte("a.1")))
		expectValue(t, c, "a.1", "")
		time.Sleep(3400 * time.Millisecond)
		expectValue(t, c, "a.1", "delayed")
		time.Sleep(200 * time.Millisecond)
		expectValue(t, c, "a.1", "")
		expectValue(t, c, "a.2", "other")
		awaitValueStats(t, c, 3, 7)
	})
}

func TestLastValuesOutliveRetentionFailoverMovesAndAnImport(t *testing.T) {
	t.Parallel()
	storage := client.Storage{MaxBytes: smallestLimit, MaxAgeMillis: 5000}
	simulateLastValues(t, threeGCMs, storage, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		put(t, c, valuesOf("k", 100, "old")...)
		put(t, c, valuesOf("k", 50, "new")...)
		put(t, c, valueOf("secret", "forgotten payload"), client.Outgoing{Key: []byte("h"), ID: "id", Headers: client.Headers{"a": "b"}, TTL: time.Hour})
		must(t, c.Forget(t.Context(), queue, []byte("secret")))
		want := allValues(t, c)
		if len(want) != 101 || string(want["k49"].Payload) != "new" || string(want["k50"].Payload) != "old" {
			t.Fatalf("got %v", want)
		}
		churn(t, c, 512<<10)
		expectValues(t, c, "after retention", want)
		killLeaders(t, cluster)
		expectValues(t, c, "after a change of leader", want)
		second := split(t, c)
		split(t, c)
		expectValues(t, c, "after two splits", want)
		for _, key := range []string{"k1", "k2", "k3", "k4", "k5", "k6"} {
			must(t, c.Forget(t.Context(), queue, []byte(key)))
			delete(want, key)
		}
		churn(t, c, 512<<10)
		merge(t, c, 1)
		merge(t, c, second)
		restartAll(cluster)
		expectValues(t, c, "after two merges and a restart", want)
		split(t, c)
		time.Sleep(6 * time.Second)
		awaitValueStats(t, c, len(want), 0)
		testkit.Eventually(t, "the sealed Exchanges have ended", func() bool { return len(describe(t, c).Exchanges) == 2 })
		put(t, c, valueOf("k7", "retained"))
		want["k7"] = expectValue(t, c, "k7", "retained")

		var file bytes.Buffer
		_, err := c.ExportQueue(t.Context(), queue, &file, nil)
		must(t, err)
		if bytes.Contains(file.Bytes(), []byte("forgotten payload")) {
			t.Error("the export has a forgotten value")
		}
		must(t, c.RemoveQueue(t.Context(), queue))
		_, err = c.ImportQueue(t.Context(), client.ImportConfig{Queue: queue}, &file)
		must(t, err)
		expectValues(t, c, "after an import", want)
		churn(t, c, 512<<10)
		restartAll(cluster)
		expectValues(t, c, "after more retention", want)
	})
}

func TestLastValuesHoldLittleDiskAndRestWhenIdle(t *testing.T) {
	t.Parallel()
	simulateLastValues(t, testkit.Options{}, client.Storage{MaxBytes: smallestLimit}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		disk := cluster.Node(0).Machine().Disk()
		put(t, c, valuesOf("k", 100, "cold")...)
		before := disk.Used()
		churn(t, c, 2<<20)
		time.Sleep(5 * time.Second)
		if grown := disk.Used() - before; grown > 8*smallestLimit {
			t.Errorf("the disk has %d bytes more", grown)
		}
		written := disk.Written()
		for n := range 10 {
			expectValue(t, c, fmt.Sprint("k", n), "cold")
			time.Sleep(time.Second)
		}
		if more := disk.Written() - written; more > 0 {
			t.Errorf("with only reads, %d bytes were written", more)
		}
	})
}

func TestAPurgeDeletesLastValuesByTheirOriginalTime(t *testing.T) {
	t.Parallel()
	simulateLastValues(t, testkit.Options{}, client.Storage{MaxBytes: smallestLimit}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		put(t, c, valuesOf("early", 20, "v")...)
		time.Sleep(time.Second)
		between := time.Now()
		put(t, c, append(valuesOf("late", 30, "v"), valueOf("early0", "again"))...)
		churn(t, c, 512<<10)
		split(t, c)
		purged, err := c.PurgeQueue(t.Context(), queue, between)
		if err != nil || purged.LastValues != 19 {
			t.Fatalf("purged %+v, %v", purged, err)
		}
		restartAll(cluster)
		expectValue(t, c, "early1", "")
		expectValue(t, c, "early0", "again")
		purged, err = c.PurgeQueue(t.Context(), queue, time.Time{})
		if err != nil || purged.LastValues != 31 {
			t.Fatalf("purged %+v, %v", purged, err)
		}
		put(t, c, valueOf("late1", "again"))
		restartAll(cluster)
		expectValue(t, c, "late1", "again")
		awaitValueStats(t, c, 1, 1)
	})
}

func TestLastValuesAtTheirLimitRefuseOnlyNewKeys(t *testing.T) {
	t.Parallel()
	simulateLastValues(t, testkit.Options{}, client.Storage{MaxBytes: smallestLimit}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		expectFull := func(cause string, m client.Outgoing) {
			t.Helper()
			if err := tryPut(t, c, m); !errors.Is(err, client.ErrNoRoom) || !strings.Contains(err.Error(), cause) {
				t.Fatalf("got %v, want %q", err, cause)
			}
		}
		large := strings.Repeat("x", smallestLimit/4)
		put(t, c, valuesOf("k", 4, large)...)
		expectFull("no room for new keys", valueOf("new", "v"))
		testkit.Eventually(t, "the queue is full", func() bool {
			q := describe(t, c)
			return q.Health == bsonproto.HealthFull && strings.Contains(q.Reason, "last values")
		})
		restartAll(cluster)
		expectFull("no room for new keys", client.Outgoing{Key: []byte("new"), Delay: time.Second})
		put(t, c, valueOf("k0", strings.Repeat(large, 5)))
		expectFull("no room for larger values", valueOf("k1", large+"x"))
		put(t, c, valueOf("k1", large))
		must(t, c.Forget(t.Context(), queue, []byte("k0")))
		put(t, c, client.Outgoing{Key: []byte("new"), Payload: []byte(large), TTL: time.Second})
		expectFull("no room for new keys", valueOf("newer", "v"))
		time.Sleep(2 * time.Second)
		put(t, c, client.Outgoing{Key: []byte("k1"), Payload: []byte(large), Delay: time.Hour})
		expectFull("last values, delayed messages and failed jobs", valueOf("newer", "v"))
		must(t, c.Forget(t.Context(), queue, []byte("k2")))
		put(t, c, valueOf("newer", "v"))
	})
}

func TestLastValuesNeedTheirQueueAndTheirRights(t *testing.T) {
	t.Parallel()
	simulateLastValues(t, testkit.Options{Secure: true}, client.Storage{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		must(t, c.CreateQueue(t.Context(), client.QueueConfig{Name: "transient"}))
		must(t, c.CreateQueue(t.Context(), client.QueueConfig{Name: "keyed", Storage: &client.Storage{}, Keyed: &client.Keyed{}}))
		try := func(c *client.Client, name string) (get, subscribe, forget error) {
			_, get = c.Last(t.Context(), name, []byte("k"))
			sub, subscribe := c.SubscribeWith(t.Context(), client.SubscriberConfig{Queue: name, From: client.FromLast})
			if subscribe == nil {
				must(t, sub.Close())
			}
			return get, subscribe, c.Forget(t.Context(), name, []byte("k"))
		}
		for _, name := range []string{"transient", "keyed"} {
			get, subscribe, forget := try(c, name)
			for _, err := range []error{get, subscribe, forget} {
				if !errors.Is(err, client.ErrNoLastValues) || errors.Is(err, client.ErrNotKeyed) == (name == "keyed") || !strings.Contains(err.Error(), "--keep-last") {
					t.Errorf("on %s: %v", name, err)
				}
			}
		}
		put(t, c, valueOf("k", "v"))
		reader := cluster.ClientAs(cluster.AddUser("reader", bsonproto.Rights{Subscribe: []string{queue}}))
		if get, subscribe, forget := try(reader, queue); get != nil || subscribe != nil || !errors.Is(forget, client.ErrRefused) {
			t.Errorf("with the right to subscribe: %v; %v; %v", get, subscribe, forget)
		}
		writer := cluster.ClientAs(cluster.AddUser("writer", bsonproto.Rights{Publish: []string{queue}}))
		if get, subscribe, forget := try(writer, queue); !errors.Is(get, client.ErrRefused) || !errors.Is(subscribe, client.ErrRefused) || forget != nil {
			t.Errorf("with the right to publish: %v; %v; %v", get, subscribe, forget)
		}
		for _, err := range []error{c.RewindGroup(t.Context(), queue, "g", client.FromLast), c.RewindSubscriber(t.Context(), queue, "n", client.FromLast)} {
			if err == nil || !strings.Contains(err.Error(), "only a new subscriber") {
				t.Errorf("a rewind to the last values: %v", err)
			}
		}
		if _, err := c.Last(t.Context(), queue, make([]byte, 1<<20)); !errors.Is(err, client.ErrTooLarge) {
			t.Errorf("with a huge key: %v", err)
		}
	})
}
