package examples_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/testkit"
)

// startDurable returns the gateway of a host that has the durable queue q.
func startDurable(t *testing.T) (gateway string, _ *client.Client) {
	t.Helper()
	c := testkit.Start(t, testkit.Options{})
	must(t, c.Client().CreateQueue(t.Context(), client.QueueConfig{Name: "q", Storage: &client.Storage{Replicas: 1}}))
	return c.Node(0).GatewayAddr(), c.Client()
}

// numberedLines returns the numbers from 1 to n, each on a line after the prefix.
func numberedLines(prefix string, n int) string {
	var lines strings.Builder
	for i := range n {
		fmt.Fprintf(&lines, "%s%d\n", prefix, i+1)
	}
	return lines.String()
}

func TestGatewayLosesNothingWhileTheQueueScalesOutAndIn(t *testing.T) {
	t.Parallel()
	for name, storage := range map[string]*client.Storage{"transient": nil, "durable": {Replicas: 1}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := testkit.Start(t, testkit.Options{Hosts: 2})
			admin := c.Client()
			must(t, admin.CreateQueue(t.Context(), client.QueueConfig{Name: "q", Storage: storage}))
			p := &pair{t: t, Cluster: c}
			p.subscriber = testkit.Spawn(t, python(t, "testdata/sub.py", c.Node(1).GatewayAddr(), "q/"))
			awaitSubscribers(t, admin, 1)
			cmd := python(t, "testdata/push.py", c.Node(0).GatewayAddr(), "q/k")
			input, err := cmd.StdinPipe()
			must(t, err)
			p.input, p.publisher = input, testkit.Spawn(t, cmd)

			// Each step runs under traffic, and is over only when a later message has arrived.
			step := func(do func() error) {
				done := make(chan error, 1)
				go func() { done <- do() }()
				p.publishUntil("the queue is scaled", func() bool { return len(done) == 1 })
				must(t, <-done)
				next := fmt.Sprintf("q/k %d\n", p.sent+1)
				p.publishUntil("messages flow", func() bool { return strings.Contains(p.subscriber.Stdout(), next) })
			}
			// Each round removes the Exchange that it began with, so the publisher must move.
			for range 3 {
				q, err := admin.Queue(t.Context(), "q")
				must(t, err)
				open := slices.IndexFunc(q.Exchanges, func(x client.Exchange) bool { return x.State == client.ExchangeRunning })
				step(func() error { return admin.AddExchange(t.Context(), "q", "") })
				step(func() error { return admin.RemoveExchange(t.Context(), "q", q.Exchanges[open].ID) })
			}

			must(t, input.Close())
			wantOutput(t, p.publisher, "")
			awaitOutput(t, p.subscriber, fmt.Sprintf("q/k %d\n", p.sent))
			if p.subscriber.Stdout() != numberedLines("q/k ", p.sent) {
				t.Fatalf("want each of the %d messages once, in order", p.sent)
			}
			t.Logf("all %d messages arrived in order", p.sent)
		})
	}
}

func TestGatewayKPIs(t *testing.T) {
	t.Parallel()
	c := testkit.Start(t, testkit.Options{Configure: func(_ int, o *settings.Options) { o.StatPeriod = time.Second }})
	must(t, c.Client().CreateQueue(t.Context(), client.QueueConfig{Name: "q"}))
	p := testkit.Spawn(t, python(t, "testdata/kpi_sub.py", c.Node(0).GatewayAddr(), "q"))
	publish(t, c, "key", "a\nb\nc\n")
	awaitOutput(t, p, `"TotalProcessed": "?3\b`)
}

func TestGatewayJavaConfirms(t *testing.T) {
	t.Parallel()
	const lines = 1000 // several windows
	gateway, c := startDurable(t)
	confirm := func(topic string) *testkit.Process {
		cmd := java(t, "Confirm", gateway, topic)
		cmd.Stdin = strings.NewReader(numberedLines("", lines))
		return testkit.Spawn(t, cmd)
	}
	wantOutput(t, confirm("q/k"), fmt.Sprintln(lines, "confirmed"))

	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	sub, err := c.SubscribeWith(ctx, client.SubscriberConfig{Queue: "q", From: client.FromStart})
	must(t, err)
	defer sub.Close()
	stored := 0
	for m, err := range sub.Messages(ctx) {
		stored++
		if err != nil || string(m.Payload) != strconv.Itoa(stored) {
			t.Fatalf("message %d is %q, %v", stored, m.Payload, err)
		}
		if stored == lines {
			break
		}
	}
	if stored != lines {
		t.Fatalf("%d of the confirmed lines are stored", stored)
	}

	if p := confirm("nothing/k"); p.Wait() != 1 || !strings.Contains(p.Stderr(), "line 1: ") {
		t.Fatal("want exit code 1 for an unknown queue, and the line that failed")
	}
}

