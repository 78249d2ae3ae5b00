package testkit

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/daemon"
	"github.com/roq-go/roq/internal/transport/address"
)

// Node is one roqd of a cluster. It keeps its ports and data directory across restarts. Start and
// stop it from one goroutine at a time.
type Node struct {
	cluster   *Cluster
	t         testing.TB
	options   daemon.Options
	asProcess bool
	program   string
	log       transcript
	machine   *Machine // nil in the real world

	current *run // nil while it is stopped
	frozen  bool
}

// run is one life of a node.
type run struct {
	shutDown func()
	ended    <-chan struct{}
	// err may be called once the run has ended.
	err      func() error
	process  *Process       // nil inside the test binary
	logLevel *slog.LevelVar // nil in a process
}

// Name returns the name of the node's host.
func (n *Node) Name() string { return n.options.HostName() }

// URL returns that of the node's HTTP port, without a final slash.
func (n *Node) URL() string {
	o := n.options
	o.Advertise = "" // a test may advertise what it cannot dial
	return o.URL()
}

// GatewayAddr returns the "host:port" of the node's gateway, if it runs a host.
func (n *Node) GatewayAddr() string { return n.addr(n.options.GatewayPort) }

// LookupAddr returns the "host:port" at which the node answers lookups, if it runs a GCM.
func (n *Node) LookupAddr() string { return n.addr(n.options.LookupPort) }

func (n *Node) addr(port int) string {
	return address.Join(n.options.Listen, port+n.options.PortOffset)
}

// Configure changes the options for the node's next start.
func (n *Node) Configure(change func(*daemon.Options)) { change(&n.options) }

// SetProgram names the roqd for the node's next start. "" is this version's.
func (n *Node) SetProgram(path string) { n.program = path }

// Wipe empties the data directory of a stopped node, as a new disk would.
func (n *Node) Wipe() {
	n.t.Helper()
	if n.current != nil {
		n.t.Fatalf("%s must be stopped before it is wiped", n.Name())
	}
	if n.machine != nil {
		n.machine.wipe()
	} else if err := os.RemoveAll(n.options.DataDir); err != nil {
		n.t.Fatal(err)
	}
}

// Options returns what the node runs with.
func (n *Node) Options() daemon.Options { return n.options }

// Log returns what the node has logged, in all its runs.
func (n *Node) Log() string { return n.log.String() }

// Start starts a stopped node. If most GCMs then run, it waits as [Node.AwaitReady] does.
func (n *Node) Start() {
	n.t.Helper()
	if n.Launch(); n.cluster.hasMajority() {
		n.AwaitReady()
	}
}

// Launch starts a stopped node, and waits only until it listens.
func (n *Node) Launch() {
	n.t.Helper()
	if n.current != nil {
		n.t.Fatalf("%s is running already", n.Name())
	}
	if n.asProcess {
		n.current = n.startProcess()
	} else {
		n.current = n.startInside()
	}
	n.await("listens", n.listens)
}

// AwaitReady waits until the node's /readyz is 200, and a GCM lists its host as up.
func (n *Node) AwaitReady() {
	n.t.Helper()
	n.await("is ready", n.IsReady)
	n.await("is up", n.isUp)
}

// IsReady reports whether the node's /readyz is 200.
func (n *Node) IsReady() bool {
	request, err := http.NewRequest(http.MethodGet, n.URL()+"/readyz", nil)
	return err == nil && n.probe(request) == http.StatusOK
}

// probe returns the status of the reply, or 0 if none comes.
func (n *Node) probe(request *http.Request) int {
	prober := n.cluster.HTTPClient()
	prober.Timeout = time.Second
	response, err := prober.Do(request)
	if err != nil || response.Body.Close() != nil {
		return 0
	}
	return response.StatusCode
}

func (n *Node) await(what string, ready func() bool) {
	n.t.Helper()
	Eventually(n.t, n.Name()+" "+what, func() bool {
		select {
		case <-n.current.ended:
			n.t.Fatalf("%s ended at its start: %v", n.Name(), n.current.err())
		default:
		}
		return ready()
	})
}

