package client_test

import (
	"bytes"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/protocol/keyspace"
	"github.com/roq-go/roq/internal/testkit"
)

const delayedKeys = 50

// publishDelayed gives each of the keys count messages, of which the first is due at once, and the others a step apart.
func publishDelayed(t *testing.T, c *client.Client, count int, step time.Duration) (began time.Time) {
	t.Helper()
	p, err := c.Publisher(t.Context(), queue)
	must(t, err)
	began = time.Now()
	for n := range count {
		for key := range delayedKeys {
			must(t, p.PublishWith(t.Context(), client.Outgoing{Key: fmt.Append(nil, "k", key), Payload: fmt.Append(nil, n), Delay: time.Duration(n) * step}))
		}
	}
	must(t, p.Close())
	return began
}

// expectDelayed reads what publishDelayed has published: once, in order, and not early. It returns the homes that it came from.
func expectDelayed(t *testing.T, sub *client.Subscriber, began time.Time, count int, step time.Duration) map[int]bool {
	t.Helper()
	next, homes := map[string]int{}, map[int]bool{}
	left := count * delayedKeys
	for m, err := range sub.Messages(t.Context()) {
		must(t, err)
		n := next[string(m.Key)]
		if string(m.Payload) != strconv.Itoa(n) || m.Time.Before(began.Add(time.Duration(n)*step).Truncate(time.Microsecond)) {
			t.Fatalf("%s has %s after %v, and expected %d", m.Key, m.Payload, m.Time.Sub(began), n)
		}
		next[string(m.Key)], homes[m.Exchange] = n+1, true
		left--
		if left == 0 {
			break
		}
	}
	return homes
}

func awaitUndelayed(t *testing.T, c *client.Client, name string, stored int64) {
	t.Helper()
	testkit.Eventually(t, fmt.Sprintf("%d messages are stored, and none is delayed", stored), func() bool {
		counted, err := c.PreviewPurge(t.Context(), name, time.Time{})
		return err == nil && counted == client.PurgeResult{Messages: stored}
	})
}

func TestDelayedMessagesFollowTheirKeys(t *testing.T) {
	t.Parallel()
	simulateKeyedQueue(t, testkit.Options{Hosts: 3, GCMs: 3}, client.Storage{}, client.Keyed{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		const count, step = 60, 250 * time.Millisecond
		began := publishDelayed(t, c, count, step)
		second := split(t, c)
		time.Sleep(time.Second)
		split(t, c)
		beginMerge(t, c, 1)
		cluster.Node(0).Kill()
		cluster.Node(0).Start()
		awaitHomes(t, c, 2)
		split(t, c)
		merge(t, c, second)
		if homes := expectDelayed(t, from(t, c, client.FromStart), began, count, step); len(homes) < 3 {
			t.Errorf("the messages came from the Exchanges %v", homes)
		}
		awaitUndelayed(t, c, queue, count*delayedKeys)
	})
}

func TestAKeyedQueueIsImportedWithItsHomes(t *testing.T) {
	t.Parallel()
	simulateKeyedQueue(t, testkit.Options{}, client.Storage{}, client.Keyed{}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		const count, step = 3, 10 * time.Second
		began := publishDelayed(t, c, count, step)
		must(t, c.AddExchange(t.Context(), queue, ""))
		must(t, c.AddExchange(t.Context(), queue, ""))
		keys := *awaitHomes(t, c, 3).Keys
		var file bytes.Buffer
		_, err := c.ExportQueue(t.Context(), queue, &file, nil)
		must(t, err)
		must(t, c.RemoveQueue(t.Context(), queue))

		must(t, c.CreateQueue(t.Context(), client.QueueConfig{Name: queue, Storage: &client.Storage{}}))
		if _, err := c.ImportQueue(t.Context(), client.ImportConfig{Queue: queue}, bytes.NewReader(file.Bytes())); err == nil {
			t.Fatal("a keyed export has replaced an ordinary queue")
		}
		must(t, c.RemoveQueue(t.Context(), queue))
		_, err = c.ImportQueue(t.Context(), client.ImportConfig{Queue: queue}, bytes.NewReader(file.Bytes()))
		must(t, err)
		expectDelayed(t, from(t, c, client.FromStart), began, count, step)
		awaitUndelayed(t, c, queue, count*delayedKeys)
		for m, err := range from(t, c, client.FromStart).Messages(t.Context()) {
			must(t, err)
			if string(m.Payload) == "2" {
				if home := keyspace.HomeOf(keys, keyspace.HashOf(m.Key, 0).Point()); m.Exchange != home {
					t.Errorf("%s came from Exchange %d, and its home is %d", m.Key, m.Exchange, home)
				}
				break
			}
		}
	})
}

func TestAPurgeDuringAMoveLeavesNoDelayedMessage(t *testing.T) {
	t.Parallel()
	simulateKeyedQueue(t, testkit.Options{Hosts: 3}, client.Storage{}, client.Keyed{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		publishDelayed(t, c, 200, time.Hour)
		second := split(t, c)
		delayClients(cluster)
		beginMerge(t, c, second)
		_, err := c.PurgeQueue(t.Context(), queue, time.Time{})
		must(t, err)
		awaitHomes(t, c, 1)
		awaitUndelayed(t, c, queue, 0)
	})
}
