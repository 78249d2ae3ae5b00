package main

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/interrupt"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func spawn(t *testing.T, args []string, env ...string) *testkit.Process {
	t.Helper()
	cmd := testkit.Roqd(t, args...)
	cmd.Env = append(cmd.Env, env...)
	return testkit.Spawn(t, cmd)
}

func awaitLog(t *testing.T, p *testkit.Process, text string) {
	t.Helper()
	testkit.Eventually(t, "roqd has logged "+text, func() bool { return strings.Contains(p.Stderr(), text) })
}

func wantExit(t *testing.T, p *testkit.Process, code int, mentions ...string) {
	t.Helper()
	if got := p.Wait(); got != code || p.Stdout() != "" {
		t.Errorf("exit code %d; want %d, and nothing on stdout", got, code)
	}
	for _, text := range mentions {
		if !strings.Contains(p.Stderr(), text) {
			t.Errorf("stderr lacks %q", text)
		}
	}
}

func lookupAddr(o settings.Options) string { return address.Join(o.Listen, o.LookupPort+o.PortOffset) }

func connect(t *testing.T, o settings.Options) *client.Client {
	t.Helper()
	c, err := client.Connect(t.Context(), lookupAddr(o))
	must(t, err)
	t.Cleanup(func() { must(t, c.Close()) })
	return c
}

func dial(t *testing.T, addr string, as zmtp.SocketType) *zmtp.Conn {
	t.Helper()
	conn, err := wire.Dialer{}.Dial(t.Context(), addr, as)
	must(t, err)
	t.Cleanup(conn.Close)
	return conn
}

// layout is what a restart must keep.
func layout(t *testing.T, c *client.Client) string {
	t.Helper()
	queues, err := c.Queues(t.Context())
	must(t, err)
	var b strings.Builder
	for _, q := range queues {
		fmt.Fprintln(&b, q.Name, q.ID, q.Running, q.Host, q.Monitor)
		if q.Rules != nil {
			fmt.Fprintln(&b, " ", q.Rules.Name, *q.Rules.Host)
		}
		for _, x := range q.Exchanges {
			fmt.Fprintln(&b, " ", x.ID, x.State, x.Host, x.Front, x.Back)
		}
	}
	return b.String()
}

func wantFlow(t *testing.T, x bsonproto.Exchange) {
	t.Helper()
	subscriber, publisher := dial(t, x.Back, zmtp.Sub), dial(t, x.Front, zmtp.Push)
	defer publisher.Close()
	defer subscriber.Close()
	must(t, subscriber.Send([]byte{1})) // subscribe to every key
	testkit.Eventually(t, "a message has passed "+x.Front, func() bool {
		must(t, publisher.Send([]byte("key"), []byte("id"), []byte("payload")))
		subscriber.SetReadDeadline(time.Now().Add(50 * time.Millisecond))
		frames, err := subscriber.Receive(1 << 10)
		return err == nil && string(frames[2]) == "payload"
	})
}

func TestQueuesSurviveKill(t *testing.T) {
	t.Parallel()
	c := testkit.Start(t, testkit.Options{Hosts: 2, Processes: true})
	admin, ctx := c.Client(), t.Context()
	for _, name := range []string{"removed", "stopped", "running"} { // a fresh start would give other ports
		must(t, admin.CreateQueue(ctx, client.QueueConfig{Name: name, Host: c.Node(0).Name()}))
	}
	must(t, admin.AddExchange(ctx, "running", c.Node(1).Name()))
	must(t, admin.SetRules(ctx, "running", bsonproto.Rules{Name: "hot", Host: &bsonproto.HostRule{CPU: 90}}))
	must(t, admin.StopQueue(ctx, "stopped"))
	must(t, admin.RemoveQueue(ctx, "removed"))
	before := layout(t, admin)

	c.Node(0).Kill()
	c.Node(1).Kill()
	c.Node(0).Start()
	c.Node(1).Start()

	testkit.Eventually(t, "the queues are as before:\n"+before, func() bool { return layout(t, admin) == before })
	q, err := admin.Queue(ctx, "running")
	must(t, err)
	if len(q.Exchanges) != 2 {
		t.Fatalf("the Exchanges are %v; want two", q.Exchanges)
	}
	dial(t, q.Monitor, zmtp.Sub)
	for _, x := range q.Exchanges {
		wantFlow(t, x)
	}
}

