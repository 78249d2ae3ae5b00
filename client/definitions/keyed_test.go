package definitions

import (
	"strings"
	"testing"

	"github.com/roq-go/roq/client"
)

// clusterWithKeyed adds the keyed queue trades to the sample.
func clusterWithKeyed() cluster {
	c := sampleCluster()
	c.queues = append(c.queues, client.Queue{
		Name: "trades", Running: true, Storage: c.queues[0].Storage, Keyed: &client.Keyed{Parts: 2, DedupeWindowMillis: 600_000},
	})
	return c
}

func TestPlansOfKeyedQueues(t *testing.T) {
	t.Parallel()
	for file, want := range map[string]string{
		clusterWithKeyed().definitions().String():                               "",
		"[queue.trades]|key-parts = 2|dedupe-window = '600s'|keep-last = false": "",
		"[queue.orders]|keyed = false":                                          "",
		"[queue.trades]|keyed = true|max-age = '1d'":                            `change [queue.trades] - max-age = "7d" + max-age = "1d"`,
		"[queue.a]|keyed = true|replicas = 2|[queue.a.group.g]":                 "create [queue.a] + keyed = true + replicas = 2 create [queue.a.group.g]",
	} {
		if got := outcome(file, clusterWithKeyed()); got != want {
			t.Errorf("%s\ngives %s\nwant  %s", file, got, want)
		}
	}
}

func TestProblemsOfKeyedQueues(t *testing.T) {
	t.Parallel()
	for file, want := range map[string]string{
		"[queue.a]|key-parts = 33":                      "f:2: bad value for key-parts: give a number from 1 to 32",
		"[queue.a]|dedupe-window = '0s'":                "f:2: bad value for dedupe-window: give a time from 1s to 7d",
		"[queue.a]|durable = true|keep-last = true":     "f:3: only a keyed queue has keep-last: add keyed = true to [queue.a]",
		"[queue.a]|keyed = true|durable = false":        "f:3: a keyed queue always has durable = true",
		"[queue.a]|keyed = true|no-plain-ports = false": "f:3: a keyed queue always has no-plain-ports = true",
		"[queue.orders]|key-parts = 1":                  "f:2: only a keyed queue has key-parts: orders was created without that",
		"[queue.orders]|keyed = true|key-parts = 1":     "f:2: [queue.orders] exists with keyed = false, which cannot be changed",
		"[queue.trades]|keyed = false":                  "f:2: [queue.trades] exists with keyed = true, which cannot be changed",
		"[queue.new]|[queue.trades]|key-parts = 0":      "f:3: [queue.trades] exists with key-parts = 2, which cannot be changed; a keyed queue gets it",
		"[queue.trades]|dedupe-window = '1h'":           `f:2: [queue.trades] exists with dedupe-window = "10m", which cannot be changed`,
		"[queue.trades.scale]|max-producers = 4":        "f:2: the publishers of a keyed queue send to all",
		"[queue.trades]|keep-last = true":               "f:2: [queue.trades] exists with keep-last = false, which cannot be changed",
	} {
		if got := outcome(file, clusterWithKeyed()); !strings.HasPrefix(got, want) || strings.Contains(got, "\n") {
			t.Errorf("%s\ngives %s\nwant  %s", file, got, want)
		}
	}
}