func (n *Node) startInside() *run {
	n.t.Helper()
	o, env := n.options, daemon.System()
	if n.machine != nil {
		env = n.machine.boot()
	} else { // A child that any test is forking shares the last run's listeners, until it has started.
		for _, port := range []int{o.LookupPort, o.AdminPort, o.TopologyPort, o.HostPort, o.HTTPPort, o.GatewayPort} {
			Eventually(n.t, "the ports of "+n.Name()+" are free", func() bool { return canBind(port + o.PortOffset) })
		}
	}
	logLevel := new(slog.LevelVar)
	logLevel.Set(o.LogLevel)
	log := slog.New(slog.NewTextHandler(&n.log, &slog.HandlerOptions{Level: logLevel}))
	started, err := daemon.New(o, env, log)
	if err != nil {
		n.t.Fatalf("starting %s: %v", n.Name(), err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		err = started.Run(ctx)
	}()
	return &run{logLevel: logLevel, shutDown: cancel, ended: ended, err: func() error { return err }}
}

func (n *Node) startProcess() *run {
	n.t.Helper()
	cmd := Roqd(n.t, n.options.Args()...)
	cmd.Path, cmd.Stderr = cmp.Or(n.program, cmd.Path), &n.log
	p := start(n.t, cmd)
	return &run{shutDown: func() { p.Signal(syscall.SIGTERM) }, ended: p.ended, err: func() error { return p.err }, process: p}
}

func (n *Node) listens() bool {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	conn, err := n.cluster.Dial(ctx, n.addr(n.options.HostPort))
	return err == nil && conn.Close() == nil
}

// isUp asks through a client of its own, which leaves no connection behind to count against a limit.
func (n *Node) isUp() bool {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	config := n.cluster.ClientConfig()
	config.GCMs += "," + n.options.GCM
	c, err := config.Connect(ctx)
	if err != nil {
		return false
	}
	defer c.Close()
	hosts, err := c.Hosts(ctx)
	return err == nil && (n.options.NoHost || slices.ContainsFunc(hosts, func(h bsonproto.Host) bool {
		return h.Name == n.Name() && h.State == bsonproto.HostUp
	}))
}

// Stop shuts the node down as SIGTERM does, and fails the test unless it ends cleanly. It does
// nothing to a stopped node.
func (n *Node) Stop() {
	n.t.Helper()
	if n.current == nil {
		return
	}
	if n.frozen {
		n.Thaw()
	}
	r := n.current
	n.current = nil
	r.shutDown()
	select {
	case <-r.ended:
		if err := r.err(); err != nil {
			n.t.Errorf("%s ended with: %v", n.Name(), err)
		}
	case <-time.After(daemon.ShutdownLimit):
		n.t.Errorf("%s did not stop within %v", n.Name(), daemon.ShutdownLimit)
		if r.process != nil {
			r.process.Kill()
		}
	}
}

// Kill ends the node's process with SIGKILL, and waits until it is gone.
func (n *Node) Kill() {
	n.t.Helper()
	if n.machine != nil {
		n.killSimulated()
	} else {
		n.process().Kill()
	}
	n.current, n.frozen = nil, false
	if strings.Contains(n.Log(), "WARNING: DATA RACE") { // a killed process has no exit code to tell
		n.t.Errorf("%s had a data race", n.Name())
	}
}

// Freeze pauses the node's process with SIGSTOP. Its connections stay open, and go silent. A
// simulated node is unplugged instead, so its timers go on.
func (n *Node) Freeze() {
	n.t.Helper()
	n.frozen = true
	if n.machine != nil {
		n.cluster.Network().SetDown(n.machine.Addr, true)
		return
	}
	n.process().Signal(syscall.SIGSTOP)
	if _, err := syscall.Wait4(n.PID(), nil, syscall.WUNTRACED, nil); err != nil { // the signal takes a moment
		n.t.Fatalf("waiting for %s to stop: %v", n.Name(), err)
	}
}

// Thaw lets a frozen node go on.
func (n *Node) Thaw() {
	n.t.Helper()
	if n.machine != nil {
		n.cluster.Network().SetDown(n.machine.Addr, false)
	} else {
		n.process().Signal(syscall.SIGCONT)
	}
	n.frozen = false
}

// Reload sends the node's process SIGHUP.
func (n *Node) Reload() {
	n.t.Helper()
	n.process().Signal(syscall.SIGHUP)
}

// PID returns the ID of the node's process.
func (n *Node) PID() int {
	n.t.Helper()
	return n.process().PID()
}

func (n *Node) process() *Process {
	n.t.Helper()
	if n.current == nil || n.current.process == nil {
		n.t.Fatalf("%s has no process: it is stopped, or Options.Processes is not set", n.Name())
	}
	return n.current.process
}
