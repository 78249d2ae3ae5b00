// Package testkit starts RoQ clusters: simulated ([Simulate]), inside this process, or as roqd
// processes ([Start]). Tests use it, and so do the programs under test/, through [Run]. Whatever it
// starts ends with the test or the [Scope].
package testkit

import (
	"context"
	"net"
	"slices"
	"strings"
	"sync"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// Options describe a cluster. The zero value is one node inside this process.
type Options struct {
	// Hosts is at least 1, and at least GCMs.
	Hosts int
	// GCMs is how many of the first nodes also run a GCM. It is at least 1.
	GCMs int
	// SeparateGCM runs the first GCM on one more node, which has no host.
	SeparateGCM bool
	// Processes runs each node as a roqd.
	Processes bool
	// Program is the path of the roqd that the processes run. If it is empty, this version's is built.
	Program string
	// Prefix returns a command, such as nsenter, that replaces itself with the process of node i.
	Prefix func(i int) []string
	// Addresses has an IP address for each node, where it uses the default ports. Without them the
	// nodes use free ports on loopback.
	Addresses []string
	// KillAtEnd ends the processes with SIGKILL, which is quicker than a shutdown.
	KillAtEnd bool
	// Secure gives the nodes a bundle. [Cluster.Client] is then the first admin.
	Secure bool
	// Configure changes the options of node i before it starts. A separate GCM's i is -1.
	Configure func(i int, o *settings.Options)

	simulation *simulation
}

// Cluster is a running cluster. Its methods, and those of its nodes, fail the test on any error.
type Cluster struct {
	t                  T
	nodes, gcms, hosts []*Node
	// network is what the cluster's clients dial through.
	network    zmtp.Network
	simulation *simulation // nil unless the cluster is simulated

	// These two are empty without security.
	adminUser User
	admin     *client.Credentials

	mu      sync.Mutex
	client  *client.Client
	clients []*client.Client // all that are closed with the cluster
}

// Start returns a cluster whose hosts are all up. The nodes' logs are printed if the test fails.
func Start(t T, options Options) *Cluster {
	t.Helper()
	addBallast()
	c := &Cluster{t: t, network: zmtp.TCP{}, simulation: options.simulation}
	if c.simulation != nil {
		c.network = c.Network().Process(c.ClientAddr())
	}
	first := 0
	if options.SeparateGCM {
		first = -1
	}
	gcms := max(options.GCMs, 1)
	for i := first; i < max(options.Hosts, first+gcms, 1); i++ {
		c.addNode(i, options)
	}
	c.gcms, c.hosts = c.nodes[:gcms], c.nodes[-first:]
	if options.Secure {
		c.secure(options.Addresses)
	}
	for i, n := range c.nodes {
		if i > 0 || gcms > 1 {
			n.options.GCM = c.GCM()
		}
		if options.Configure != nil {
			options.Configure(first+i, &n.options)
		}
	}

	t.Cleanup(func() { c.cleanUp(options.KillAtEnd) })
	for _, n := range c.gcms { // No GCM is ready before all have met.
		n.Launch()
	}
	for _, n := range c.gcms {
		n.AwaitReady()
	}
	for _, n := range c.nodes[gcms:] {
		n.Start()
	}
	return c
}

// addNode chooses the driver, the address and the data directory of node i.
func (c *Cluster) addNode(i int, options Options) {
	c.t.Helper()
	n := &Node{cluster: c, t: c.t, driver: inProcess{}}
	if options.Processes {
		s := &subprocess{program: options.Program}
		if options.Prefix != nil {
			s.prefix = options.Prefix(i)
		}
		n.driver = s
	}
	switch {
	case c.simulation != nil:
		m := c.simulation.newMachine(len(c.nodes))
		n.driver, n.options = m, optionsAt(m.Addr.String(), DataDir)
	case options.Addresses != nil:
		n.options = optionsAt(options.Addresses[len(c.nodes)], c.t.TempDir())
	default:
		n.options = NodeOptions(c.t)
	}
	n.options.NoHost = i < 0
	c.nodes = append(c.nodes, n)
}

// optionsAt returns the options of a node that has an IP address to itself.
func optionsAt(ip, dataDir string) settings.Options {
	o := settings.Defaults()
	o.Listen, o.Insecure, o.DataDir, o.FoundAfter = ip, true, dataDir, 0
	return o
}

// cleanUp ends the clients, then the hosts, then the GCMs.
func (c *Cluster) cleanUp(kill bool) {
	for _, n := range c.nodes {
		if n.frozen {
			n.Thaw()
		}
	}
	for _, connected := range c.clients {
		if err := connected.Close(); err != nil {
			c.t.Logf("closing the cluster's client: %v", err) // A test that took a host away expects this.
		}
	}
	for _, n := range c.nodes {
		if kill && n.isRunning() && n.CheckAlive() == nil {
			n.Kill()
		}
	}
	for _, n := range slices.Backward(c.nodes[len(c.gcms):]) {
		n.Stop()
	}
	c.StopAll() // If the GCMs stopped one by one, the last would wait seconds for a majority.
	if c.t.Failed() {
		for _, n := range c.nodes {
			c.t.Logf("log of %s:\n%s", n.Name(), n.Log())
		}
	}
}

// StopAll is [Node.Stop] for all nodes at the same moment.
func (c *Cluster) StopAll() {
	c.t.Helper()
	for _, n := range c.nodes {
		n.beginStop()
	}
	for _, n := range c.nodes {
		n.awaitStop()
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
		if n.isRunning() {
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

// Hosts returns the nodes that run a host.
func (c *Cluster) Hosts() []*Node { return c.hosts }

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
	return c.network.Dial(ctx, addr)
}

// ClientConfig returns how a client reaches the cluster, as its first admin if it is secured.
func (c *Cluster) ClientConfig() client.Config {
	return client.Config{GCMs: c.GCM(), Credentials: c.admin, Dial: c.Dial}
}

// connect returns a client that is closed with the cluster. The caller holds c.mu.
func (c *Cluster) connect(credentials *client.Credentials) *client.Client {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	connected, err := client.Config{GCMs: c.GCM(), Credentials: credentials, Dial: c.Dial}.Connect(ctx)
	if err != nil {
		c.t.Fatalf("connecting to the cluster: %v", err)
	}
	c.clients = append(c.clients, connected)
	return connected
}
