package examples_test

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

func call(t *testing.T, c *client.Client, payload string) (string, error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	result, err := c.Call(ctx, "q", []byte("k"), []byte(payload))
	return string(result), err
}

func wantResult(t *testing.T, c *client.Client, payload, want string) {
	t.Helper()
	if got, err := call(t, c, payload); err != nil || got != want {
		t.Fatalf("the result for %q is %q, %v; want %q", payload, got, err, want)
	}
}

func pythonWorker(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	return python(t, append([]string{"testdata/dealer_worker.py"}, args...)...)
}

func TestGatewayPythonWorkerAndCaller(t *testing.T) {
	t.Parallel()
	for name, storage := range map[string]*client.Storage{"transient": nil, "durable": {Replicas: 1}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := testkit.Start(t, testkit.Options{})
			must(t, c.Client().CreateQueue(t.Context(), client.QueueConfig{Name: "q", Storage: storage}))
			gateway := c.Node(0).GatewayAddr()
			testkit.Spawn(t, pythonWorker(t, gateway, "q/squares"))
			awaitGroup(t, c.Client(), "the worker is there", func(g client.GroupStats) bool { return g.Workers == 1 })
			p := testkit.Spawn(t, python(t, "testdata/dealer_call.py", gateway, "q/k", "twelve"))
			if p.Wait() != 1 || !strings.HasPrefix(p.Stderr(), "dead: ") || !strings.Contains(p.Stderr(), "not a whole number") {
				t.Fatal("want exit code 1, and a dead job with the worker's error")
			}
			wantOutput(t, testkit.Spawn(t, python(t, "testdata/dealer_call.py", gateway, "q/k", "12", "squares")), "144\n")
		})
	}
}

func awaitGroup(t *testing.T, c *client.Client, what string, holds func(client.GroupStats) bool) {
	t.Helper()
	testkit.Eventually(t, what, func() bool {
		stats, err := c.Stats(t.Context(), "q")
		must(t, err)
		return len(stats.Groups) == 1 && holds(stats.Groups[0])
	})
}

func TestGatewayWorkersOfOneJob(t *testing.T) {
	t.Parallel()
	jobs := 10
	if os.Getenv("ROQ_TEST_LONG") == "1" {
		jobs = 200
	}
	for _, style := range []string{"close", "max-jobs", "stop"} {
		t.Run(style, func(t *testing.T) {
			t.Parallel()
			gateway, c := startDurable(t)
			must(t, c.CreateGroup(t.Context(), client.GroupConfig{Queue: "q", Name: "g", MaxAttempts: 1}))
			pub, err := c.Publisher(t.Context(), "q")
			must(t, err)
			for n := range jobs {
				must(t, pub.Publish(t.Context(), []byte("k"), []byte(strconv.Itoa(n))))
			}
			must(t, pub.Close())
			p := testkit.Spawn(t, python(t, "testdata/one_job.py", gateway, "q/g", strconv.Itoa(jobs), style))
			code := p.Wait()
			done := slices.Compact(slices.Sorted(strings.Lines(p.Stdout())))
			if code != 0 || len(done) != jobs {
				t.Fatalf("exit code %d, and %d of %d jobs have run", code, len(done), jobs)
			}
			awaitGroup(t, c, "every job is done", func(g client.GroupStats) bool { return g.Waiting+g.InFlight+g.Dead == 0 })
		})
	}
}
