// Package testkit starts real RoQ clusters for tests, on free loopback ports: inside the test
// binary, or as roqd processes that can be killed and frozen. Whatever it starts ends with the test.
package testkit

import (
	"context"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// Options describe a cluster. The zero value is one node inside the test binary.
type Options struct {
	// Hosts is at least 1, and at least GCMs.
	Hosts int
	// GCMs is how many of the first nodes also run a GCM. It is at least 1.
	GCMs int
	// SeparateGCM runs the first GCM on one more node, which has no host.
	SeparateGCM bool
	// Processes runs each node as a roqd.
	Processes bool
	// Program is the path of another roqd for them to run than this version's.
	Program string
	// Secure gives the nodes a bundle. [Cluster.Client] is then the first admin.
	Secure bool
	// Configure changes the options of node i before it starts. A separate GCM's i is -1.
	Configure func(i int, o *daemon.Options)

	simulation *simulation
}

// Cluster is a running cluster. Its methods, and those of its nodes, fail the test on any error.
type Cluster struct {
	t                  testing.TB
	nodes, gcms, hosts []*Node
	simulation         *simulation // nil in the real world

	securityDir string
	admin       *client.Credentials // nil without security

	mu      sync.Mutex
	client  *client.Client
	clients []*client.Client // that one, and those of users
}

// Start returns a cluster whose hosts are all up. The nodes' logs are printed if the test fails.
func Start(t testing.TB, options Options) *Cluster {
	t.Helper()
	c := &Cluster{t: t, simulation: options.simulation}
	var bundle string
	if options.Secure {
		bundle = c.secure()
	}
	first := 0
	if options.SeparateGCM {
		first = -1
	}
	var nodes []*Node
	gcms := max(options.GCMs, 1)
	for i := first; i < max(options.Hosts, first+gcms, 1); i++ {
		n := &Node{cluster: c, t: t, asProcess: options.Processes, program: options.Program}
		if c.simulation != nil {
			n.machine, n.options = c.simulation.newMachine(len(nodes))
			n.options.Insecure = !options.Secure
		} else {
			n.options = NodeOptions(t)
		}
		n.options.NoHost, n.options.Security = i < 0, bundle
		nodes = append(nodes, n)
	}
	c.nodes, c.gcms, c.hosts = nodes, nodes[:gcms], nodes[-first:]
	for i, n := range nodes {
		if i > 0 || gcms > 1 {
			n.options.GCM = c.GCM()
		}
		if options.Configure != nil {
			options.Configure(first+i, &n.options)
		}
	}

	t.Cleanup(c.stop)
	for _, n := range c.gcms { // none is ready before all have met
		n.Launch()
	}
	for _, n := range c.gcms {
		n.AwaitReady()
	}
	for _, n := range nodes[gcms:] {
		n.Start()
	}
	return c
}

// stop ends the clients, then the hosts, then the GCM.
func (c *Cluster) stop() {
	for _, n := range c.nodes {
		if n.frozen {
			n.Thaw()
		}
	}
	for _, connected := range c.clients {
		if err := connected.Close(); err != nil {
			c.t.Logf("closing the cluster's client: %v", err) // expected, of a test that took a host away
		}
	}
	for _, n := range slices.Backward(c.nodes) {
		n.Stop()
	}
	if c.t.Failed() {
		for _, n := range c.nodes {
			c.t.Logf("log of %s:\n%s", n.Name(), n.Log())
		}
	}
}

// GCM returns the "host:port" of each GCM's lookup port, as a list for --gcm.
func (c *Cluster) GCM() string {
	var addrs []string
	for _, n := range c.gcms {
		addrs = append(addrs, n.LookupAddr())
	}
	return strings.Join(addrs, ",")
}

// hasMajority reports whether most of the nodes that began as GCMs are running.
func (c *Cluster) hasMajority() bool {
	running := 0
	for _, n := range c.gcms {
		if n.current != nil && !n.frozen {
			running++
		}
	}
	return running > len(c.gcms)/2
}

// AdminAddr returns the "host:port" of the first GCM's admin port.
func (c *Cluster) AdminAddr() string { return c.gcms[0].addr(c.gcms[0].options.AdminPort) }

// TopologyAddr returns the "host:port" of the first GCM's topology broadcast.
func (c *Cluster) TopologyAddr() string { return c.gcms[0].addr(c.gcms[0].options.TopologyPort) }

// Node returns host i, counted from 0.
func (c *Cluster) Node(i int) *Node { return c.hosts[i] }

// GCMNode returns the node that runs the first GCM.
func (c *Cluster) GCMNode() *Node { return c.gcms[0] }

// Client returns the cluster's one shared client, which connects at the first call.
func (c *Cluster) Client() *client.Client {
	c.t.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.client == nil {
		c.client = c.connect(c.admin)
	}
	return c.client
}

// Dial opens a byte stream to a node, as a client would.
func (c *Cluster) Dial(ctx context.Context, addr string) (net.Conn, error) {
	if c.simulation != nil {
		return c.simulation.network.Process(c.ClientAddr()).Dial(ctx, addr)
	}
	return zmtp.TCP{}.Dial(ctx, addr)
}

// ClientConfig returns how a client reaches the cluster, as its first admin if it is secured.
func (c *Cluster) ClientConfig() client.Config {
	return client.Config{GCMs: c.GCM(), Credentials: c.admin, Dial: c.Dial}
}

// connect needs the lock.
func (c *Cluster) connect(credentials *client.Credentials) *client.Client {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	connected, err := client.Config{GCMs: c.GCM(), Credentials: credentials, Dial: c.Dial}.Connect(ctx)
	if err != nil {
		c.t.Fatalf("connecting to the cluster: %v", err)
	}
	c.clients = append(c.clients, connected)
	return connected
}
