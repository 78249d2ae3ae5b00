package testkit

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/daemon"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/transport/address"
)

// Node is one roqd of a cluster. It keeps its ports and data directory across restarts. Start and
// stop it from one goroutine at a time.
type Node struct {
	cluster *Cluster
	t       T
	driver  driver
	options settings.Options
	log     transcript

	current *run // nil while the node is stopped
	frozen  bool
}

// Name returns the name of the node's host.
func (n *Node) Name() string { return n.options.HostName() }

// URL returns the URL of the node's HTTP port, without a final slash.
func (n *Node) URL() string {
	o := n.options
	o.Advertise = "" // A test may advertise an address that it cannot dial.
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
func (n *Node) Configure(change func(*settings.Options)) { change(&n.options) }

// SetProgram names the roqd for the next start of a node that is a process. "" is this version's.
func (n *Node) SetProgram(path string) { n.subprocess().program = path }

// Wipe empties the data directory of a stopped node, as a new disk would.
func (n *Node) Wipe() {
	n.t.Helper()
	if n.current != nil {
		n.t.Fatalf("%s must be stopped before it is wiped", n.Name())
	}
	n.must(n.driver.wipe(n.options.DataDir))
}

// Options returns what the node runs with.
func (n *Node) Options() settings.Options { return n.options }

// Log returns what the node has logged, in all its runs.
func (n *Node) Log() string { return n.log.String() }

// Start starts a stopped node. If most GCMs then run, it waits as [Node.AwaitReady] does.
func (n *Node) Start() {
	n.t.Helper()
	n.Launch()
	if n.cluster.hasMajority() {
		n.AwaitReady()
	}
}

// Launch starts a stopped node, and waits only until it listens.
func (n *Node) Launch() {
	n.t.Helper()
	if n.current != nil {
		n.t.Fatalf("%s is running already", n.Name())
	}
	var err error
	n.current, err = n.driver.start(n.t, n.options, &n.log)
	n.must(err)
	n.await("listens", n.listens)
}

// AwaitReady waits until the node's /readyz is 200, and a GCM lists its host as up.
func (n *Node) AwaitReady() {
	n.t.Helper()
	via := n.cluster.HTTPClient()
	via.Transport.(*http.Transport).DisableKeepAlives = false // A TLS handshake for each poll would be costly.
	n.await("is ready", func() bool { return n.isReady(via) })
	via.CloseIdleConnections()
	n.await("is up", n.isUp)
}

// IsReady reports whether the node's /readyz is 200.
func (n *Node) IsReady() bool { return n.isReady(n.cluster.HTTPClient()) }

func (n *Node) isReady(via *http.Client) bool {
	return n.probe(via, http.MethodGet, "/readyz", User{}) == http.StatusOK
}

// CheckAlive returns an error if the node was started, and has ended without being told to.
func (n *Node) CheckAlive() error {
	if n.current != nil && n.current.HasEnded() {
		return errors.Join(fmt.Errorf("%s has ended by itself", n.Name()), n.current.err)
	}
	return nil
}

func (n *Node) await(what string, ready func() bool) {
	n.t.Helper()
	Eventually(n.t, n.Name()+" "+what, func() bool {
		must(n.t, n.CheckAlive())
		return ready()
	})
}

func (n *Node) listens() bool {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	conn, err := n.cluster.Dial(ctx, n.addr(n.options.HostPort))
	return err == nil && conn.Close() == nil
}

// isUp reports whether a GCM lists the node's host as up. It asks through a client of its own,
// which leaves no connection behind to count against a limit.
func (n *Node) isUp() bool {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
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

// isRunning reports whether the node is neither stopped nor frozen.
func (n *Node) isRunning() bool { return n.current != nil && !n.frozen }

// Stop shuts the node down as SIGTERM does, and fails the test unless it ends cleanly. It does
// nothing to a stopped node.
func (n *Node) Stop() {
	n.t.Helper()
	n.beginStop()
	n.awaitStop()
}

func (n *Node) beginStop() {
	n.t.Helper()
	if n.frozen {
		n.Thaw()
	}
	if n.current != nil {
		n.current.shutDown()
	}
}

func (n *Node) awaitStop() {
	n.t.Helper()
	r := n.current
	if r == nil {
		return
	}
	n.current = nil
	select {
	case <-r.done:
		if r.err != nil {
			n.t.Errorf("%s ended with: %v", n.Name(), r.err)
		}
	case <-time.After(daemon.ShutdownLimit):
		n.t.Errorf("%s did not stop within %v", n.Name(), daemon.ShutdownLimit)
		r.abort()
	}
}

// Kill ends the node as SIGKILL does. The node must be a process, or simulated.
func (n *Node) Kill() {
	n.t.Helper()
	n.mustBeStarted()
	n.must(n.driver.kill())
	n.current, n.frozen = nil, false
	if strings.Contains(n.Log(), "WARNING: DATA RACE") { // A killed process has no exit code to say so.
		n.t.Errorf("%s had a data race", n.Name())
	}
}

// Freeze pauses the node's process with SIGSTOP. Its connections stay open, and go silent. A
// simulated node is unplugged instead, so its timers go on.
func (n *Node) Freeze() {
	n.t.Helper()
	n.mustBeStarted()
	n.must(n.driver.setFrozen(true))
	n.frozen = true
}

// Thaw lets a frozen node go on.
func (n *Node) Thaw() {
	n.t.Helper()
	n.must(n.driver.setFrozen(false))
	n.frozen = false
}

// Reload sends the node's process SIGHUP.
func (n *Node) Reload() { n.Process().Signal(syscall.SIGHUP) }

// PID returns the ID of the node's process.
func (n *Node) PID() int { return n.Process().PID() }

// Process returns the process of a node that is started, and has one of its own.
func (n *Node) Process() *Process {
	n.mustBeStarted()
	return n.subprocess().process
}

func (n *Node) subprocess() *subprocess {
	s, ok := n.driver.(*subprocess)
	if !ok {
		n.must(errNoProcess)
	}
	return s
}

func (n *Node) mustBeStarted() {
	n.t.Helper()
	if n.current == nil {
		n.t.Fatalf("%s is stopped", n.Name())
	}
}

func (n *Node) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatalf("%s: %v", n.Name(), err)
	}
}
