package hostmgr_test

import (
	"errors"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/storage/vfs"
	"github.com/roq-go/roq/internal/testkit"
)

func TestASalvageKeepsEveryIntactLastValue(t *testing.T) {
	t.Parallel()
	testkit.Simulate(t, testkit.Options{}, func(t *testing.T, cluster *testkit.Cluster) {
		const keys, lost = 10, 5
		c, n := cluster.Client(), cluster.Node(0)
		must(t, c.CreateQueue(t.Context(), client.QueueConfig{Name: "q", Storage: &client.Storage{}, Keyed: &client.Keyed{KeepLast: true}}))
		p, err := c.Publisher(t.Context(), "q")
		must(t, err)
		for key := range keys {
			must(t, errors.Join(p.Publish(t.Context(), fmt.Append(nil, key), padded(key)), p.Flush(t.Context())))
		}
		must(t, p.Close())
		time.Sleep(time.Second)
		n.Stop()
		path := flip(t, n, lost)
		must(t, vfs.Replace(diskOf(n), filepath.Join(filepath.Dir(path), "checkpoint.state"), []byte("rubbish of some length")))
		n.Launch()
		salvage(t, c, verify(t, c, stopped))
		for key := range keys {
			m, err := c.Last(t.Context(), "q", fmt.Append(nil, key))
			if key == lost && !errors.Is(err, client.ErrNoMessage) || key != lost && string(m.Payload) != string(padded(key)) {
				t.Errorf("the key %d has %.20q, %v", key, m.Payload, err)
			}
		}
	})
}