func TestGatewayNodeConfirms(t *testing.T) {
	t.Parallel()
	program, modules := testkit.NeedProgram(t, "node"), absolute(t, "../../.tools/node_modules")
	needFile(t, filepath.Join(modules, "zeromq"), "run make node-modules")
	gateway, _ := startDurable(t)
	confirm := func(topic string) *testkit.Process {
		cmd := exec.Command(program, "gateway/confirm.js", gateway, topic, "hello")
		cmd.Env = append(os.Environ(), "NODE_PATH="+modules)
		return testkit.Spawn(t, cmd)
	}
	wantOutput(t, confirm("q/k"), "confirmed\n")
	if confirm("nothing/k").Wait() != 1 {
		t.Fatal("want exit code 1 for an unknown queue")
	}
}

func compileReplay(t *testing.T) (program string) {
	t.Helper()
	compiler := testkit.NeedProgram(t, "cc")
	needFile(t, "/usr/include/zmq.h", "install libzmq3-dev")
	dir := compile(t, compiler, "-Wall", "-Wextra", "-Werror", "-o", "replay", absolute(t, "gateway/replay.c"), "-lzmq")
	return filepath.Join(dir, "replay")
}

func TestGatewayCReplaysAndResumes(t *testing.T) {
	t.Parallel()
	program := compileReplay(t)
	gateway, c := startDurable(t)
	pub, err := c.Publisher(t.Context(), "q")
	must(t, err)
	for _, key := range []string{"eu.paris", "us.boston", "eu.rome"} {
		must(t, pub.Publish(t.Context(), []byte(key), []byte("hello")))
	}
	must(t, pub.Close())

	all := testkit.Spawn(t, exec.Command(program, gateway, "q/eu.", "start"))
	awaitOutput(t, all, "^READY\nMSG\tq/eu.paris\thello\t.+\nMSG\tq/eu.rome\thello\t.+\n$")
	afterParis := strings.Split(strings.Split(all.Stdout(), "\n")[1], "\t")[3]
	rest := testkit.Spawn(t, exec.Command(program, gateway, "q/eu.", afterParis))
	awaitOutput(t, rest, "^READY\nMSG\tq/eu.rome\thello\t.+\n$")

	if p := testkit.Spawn(t, exec.Command(program, gateway, "q/", "yesterday")); p.Wait() != 1 || !strings.HasPrefix(p.Stdout(), "ERROR\t") {
		t.Fatal("want exit code 1 for a bad start, and the gateway's error")
	}
}

func TestGatewayCEndsWithItsConnection(t *testing.T) {
	t.Parallel()
	program := compileReplay(t)
	c := testkit.Start(t, testkit.Options{})
	must(t, c.Client().CreateQueue(t.Context(), client.QueueConfig{Name: "q", Storage: &client.Storage{Replicas: 1}}))
	p := testkit.Spawn(t, exec.Command(program, c.Node(0).GatewayAddr(), "q/", "start"))
	awaitOutput(t, p, "^READY\n")
	c.Node(0).Stop()
	if p.Wait() != 1 || !strings.Contains(p.Stderr(), "the connection was lost") {
		t.Fatal("want exit code 1, and the advice to start again")
	}
}

// needFile skips the test without that file, as testkit.NeedProgram does without a program.
func needFile(t *testing.T, path, remedy string) {
	t.Helper()
	if _, err := os.Stat(path); err != nil {
		stop := t.Skipf
		if os.Getenv("ROQ_TEST_NO_SKIP") == "1" {
			stop = t.Fatalf
		}
		stop("this test needs %s: %s", path, remedy)
	}
}