func TestHostStartsBeforeItsGCM(t *testing.T) {
	t.Parallel()
	gcm, host := testkit.NodeOptions(t), testkit.NodeOptions(t)
	gcm.NoHost, host.GCM = true, lookupAddr(gcm)
	awaitLog(t, spawn(t, host.Args()), "connection refused")
	awaitLog(t, spawn(t, gcm.Args()), "a host has connected")

	c := connect(t, gcm)
	must(t, c.CreateQueue(t.Context(), client.QueueConfig{Name: "q"}))
	if q, err := c.Queue(t.Context(), "q"); err != nil || q.Host != host.HostName() {
		t.Fatalf("the queue is %+v, %v; want it on %s", q, err, host.HostName())
	}
}

func TestPortInUse(t *testing.T) {
	t.Parallel()
	o := testkit.NodeOptions(t)
	for _, port := range []int{o.TopologyPort, o.AdminPort, o.LookupPort, o.HostPort} { // in reverse order of binding
		squatter, err := net.Listen("tcp", address.Join(o.Listen, port))
		must(t, err)
		defer squatter.Close()
		wantExit(t, spawn(t, o.Args()), exitFailed, strconv.Itoa(port), "in use", "--port-offset")
	}
}

func TestSecondRoqdOnOneDataDirectory(t *testing.T) {
	t.Parallel()
	c := testkit.Start(t, testkit.Options{Processes: true})
	second := testkit.NodeOptions(t)
	second.DataDir = c.Node(0).Options().DataDir
	wantExit(t, spawn(t, second.Args()), exitFailed, "in use by another roqd", strconv.Itoa(c.Node(0).PID()), "--data-dir")
	must(t, c.Client().CreateQueue(t.Context(), client.QueueConfig{Name: "unharmed"}))
}

func TestDamagedStateFile(t *testing.T) {
	t.Parallel()
	c := testkit.Start(t, testkit.Options{Processes: true})
	must(t, c.Client().CreateQueue(t.Context(), client.QueueConfig{Name: "orders"}))
	c.Node(0).Stop()
	o := c.Node(0).Options()
	path := filepath.Join(o.DataDir, "gcm", "member.roq")
	good, err := os.ReadFile(path)
	must(t, err)

	for _, damaged := range []string{"", string(good[:len(good)/2]), strings.ReplaceAll(string(good), "group", "groop")} {
		must(t, os.WriteFile(path, []byte(damaged), 0o600))
		wantExit(t, spawn(t, o.Args()), exitFailed, path, "damaged", "--restore")
		if left, err := os.ReadFile(path); err != nil || string(left) != damaged {
			t.Fatalf("roqd changed the damaged file (%v)", err)
		}
	}
	must(t, os.Remove(path))
	wantExit(t, spawn(t, o.Args()), exitFailed, path, "missing")

	must(t, os.WriteFile(path, good, 0o600))
	c.Node(0).Start()
	_, err = c.Client().Queue(t.Context(), "orders")
	must(t, err)
}

func TestMisuse(t *testing.T) {
	t.Parallel()
	o := testkit.NodeOptions(t)
	for args, want := range map[string]string{
		"--lisen=127.0.0.1":           "unknown flag",
		"start":                       "start",
		"--max-message=lots":          "want a size",
		"--listen=127.0.0.1:1":        "without a port",
		"--rebuild-after=0":           "more than 0",
		"--no-host --gcm=127.0.0.1:1": "nothing to run",
	} {
		wantExit(t, spawn(t, append(o.Args(), strings.Fields(args)...)), exitMisused, want, "--help")
	}
	wantExit(t, spawn(t, o.Args(), "ROQ_STAT_PERIOD=often"), exitMisused, "ROQ_STAT_PERIOD", "want a duration")
}

