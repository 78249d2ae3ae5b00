package client_test

import (
	"fmt"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

// TestAMillionLastValues logs how long each step takes.
func TestAMillionLastValues(t *testing.T) {
	if os.Getenv("ROQ_TEST_LONG") == "" {
		t.Skip("set ROQ_TEST_LONG=1")
	}
	const keys = 1_000_000
	cluster := testkit.Start(t, testkit.Options{})
	c := cluster.Client()
	must(t, c.CreateQueue(t.Context(), client.QueueConfig{Name: queue, Storage: &client.Storage{MaxAgeMillis: 2000}, Keyed: &client.Keyed{KeepLast: true}}))
	step := func(what string, do func()) {
		began := time.Now()
		do()
		took := time.Since(began)
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		t.Logf("%s: %v; the heap has %d MiB", what, took.Round(time.Millisecond), stats.HeapAlloc>>20)
	}
	readAll := func() {
		sub, err := c.SubscribeWith(t.Context(), client.SubscriberConfig{Queue: queue, From: client.FromLast, UntilEnd: true})
		must(t, err)
		count := 0
		for _, err := range sub.Messages(t.Context()) {
			must(t, err)
			count++
		}
		must(t, sub.Close())
		if count != keys {
			t.Fatalf("got %d values", count)
		}
	}
	step("publish", func() {
		p, err := c.Publisher(t.Context(), queue)
		must(t, err)
		for n := range keys {
			must(t, p.Publish(t.Context(), fmt.Append(nil, "k", n), []byte("a value of some thirty-two bytes")))
		}
		must(t, p.Close())
	})
	get := func(n int) { expectValue(t, c, fmt.Sprint("k", n), "a value of some thirty-two bytes") }
	step("100 gets", func() {
		for n := range 100 {
			get(n * 9973)
		}
	})
	step("from last", readAll)
	step("a restart and a get", func() {
		cluster.Node(0).Stop()
		cluster.Node(0).Start()
		get(0)
	})
	step("a split", func() { split(t, c) })
	step("from last", readAll)
}
