// Package stock_test checks, with libzmq itself, what RoQ promises to stock ZeroMQ sockets.
package stock_test

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

func TestMain(m *testing.M) {
	testing.Init()
	_ = flag.Set("test.parallel", "16") // The tests mostly wait for libzmq's timers. The flag exists.
	m.Run()
}

// rig is a cluster whose tests use the queue q.
type rig struct {
	*testkit.Cluster
	t *testing.T
}

func start(t *testing.T, options testkit.Options) rig {
	t.Helper()
	testkit.NeedPython(t, "zmq", "bson") // Before the tests run side by side, so that only the first one probes.
	t.Parallel()
	return rig{testkit.Start(t, options), t}
}

func isLongRun() bool { return os.Getenv("ROQ_TEST_LONG") == "1" }

// takesMinutes skips a test unless ROQ_TEST_LONG is 1.
func takesMinutes(t *testing.T) {
	t.Helper()
	if !isLongRun() {
		t.Skip("it takes minutes: set ROQ_TEST_LONG=1")
	}
}

func (r rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func durable() *bsonproto.Storage { return &bsonproto.Storage{Replicas: 1} }

func (r rig) create(storage *bsonproto.Storage) {
	r.t.Helper()
	r.must(r.Client().CreateQueue(r.t.Context(), client.QueueConfig{Name: "q", Host: r.Node(0).Name(), Storage: storage}))
}

func (r rig) gateway() string { return r.Node(0).GatewayAddr() }

// route is a way to the queue q: where to send, where to read, and what stands before each key.
type route struct{ in, out, topic string }

var routeNames = []string{"gateway", "plain"}

func (r rig) route(name string) route {
	r.t.Helper()
	if name == "gateway" {
		return route{r.gateway(), r.gateway(), "q/"}
	}
	q, err := r.Client().Queue(r.t.Context(), "q")
	r.must(err)
	return route{q.Exchanges[0].Front, q.Exchanges[0].Back, ""}
}

// command returns one libzmq socket, which testdata/peer.py describes.
func (r rig) command(role, addr string, settings ...string) *exec.Cmd {
	r.t.Helper()
	return exec.Command(testkit.NeedPython(r.t, "zmq", "bson"), append([]string{"-B", "testdata/peer.py", role, addr}, settings...)...)
}

func (r rig) spawn(role, addr string, settings ...string) *testkit.Process {
	r.t.Helper()
	return testkit.Spawn(r.t, r.command(role, addr, settings...))
}

// flood is a PUSH socket that sends as fast as it can, until it is told to end.
type flood struct {
	*testkit.Process
	r     rig
	input io.Closer
}

func (r rig) flood(addr string, settings ...string) flood {
	r.t.Helper()
	cmd := r.command("push", addr, settings...)
	input, err := cmd.StdinPipe()
	r.must(err)
	return flood{testkit.Spawn(r.t, cmd), r, input}
}

// end lets the socket send at most 100 more messages, and does not wait for those.
func (f flood) end() {
	_ = f.input.Close() // It is closed already if the process has ended.
}

// count waits for the last message after end, and returns how many the socket has taken.
func (f flood) count() (sent int) {
	f.r.t.Helper()
	f.r.awaitOutput(f.Process, "sent ")
	_, count, _ := strings.Cut(f.Stdout(), "sent ")
	_, err := fmt.Sscan(count, &sent)
	f.r.must(err)
	return sent
}

func set(name string, value any) string { return fmt.Sprint(name, "=", value) }

func (r rig) awaitOutput(p *testkit.Process, text string) {
	r.t.Helper()
	testkit.Eventually(r.t, "the output has "+text, func() bool { return strings.Contains(p.Stdout(), text) })
}

func (r rig) wantOutput(p *testkit.Process, want string) {
	r.t.Helper()
	if code := p.Wait(); code != 0 || p.Stdout() != want {
		r.t.Fatalf("exit code %d; want 0, and the output %q", code, want)
	}
}

// wantSent waits for a socket to end, and checks that it needed only one connection.
func (r rig) wantSent(push *testkit.Process) {
	r.t.Helper()
	if code := push.Wait(); code != 0 {
		r.t.Fatalf("exit code %d", code)
	}
	r.wantConnected(push)
}

func (r rig) wantConnected(socket *testkit.Process) {
	r.t.Helper()
	if strings.Contains(socket.Stdout(), "disconnected") {
		r.t.Fatal("the socket has lost its connection")
	}
}

func (r rig) awaitLog(host int, text string) {
	r.t.Helper()
	testkit.Eventually(r.t, "the log has "+text, func() bool { return strings.Contains(r.Node(host).Log(), text) })
}

// letPass is for the tests whose subject is the length of a wait.
func (r rig) letPass(d time.Duration) { <-time.After(d) }

func (r rig) awaitSubscribers(n int) {
	r.t.Helper()
	testkit.Eventually(r.t, "the subscribers are attached", func() bool {
		stats, err := r.Client().Stats(r.t.Context(), "q")
		return err == nil && stats.Subscribers == n
	})
}

func (r rig) publish(keys ...string) {
	r.t.Helper()
	pub, err := r.Client().Publisher(r.t.Context(), "q")
	r.must(err)
	for _, key := range keys {
		r.must(pub.Publish(r.t.Context(), []byte(key), nil))
	}
	r.must(pub.Close())
}

func (r rig) subscribe(from client.Start) *client.Subscriber {
	r.t.Helper()
	sub, err := r.Client().SubscribeWith(r.t.Context(), client.SubscriberConfig{Queue: "q", From: from})
	r.must(err)
	r.t.Cleanup(func() { r.must(sub.Close()) })
	return sub
}

// readUntil hands over the number of each message until last says so. A gap fails the test.
func (r rig) readUntil(sub *client.Subscriber, last func(number int) bool) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), time.Minute)
	defer cancel()
	number := -1
	for m, err := range sub.Messages(ctx) {
		r.must(err)
		digits, _, _ := bytes.Cut(m.Payload, []byte(" "))
		number, err = strconv.Atoi(string(digits))
		r.must(err)
		if last(number) {
			return
		}
	}
	r.t.Fatalf("nothing came after message %d", number)
}

// wantNumbers checks that the next messages are those from 0 to count-1, in order.
func (r rig) wantNumbers(sub *client.Subscriber, count int) {
	r.t.Helper()
	next := 0
	r.readUntil(sub, func(number int) bool {
		if number != next {
			r.t.Fatalf("message %d came in place of %d", number, next)
		}
		next++
		return next == count
	})
}