func TestVersion(t *testing.T) {
	t.Parallel()
	if p := spawn(t, []string{"--version"}); p.Wait() != 0 || !strings.HasPrefix(p.Stdout(), "roqd version ") {
		t.Fatal("want the version on stdout, and exit code 0")
	}
}

func TestEnvironmentAndOffset(t *testing.T) {
	t.Parallel()
	const offset = 5000
	actual, state := testkit.NodeOptions(t), t.TempDir()
	o := actual
	for _, port := range []*int{&o.LookupPort, &o.AdminPort, &o.TopologyPort, &o.HostPort, &o.HTTPPort, &o.GatewayPort, &o.PlainPorts.First, &o.PlainPorts.Last} {
		*port -= offset
	}
	o.DataDir = ""
	p := spawn(t, o.Args(), fmt.Sprint("ROQ_PORT_OFFSET=", offset), "ROQ_GCM=localhost", "ROQ_LOOKUP_PORT=overridden by the flag", "XDG_STATE_HOME="+state)
	awaitLog(t, p, "data_dir="+filepath.Join(state, "roq", actual.HostName()))
	awaitLog(t, p, "four digits")

	c := connect(t, actual)
	must(t, c.CreateQueue(t.Context(), client.QueueConfig{Name: "q", Host: actual.HostName()}))
	q, err := c.Queue(t.Context(), "q")
	must(t, err)
	first := address.Join(o.Listen, actual.PlainPorts.First)
	if q.Monitor != first && q.Exchanges[0].Front != first {
		t.Fatalf("the queue is %+v; want its plain ports from %s", q, first)
	}
	dial(t, address.Join(o.Listen, actual.TopologyPort), zmtp.Sub)
}

func TestSignalExitsZero(t *testing.T) {
	t.Parallel()
	for _, signal := range []os.Signal{syscall.SIGTERM, syscall.SIGINT} {
		o := testkit.NodeOptions(t)
		p := spawn(t, o.Args())
		awaitLog(t, p, "msg=ready")
		must(t, connect(t, o).CreateQueue(t.Context(), client.QueueConfig{Name: "q"}))
		p.Signal(signal)
		wantExit(t, p, 0, "shutting down")
	}
}

func TestSecondSignalExitsAtOnce(t *testing.T) {
	t.Parallel()
	o := testkit.NodeOptions(t)
	p := spawn(t, o.Args())
	awaitLog(t, p, "msg=ready")
	c := connect(t, o)
	must(t, c.CreateQueue(t.Context(), client.QueueConfig{Name: "q"}))
	q, err := c.Queue(t.Context(), "q")
	must(t, err)
	dial(t, q.Exchanges[0].Front, zmtp.Push) // it never hangs up, and so holds the shutdown back

	began := time.Now()
	testkit.Eventually(t, "roqd has ended", func() bool {
		p.Signal(syscall.SIGTERM)
		return p.HasEnded()
	})
	wantExit(t, p, exitFailed, "second signal")
	if took := time.Since(began); took < interrupt.Echo {
		t.Errorf("signals within %v counted as two", took)
	}
}

func TestACrashDoesNotLookLikeBadSettings(t *testing.T) {
	t.Parallel()
	cmd := testkit.Roqd(t, testkit.NodeOptions(t).Args()...)
	cmd.Dir = t.TempDir() // A core dump would land there.
	p := testkit.Spawn(t, cmd)
	awaitLog(t, p, "msg=ready")
	p.Signal(syscall.SIGQUIT) // The runtime ends on this as it does on a panic.
	const bySignal = -1
	wantExit(t, p, bySignal, "goroutine")
}
